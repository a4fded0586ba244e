"""Favours the captions whose concepts match the picture, as a `Matcher` judges that."""

import functools
from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array, Float

from scp_jax.data.matcher import Matcher
from scp_jax.decoding.search import Hypotheses, has_words
from scp_jax.text.vocabulary import PAD

# These hold at a weight and a strength of one, and were chosen on Flickr8k's validation split.
_NATS = 14.0  # What a cosine of one is worth to a search.
_CIDER = 1.3  # What it is worth in the choice by CIDEr-D, which runs from 0 to 1.
_FLUENCY = 0.1  # What a nat a word is worth there.


@dataclass(frozen=True)
class Matching:
    matcher: Matcher
    pooled: Float[Array, "batch width"]
    vocabulary: int
    weight: float

    def word_bonus(self) -> Float[Array, "batch vocabulary"]:
        """About what each word adds to a caption's cosine. Its length is not known yet."""
        cosines = self._images @ self.matcher.vectors.T
        bonus = jnp.zeros((len(cosines), self.vocabulary)).at[:, self.matcher.words].set(cosines)
        return self._scale * _NATS * bonus

    def caption_bonus(self, found: Hypotheses) -> Float[Array, "batch captions"]:
        """The cosine is blind to grammar, so the model's own opinion of a caption counts too."""
        has = has_words(found.words, self.vocabulary)[..., self.matcher.words].astype(jnp.float32)
        texts = _unit(has @ self.matcher.vectors - self.matcher.caption_centre)
        cosines = jnp.einsum("bcw,bw->bc", texts, self._images)
        fluency = found.log_probabilities / (found.words != PAD).sum(axis=-1)
        return self._scale * (_CIDER * cosines + _FLUENCY * fluency)

    @property
    def _scale(self) -> float:
        return self.weight * float(self.matcher.strength)

    @functools.cached_property
    def _images(self) -> Float[Array, "batch width"]:
        centred = _unit(self.pooled.astype(jnp.float32)) - self.matcher.image_centre
        return _unit(centred @ self.matcher.whitening)


def _unit(vectors: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    return vectors / jnp.maximum(jnp.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
