"""What a beam gains beside its log-probability: for its words, and for the edges that it walks."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from scp_jax.decoding.words import has_words
from scp_jax.text.vocabulary import PAD

Captions = Int[Array, "batch captions length"]


class Bonus(NamedTuple):
    """A word gains once, the first time that it comes in any spelling.

    It then gains its own value, and that of each edge to it from the `reach` tokens before.
    """

    values: Float[Array, "batch vocabulary"]
    variants: Int[Array, "vocabulary most"]  # All the tokens of each token's word.
    ends: Int[Array, "batch edges 2"]  # Each edge's source and target, as word ids.
    edge_values: Float[Array, "batch edges"]
    reach: int

    def following(
        self, so_far: Captions, position: Int[Array, ""]
    ) -> Float[Array, "batch captions vocabulary"]:
        """What each token would gain at `position`."""
        variants, places = jnp.asarray(self.variants), jnp.arange(so_far.shape[-1])
        is_open = (self._has(so_far, 0) & (places >= position - self.reach)).any(axis=-1)
        tokens = variants[self.ends[..., 1]]
        # The first of a word's tokens also fills its row, and must gain only once.
        tokens = tokens.at[..., 1:].set(jnp.where(tokens == tokens[..., :1], PAD, tokens)[..., 1:])
        rows, beams = jnp.indices(so_far.shape[:2], sparse=True)
        gains = self.values[:, None].repeat(so_far.shape[1], axis=1)
        gains = gains.at[rows[..., None, None], beams[..., None, None], tokens[:, None]].add(
            jnp.where(is_open, self.edge_values[:, None], 0)[..., None]
        )
        return jnp.where(has_words(variants[so_far], len(variants)), 0, gains)

    def gained(self, captions: Captions) -> Float[Array, "batch captions"]:
        return self.by_words(captions) + self.by_edges(captions)

    def by_words(self, captions: Captions) -> Float[Array, "batch captions"]:
        used = has_words(jnp.asarray(self.variants)[captions, 0], len(self.variants))
        return jnp.where(used, self.values[:, None], 0).sum(axis=-1)

    def by_edges(self, captions: Captions) -> Float[Array, "batch captions"]:
        targets = self._has(captions, 1)
        gaps = targets.argmax(axis=-1, keepdims=True) - jnp.arange(captions.shape[-1])
        walked = (self._has(captions, 0) & (gaps > 0) & (gaps <= self.reach)).any(axis=-1)
        return jnp.where(walked, self.edge_values[:, None], 0).sum(axis=-1)

    def _has(self, captions: Captions, end: int) -> Bool[Array, "batch captions edges length"]:
        words = jnp.asarray(self.variants)[captions, 0][:, :, None]
        return (words == self.ends[:, None, :, end, None]) & (words != PAD)
