"""The linear models that judge captions against images. See docs/concepts.md."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float

from scp_jax.batches.types import ImageBatch
from scp_jax.concepts.edges import Odds
from scp_jax.concepts.probe import MOST_NGRAMS, Probe
from scp_jax.concepts.weights import START, Evidence
from scp_jax.concepts.word_vectors import WordVectors
from scp_jax.features.vectors import unit
from scp_jax.text.vocabulary import pair_key


class Matcher(NamedTuple):
    word_vectors: WordVectors
    probe: Probe
    odds: Odds
    from_text: bool  # It has learned from text alone.
    weights: Evidence = START


def read_vector(images: ImageBatch, from_text: bool) -> Float[Array, "batch width"]:
    """What a matcher reads of an image.

    Images lie far from all texts, so one that knows only text reads their nearest captions' mean.
    """
    return unit(images.nearest if from_text else images.pooled)  # type: ignore[type-var,return-value]


def blank_matcher(words: int, vocabulary: int, width: int) -> Matcher:
    """One of the largest size, with no meaning."""

    def ones(*shape: int) -> np.ndarray:
        return np.ones(shape, np.float16)

    ids = np.arange(min(MOST_NGRAMS // 2, vocabulary), dtype=np.uint32)
    ngrams, centre = np.hstack([ids, pair_key(np.ones_like(ids), ids)]), ones(width)
    return Matcher(
        WordVectors(np.arange(words), ones(words, width), centre, centre, ones(width, width)),
        Probe(ngrams, ones(len(ngrams), width), ones(len(ngrams))),
        Odds(ones(len(ids)), ones(2)),
        from_text=False,
    )
