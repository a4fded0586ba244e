"""Gives each of the graph's nodes the name of a concept."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from scp_jax.models.interface import ConceptEdits

_TAKEN = 1e4  # Beyond any logit. It is finite, so that names repeat once none is left.


def edited(
    scores: Float[Array, "batch concepts"], edits: ConceptEdits | None
) -> Float[Array, "batch concepts"]:
    """Scores with the added concepts at infinity, and the removed ones at minus infinity."""
    if edits is None:
        return scores
    added = (edits.add[..., None] == jnp.arange(scores.shape[1])).any(axis=1)
    return jnp.where(added, jnp.inf, jnp.where(edits.remove, -jnp.inf, scores))


def name_nodes(
    logits: Float[Array, "batch nodes concepts"],
    edits: ConceptEdits | None = None,
    distinct: bool = False,
) -> Int[Array, "batch nodes"]:
    """Each node's highest-scoring concept, or with `distinct` the highest that no other has."""
    if edits is not None:
        logits = jnp.where(edits.remove[:, None], logits - 4 * _TAKEN, logits)
    names = jax.vmap(_one_to_one)(jax.lax.stop_gradient(logits)) if distinct else logits.argmax(-1)
    if edits is None:
        return names
    rank = jnp.take_along_axis(logits, names[..., None], axis=-1)[..., 0].argsort().argsort()
    added = jnp.take_along_axis(edits.add, rank, axis=1, mode="fill", fill_value=-1)
    return jnp.where(added >= 0, added, names)


def _one_to_one(logits: Float[Array, "nodes concepts"]) -> Int[Array, " nodes"]:
    """Greedy assignment: the best pair of a free node and a free concept, again and again."""

    def assign(free: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        node, concept = jnp.divmod(free.argmax(), free.shape[1])
        return free.at[:, concept].add(-_TAKEN).at[node].set(-jnp.inf), (node, concept)

    _, (nodes, concepts) = jax.lax.scan(assign, logits, length=len(logits))
    return concepts[nodes.argsort()]
