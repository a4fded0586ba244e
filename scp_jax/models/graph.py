"""The concept graph, and the weighted graph network that runs on it (eq. 10-11)."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from scp_jax.batches.types import ImageBatch
from scp_jax.config import PREDICTED
from scp_jax.models.layers import layer_norm
from scp_jax.ops import Dense, masked_softmax
from scp_jax.runtime.registry import Registry
from scp_jax.text.language import Language
from scp_jax.text.lexicon import LEFT, NO_EDGE, RIGHT, SELF, relation_table
from scp_jax.text.vocabulary import UNKNOWN, pair_key

Names = Int[Array, "batch nodes"]
Relations = Int[Array, "batch nodes nodes"]
Joined = Bool[Array, "batch nodes nodes"]
Join = Callable[[Names, Language, ImageBatch], Relations | Joined]

_POSITIONS = {"self": SELF, "left": LEFT, "right": RIGHT}


def lexicon_graph(names: Names, language: Language, images: ImageBatch) -> Relations:
    """Joins the nodes whose names the lexicon pairs."""
    table = jnp.asarray(relation_table(language.lexicon, language.concepts))
    return table[names[:, :, None], names[:, None, :]]


def predicted_graph(names: Names, language: Language, images: ImageBatch) -> Relations:
    """Joins the nodes at the ends of the image's predicted edges."""
    ids = {word: place for place, word in enumerate(language.tokens.words)}
    words = jnp.array([ids.get(concept, UNKNOWN) for concept in language.concepts], jnp.uint32)
    keys = pair_key(words[names][:, :, None], words[names][:, None])
    edges = jnp.zeros((len(names), 0), jnp.uint32) if images.edges is None else images.edges
    leads = (keys[..., None] == edges[:, None, None]).any(axis=-1)
    return jnp.select([leads, leads.mT], [RIGHT, LEFT], NO_EDGE)


def empty_graph(names: Names, language: Language, images: ImageBatch) -> Joined:
    return jnp.zeros((*names.shape, names.shape[1]), bool)


def complete_graph(names: Names, language: Language, images: ImageBatch) -> Joined:
    return jnp.ones((*names.shape, names.shape[1]), bool)


def random_graph(names: Names, language: Language, images: ImageBatch) -> Joined:
    """Joins each pair with a chance of a half. A checksum of its features seeds an image."""
    bits = jax.lax.bitcast_convert_type(images.features.astype(jnp.float16), jnp.uint16)
    seeds = bits.astype(jnp.uint32).sum(axis=(1, 2), where=images.mask[..., None])
    shape = (names.shape[1],) * 2
    drawn = jax.vmap(lambda seed: jax.random.bernoulli(jax.random.key(seed), shape=shape))(seeds)
    return jnp.triu(drawn) | jnp.triu(drawn).mT


def as_relations(edges: Relations | Joined) -> Relations:
    """Adds the self-loops. Where edges have no left and right, the nodes' own order gives them."""
    node = jnp.arange(edges.shape[1])
    if edges.dtype == bool:
        edges = jnp.where(edges, jnp.where(node[:, None] < node, RIGHT, LEFT), NO_EDGE)
    return jnp.where(node[:, None] == node, SELF, edges)


class WeightedGraphLayer(nn.Module):
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, nodes: Float[Array, "batch nodes width"], relations: Relations
    ) -> tuple[Float[Array, "batch nodes width"], Float[Array, "batch nodes nodes"]]:
        """Eq. 10's softmax over each node's edges, and eq. 11."""
        h = nodes.astype(self.dtype)
        weights = masked_softmax(self.pair_scores(h, relations), relations != NO_EDGE)
        gathered = weights.astype(self.dtype) @ Dense(h.shape[-1], self.dtype, name="message")(h)
        return nn.relu(layer_norm("norm")(gathered)), weights

    @nn.nowrap
    def pair_scores(
        self, h: Float[Array, "batch nodes width"], relations: Relations
    ) -> Float[Array, "batch nodes nodes"]:
        """Eq. 10: a bilinear score, with the matrix of the pair's order."""
        width, scores = h.shape[-1], jnp.zeros(relations.shape)
        for name, relation in _POSITIONS.items():
            matrix = self.param(name, nn.initializers.xavier_uniform(), (width, width))
            bilinear = jnp.einsum("bid,bjd->bij", h @ matrix.astype(self.dtype), h)
            scores = jnp.where(relations == relation, bilinear, scores)
        return scores * width**-0.5


class MlpGraphLayer(WeightedGraphLayer):
    """Table 3's MLP: a hidden layer reads both nodes of a pair."""

    @nn.nowrap
    def pair_scores(
        self, h: Float[Array, "batch nodes width"], relations: Relations
    ) -> Float[Array, "batch nodes nodes"]:
        target = Dense(h.shape[-1], self.dtype, name="target")(h)
        source = Dense(h.shape[-1], self.dtype, biased=False, name="source")(h)
        hidden = nn.relu(target[:, :, None] + source[:, None])
        return Dense(1, self.dtype, biased=False, name="score")(hidden)[..., 0]


# The rows of Table 3, and ours: how nodes are joined, and the layer that runs on that, if any.
_BUILT_IN: dict[str, tuple[Join, type[WeightedGraphLayer] | None]] = {
    "pmi": (lexicon_graph, WeightedGraphLayer),
    "none": (empty_graph, None),
    "random": (random_graph, WeightedGraphLayer),
    "complete": (complete_graph, WeightedGraphLayer),
    "mlp": (complete_graph, MlpGraphLayer),
    PREDICTED: (predicted_graph, WeightedGraphLayer),
}
GRAPHS = Registry("concept graph", _BUILT_IN)
