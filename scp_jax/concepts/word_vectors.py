"""A sum of word vectors that approximates the text tower."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from scp_jax.text.language import Language

_RIDGE = 2.0  # In captions: a word that only so many have keeps half of its vector.
# Whitening damps the directions in which texts vary over this many times more than on average.
_LOUD = 4.0


class WordVectors(NamedTuple):
    """A caption's vector is the sum of its distinct words' `vectors`, less `caption_centre`.

    An image's is its pooled vector at unit length, less `image_centre`, times `whitening`.
    """

    words: Int[np.ndarray, " words"]  # Their ids.
    vectors: Float[np.ndarray, "words width"]
    caption_centre: Float[np.ndarray, " width"]
    image_centre: Float[np.ndarray, " width"]
    whitening: Float[np.ndarray, "width width"]


def fit_word_vectors(
    embeddings: Float[np.ndarray, "captions width"],
    concepts: Int[np.ndarray, "captions most"],
    own: int,
    image_centre: Float[np.ndarray, " width"],
    language: Language,
) -> WordVectors:
    """Ridge regression from the words of a caption's concepts to its embedding.

    The first `own` captions are the run's. Together they weigh at least as much as the rest, which
    it has inherited. The result is scaled so that their vectors are about one long.
    """
    words, has = _words_of(concepts, language.concepts, language.tokens.words)
    weights = np.ones(len(embeddings), np.float32)
    weights[:own] = max(1, (len(embeddings) - own) / own)

    targets = embeddings.astype(np.float32)
    targets -= weights @ targets / weights.sum()
    targets *= (roots := np.sqrt(weights)[:, None])
    variances, axes = np.linalg.eigh(targets.T @ targets)
    whitening = axes / np.sqrt(1 + variances.clip(0) / max(_LOUD * variances.mean(), 1e-12))

    weighted, totals = has.multiply(roots).tocsr().astype(float), weights.astype(float) @ has
    gram = (weighted.T @ weighted).toarray() - np.outer(totals, totals) / weights.sum()
    products = weighted.astype(np.float32).T @ targets
    vectors = np.linalg.solve(gram + _RIDGE * np.eye(len(words)), products) @ whitening

    vectors = vectors.astype(np.float32)
    fitted = has[:own] @ vectors
    centre = fitted.mean(axis=0)
    length = np.sqrt(fitted.var(axis=0).sum()) or 1
    # An inherited word gets no help, or it would come back where the run's captions use another.
    used = has[:own].sum(axis=0) > 0
    parts = vectors[used] / length, centre / length, image_centre, whitening
    # Rounded as the file holds them, so that a run and its export choose the same captions.
    return WordVectors(words[used], *(part.astype(np.float16) for part in parts))


def with_embeddings(
    fitted: WordVectors,
    rare: Bool[np.ndarray, " words"],
    embeddings: Float[np.ndarray, "rare width"],
) -> WordVectors:
    """Gives the `rare` words their own embeddings, about as long as the vectors that they replace.

    A vector that was fitted to a few captions would tell what those said.
    """
    own = (embeddings - embeddings.mean(axis=0)) @ fitted.whitening.astype(np.float32)
    vectors = fitted.vectors.astype(np.float32)
    lengths = [np.linalg.norm(x, axis=1).mean() for x in (vectors[rare], own)]
    vectors[rare] = own * lengths[0] / max(lengths[1], 1e-6)
    return fitted._replace(vectors=vectors.astype(np.float16))


def _words_of(
    found: Int[np.ndarray, "captions most"], concepts: Sequence[str], vocabulary: Sequence[str]
) -> tuple[Int[np.ndarray, " words"], sparse.csr_array]:
    """The words of all concepts, and a table of captions by words with 1 where a caption has it."""
    ids = {word: place for place, word in enumerate(vocabulary)}
    owners, places = np.array(
        [
            (n, ids[word])
            for n, concept in enumerate(concepts)
            for word in concept.split(" ")
            if word in ids
        ]
    ).T
    words, columns = np.unique(places, return_inverse=True)
    spelled = sparse.csr_array((np.ones(len(owners)), (owners, columns)))
    rows, slots = np.nonzero(found >= 0)
    named = sparse.csr_array(
        (np.ones(len(rows)), (rows, found[rows, slots])), (len(found), len(concepts))
    )
    return words.astype(np.int32), ((named @ spelled) > 0).astype(np.float32)
