"""A linear probe that reads from an image which words and edges its captions have.

An edge is two words that the lexicon joins, in one order and at most a few words apart.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, UInt32
from scipy import sparse

from scp_jax.text.corpus import Corpus, owners
from scp_jax.text.language import Language
from scp_jax.text.vocabulary import MAX_SIZE, pair_key

MOST_NGRAMS = 4096
LEAST_IMAGES = 3  # Rarer words and edges teach it little.
_RIDGE = 2.0  # In captions of an average image.

Ngrams = UInt32[np.ndarray, " ngrams"]  # Rising: words' ids, and then edges' `pair_key`s.


class Captioned(NamedTuple):
    """Images as the probe reads them, at unit length, and their captions."""

    vectors: Float[np.ndarray, "images width"]
    corpus: Corpus


class Probe(NamedTuple):
    ngrams: Ngrams
    kernel: Float[np.ndarray, "ngrams width"]
    bias: Float[np.ndarray, " ngrams"]

    @property
    def words(self) -> int:
        """How many of the n-grams are words."""
        return int(np.searchsorted(self.ngrams, MAX_SIZE))

    @property
    def edges(self) -> UInt32[np.ndarray, " edges"]:
        return self.ngrams[self.words :]

    def chances(self, vectors: Float[Any, "*batch width"]) -> Float[Array, "*batch ngrams"]:
        """That one caption has each n-gram."""
        return (vectors @ self.kernel.T.astype(np.float32) + self.bias).clip(0, 1)


def common_ngrams(corpus: Corpus, language: Language, reach: int, least_images: int) -> Ngrams:
    """The words and edges of the most images. An edge's words are always among them."""
    words = language.tokens.words
    ids = {word: place for place, word in enumerate(words) if word}
    pairs = (pair[:2] for pair in language.lexicon if pair.first != pair.second)
    joined = np.array([[ids[a], ids[b]] for a, b in pairs if a in ids and b in ids], np.uint32)
    first, second = joined.reshape(-1, 2).T
    edges = np.union1d(pair_key(first, second), pair_key(second, first))
    possible = np.hstack([np.arange(len(words), dtype=np.uint32), edges])
    images = (count_ngrams(corpus, words, possible, reach) > 0).sum(axis=0)
    common = np.argsort(-images, kind="stable")[:MOST_NGRAMS]
    return possible[np.sort(common[images[common] >= least_images])]


def count_ngrams(
    corpus: Corpus, words: Sequence[str], ngrams: Ngrams, reach: int
) -> sparse.csc_array:
    """How many of each image's captions have each n-gram."""
    ids, caption = corpus.index_in(words, -1).astype(np.int64), owners(corpus.caption_starts)
    found = [(np.flatnonzero(ids >= 0), ids[ids >= 0])]
    for gap in range(1, reach + 1):
        places = corpus.pairs(gap)
        places = places[(ids[places] >= 0) & (ids[places + gap] >= 0)]
        found.append((places, pair_key(ids[places], ids[places + gap])))
    places, keys = map(np.hstack, zip(*found, strict=True))
    listed, size = np.isin(keys, ngrams), max(len(ngrams), 1)
    cells = caption[places[listed]] * size + np.searchsorted(ngrams, keys[listed])
    within, columns = np.divmod(np.unique(cells), size)
    where = owners(corpus.image_starts)[within], columns
    return sparse.csc_array((np.ones(len(within), "f4"), where), (corpus.images, len(ngrams)))


def fit_probe(known: Captioned, ngrams: Ngrams, counts: sparse.csc_array) -> Probe:
    """Ridge regression with a row for each caption, solved with one for each image."""
    captions = np.diff(known.corpus.image_starts).astype(np.float32)
    centre = captions @ known.vectors / captions.sum()
    images = known.vectors - centre
    gram = ((images.T * captions) @ images).astype(float)
    ridge = max(_RIDGE * np.trace(gram) / captions.sum(), 1e-3)
    kernel = np.linalg.solve(gram + ridge * np.eye(len(gram)), (counts.T @ images).T).T
    bias = counts.sum(axis=0) / captions.sum() - kernel @ centre
    return Probe(ngrams, kernel.astype(np.float16), bias.astype(np.float16))
