"""Reads the words out of captions in tokens, on the device.

A word of several pieces is found by a hash of its letters, which its pieces' hashes add up to.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Integer, UInt32

from scp_jax.text.tokens import Tokens
from scp_jax.text.vocabulary import END, MAX_SIZE, PAD

HASH_BASE = 0x9E3779B1

Ids = Int[Array, "*batch length"]


def hashes(texts: Iterable[str]) -> UInt32[np.ndarray, " texts"]:
    """Hashes text as the digits of a number. The empty text gives 0."""

    def of(text: str) -> int:
        return functools.reduce(lambda total, n: (total * HASH_BASE + n) % 2**32, _digits(text), 0)

    return np.array([*map(of, texts)], np.uint32)


def _digits(text: str) -> bytes:
    """Bytes, since a pretrained token may hold part of a character."""
    # Lower case gives a piece's last sigma the form that ends a word.
    return text.replace("\u03c2", "\u03c3").encode(errors="surrogateescape")


def has_words(
    ids: Int[Array, "batch beams ..."], vocabulary: int
) -> Bool[Array, "batch beams vocabulary"]:
    rows, beams, *_ = jnp.indices(ids.shape, sparse=True)
    return jnp.zeros((*ids.shape[:2], vocabulary), bool).at[rows, beams, ids].set(True)


@dataclass(frozen=True)
class WordReader:
    """Gives a word's place in `words`. Any other word gets a higher id, by its hash."""

    tokens: Tokens
    words: Sequence[str]

    def __call__(self, captions: Ids) -> Ids:
        """Each caption's words, then END, then PAD."""
        if self.tokens.spelled is self.tokens.vocabulary:
            return captions
        found = self._running(captions)
        goes_on = jnp.roll(jnp.asarray(self.tokens.continues)[captions], -1, axis=-1)
        kept = (found != 0) & (captions != PAD) & (~goes_on | (captions == END))
        listed = hashes(self.words)
        order = np.argsort(listed, kind="stable")
        places = jnp.searchsorted(listed[order], found, method="scan").clip(max=len(order) - 1)
        ids = jnp.asarray(order)[places]
        other = len(listed) + found % max(MAX_SIZE - len(listed), 1)
        ids = jnp.where(jnp.asarray(listed)[ids] == found, ids, other.astype(ids.dtype))
        # Each word moves up to its place, as a sum that needs no scatter.
        moves = (
            jnp.cumsum(kept, axis=-1)[..., None, :]
            == jnp.arange(1, captions.shape[-1] + 1)[:, None]
        )
        return jnp.where(moves & kept[..., None, :], ids[..., None, :], PAD).sum(axis=-1)

    def completed(
        self, so_far: Ids, position: Int[Array, ""]
    ) -> UInt32[Array, "*batch vocabulary"]:
        """The hash of the caption's last word, if each token came next."""
        scales, values = self._tables
        return self._running(so_far)[..., position - 1, None] * (position > 0) * scales + values

    def _running(self, captions: Ids) -> UInt32[Array, "*batch length"]:
        """At each token, the hash of its word up to there."""

        def extend(left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
            return [left[0] * right[0], left[1] * right[0] + right[1]]

        steps = [jnp.asarray(table)[captions] for table in self._tables]
        return jax.lax.associative_scan(extend, steps, axis=captions.ndim - 1)[1]

    @functools.cached_property
    def _tables(
        self,
    ) -> tuple[UInt32[np.ndarray, " vocabulary"], UInt32[np.ndarray, " vocabulary"]]:
        """What each token multiplies the hash so far by, and what it then adds."""
        texts = self.tokens.letters
        scales = np.array([pow(HASH_BASE, len(_digits(text)), 2**32) for text in texts], np.uint32)
        return scales * self.tokens.continues, hashes(texts)


def came_before(ids: Integer[Array, "*batch length"]) -> Bool[Array, "*batch length"]:
    """Whether each id is also at an earlier place in its row."""
    return jnp.tril(ids[..., None] == ids[..., None, :], -1).any(axis=-1)
