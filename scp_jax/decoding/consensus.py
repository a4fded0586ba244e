"""The CIDEr-D that a beam's captions can expect, if the model's samples were the references."""

from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Integer, UInt32

from scp_jax.decoding.sampling import sample
from scp_jax.decoding.search import Hypotheses, Search, is_word
from scp_jax.decoding.words import HASH_BASE, WordReader, came_before
from scp_jax.text.cider import ORDERS, cider_of_counts

# Label smoothing spreads a tenth of the probability over all words, which would spoil most samples.
_LEAST_CHANCE = 0.02

LogRanks = Float[np.ndarray, " words"]  # They take the place of an IDF, which models do not keep.


def agreement(
    candidates: Hypotheses, search: Search, samples: int, reader: WordReader
) -> Float[Array, "batch candidates"]:
    """Each candidate's mean similarity with at least `samples` drawn captions."""
    words, log_ranks = reader(candidates.words), reader.tokens.log_ranks

    def with_some(key: Array) -> Float[Array, "batch candidates"]:
        # Every image has the same key, so that its caption does not depend on its batch.
        drawn = sample(search, jnp.broadcast_to(key, search.batch), _LEAST_CHANCE).words
        return similarity(words[:, :, None], reader(drawn)[:, None], log_ranks).mean(axis=-1)

    # A beam's worth at a time, so that more samples need no more memory.
    keys = jax.random.split(jax.random.key(0), -(-samples // search.beams))
    return jax.lax.map(with_some, keys).mean(axis=0)


def similarity(
    candidate: Int[Array, "*#pairs length"],
    reference: Int[Array, "*#pairs length"],
    log_ranks: LogRanks,
) -> Float[Array, "*pairs"]:
    """CIDEr-D against one reference, from 0 to 1."""
    own, theirs = _occurrences(candidate, candidate), _occurrences(candidate, reference)
    idf = jnp.where(own > 0, _weights(candidate, log_ranks), 0)
    squares = _weights(reference, log_ranks) ** 2 * _occurrences(reference, reference)
    their_norms = jnp.sqrt(squares.sum(axis=-1))
    gap = is_word(candidate).sum(axis=-1) - is_word(reference).sum(axis=-1)
    of_reference = theirs[..., None], their_norms[..., None], gap[..., None]
    return cider_of_counts(idf, own, *of_reference)[..., 0]


def repeated_pairs(words: Int[Array, "*batch length"]) -> Int[Array, "*batch"]:
    """How many pairs of neighbouring words have come earlier in their caption."""
    pairs = _ngrams(words)[..., 1, :]
    return (came_before(pairs) & (pairs > 0)).sum(axis=-1)


def _weights(
    words: Int[Array, "*batch length"], log_ranks: LogRanks
) -> Float[Array, "*batch orders length"]:
    """Weighs the n-gram that starts at each place."""
    each = _weight(words, log_ranks)
    ahead = [jnp.roll(each, -shift, axis=-1) for shift in range(ORDERS)]
    return jnp.stack(ahead, axis=-2).cumsum(axis=-2)


def _weight(words: Integer[Array, "*shape"], log_ranks: LogRanks) -> Float[Array, "*shape"]:
    """A word that has no id weighs as the rarest does."""
    return jnp.take(log_ranks, words, mode="fill", fill_value=float(log_ranks.max()))


def _occurrences(
    words: Int[Array, "*#pairs length"], within: Int[Array, "*#pairs length"]
) -> Int[Array, "*pairs orders length"]:
    """How often the n-gram that starts at each place of `words` is found in `within`."""
    own, theirs = _ngrams(words), _ngrams(within)

    def count(total: Array, other: Array) -> tuple[Array, None]:
        return total + (own == other[..., None]), None

    # A CPU is ten times slower at one sum over more than 32 places.
    none = jnp.zeros(jnp.broadcast_shapes(own.shape, theirs.shape), jnp.int32)
    return jnp.where(
        own > 0, jax.lax.scan(count, none, jnp.moveaxis(theirs, -1, 0), unroll=8)[0], 0
    )


def _ngrams(words: Int[Array, "*batch length"]) -> UInt32[Array, "*batch orders length"]:
    """A hash of the n-gram that starts at each place, or 0 where none does."""
    # A caption's last place is never a word, so no n-gram rolls round the end.
    ahead = [jnp.roll(words, -shift, axis=-1).astype(jnp.uint32) for shift in range(ORDERS)]
    hashes = accumulate(ahead, lambda so_far, word: so_far * np.uint32(HASH_BASE) + word)
    whole = accumulate(map(is_word, ahead), jnp.logical_and)
    return jnp.stack([jnp.where(*own, 0) for own in zip(whole, hashes, strict=True)], axis=-2)
