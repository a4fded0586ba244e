"""Favours the captions whose words and edges match the image, as a `Matcher` judges that."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from scp_jax.batches.types import ImageBatch
from scp_jax.concepts.edges import Edges, likeliest_edges
from scp_jax.concepts.matcher import Matcher, read_vector
from scp_jax.concepts.weights import Evidence
from scp_jax.decoding.bonus import Bonus
from scp_jax.decoding.search import Hypotheses, is_word
from scp_jax.decoding.words import WordReader, came_before, has_words, hashes
from scp_jax.features.vectors import unit
from scp_jax.text.vocabulary import MAX_SIZE, PAD

Scores = Float[Array, "batch captions"]
_SMOOTHING = 0.03  # Or a rare word's lift would be mostly noise.


@dataclass(frozen=True)
class Matching:
    matcher: Matcher
    images: ImageBatch
    reader: WordReader
    reach: int  # How many words apart an edge's ends may be.
    strength: float  # It multiplies the weights of all that the matcher says.
    banned: UInt32[Array, " words"] | None = None  # The hashes of words that get no edges.

    @functools.cached_property
    def edges(self) -> Edges:
        probe, odds = self.matcher.probe, self.matcher.odds
        if self.banned is not None:
            ends = hashes(self.reader.words)[np.stack(np.divmod(probe.edges, MAX_SIZE))]
            odds = odds._replace(
                priors=jnp.where(jnp.isin(ends, self.banned).any(axis=0), -jnp.inf, odds.priors)  # type: ignore[arg-type]
            )
        return likeliest_edges(probe, odds, self._chances)

    def bonus(self) -> Bonus:
        """In nats. An edge is worth as much beside the log-probability as it is in the choice."""
        weights, plain = self.matcher.weights, self._plain_bonus
        return plain._replace(
            values=self.strength
            * (weights.word_cosines * plain.values + weights.word_lifts * self._lifts),
            edge_values=self.strength * weights.edges / weights.fluency * plain.edge_values,
        )

    def evidence(self, found: Hypotheses, agreement: Scores) -> Evidence:
        words, tokens = self.reader(found.words), (found.words != PAD).sum(axis=-1).clip(1)
        plain = self._plain_bonus
        return Evidence(
            fluency=found.log_probabilities / tokens,
            length=is_word(words).sum(axis=-1).astype(jnp.float32),
            agreement=agreement,
            cosine=self._cosines(words),
            words=self._expected_cosines(words),
            edges=plain.by_edges(found.words) / tokens,
            word_cosines=plain.by_words(found.words) / tokens,
            word_lifts=plain._replace(values=self._lifts).by_words(found.words) / tokens,
        )

    def scores(self, evidence: Evidence) -> Scores:
        """About the CIDEr that each caption can expect, but for a constant."""
        own = Evidence(*map(jnp.multiply, self.matcher.weights, evidence))
        matched = own.cosine + own.words + own.edges
        return jnp.asarray(own.fluency + own.length + own.agreement + self.strength * matched)

    def _cosines(self, words: Int[Array, "batch captions length"]) -> Scores:
        own = self.matcher.word_vectors
        has = has_words(words, len(self.reader.words))[..., own.words].astype(jnp.float32)
        return jnp.einsum(
            "bcw,bw->bc", unit(has @ own.vectors - own.caption_centre), self._whitened
        )

    def _expected_cosines(self, words: Int[Array, "batch captions length"]) -> Scores:
        """With a reference that has each word with the probe's chance. Rare words weigh more."""
        probe, squares = self.matcher.probe, self.reader.tokens.log_ranks**2
        ids = probe.ngrams[: probe.words]
        theirs = jnp.zeros((len(words), len(squares)))
        theirs = theirs.at[:, ids].set(self._chances[:, : probe.words] * squares[ids])
        is_first = is_word(words) & ~came_before(words)
        shared = jax.vmap(functools.partial(jnp.take, mode="fill", fill_value=0))(theirs, words)
        own = jnp.take(squares, words, mode="fill", fill_value=float(squares.max()))
        norms = jnp.sqrt(own.sum(axis=-1, where=is_first) * theirs.sum(axis=-1, keepdims=True))
        return shared.sum(axis=-1, where=is_first) / jnp.maximum(norms, 1e-6)

    @functools.cached_property
    def _plain_bonus(self) -> Bonus:
        """Each word's cosine with the image, and each edge's chance."""
        own, variants = self.matcher.word_vectors, jnp.asarray(self.reader.tokens.variants)
        cosines = self._by_token(own.words, self._whitened @ own.vectors.T)
        return Bonus(cosines, variants, self.edges.ends, self.edges.chances, self.reach)

    @functools.cached_property
    def _lifts(self) -> Float[Array, "batch vocabulary"]:
        """The logarithm of each word's chance over its chance for an average image."""
        probe = self.matcher.probe
        usual = probe.chances(jnp.asarray(self.matcher.word_vectors.image_centre, jnp.float32))
        own = jnp.log((self._chances + _SMOOTHING) / (usual + _SMOOTHING))[:, : probe.words]
        return self._by_token(probe.ngrams[: probe.words], own)

    def _by_token(
        self, ids: np.ndarray, values: Float[Array, "batch ids"]
    ) -> Float[Array, "batch vocabulary"]:
        """Gives every spelling of those words its word's value, and other tokens 0."""
        tokens = self.reader.tokens
        by_word = jnp.zeros((len(values), len(tokens.vocabulary))).at[:, ids].set(values)
        return by_word[:, tokens.word_ids]

    @functools.cached_property
    def _vectors(self) -> Float[Array, "batch width"]:
        return jnp.asarray(read_vector(self.images, self.matcher.from_text))

    @functools.cached_property
    def _chances(self) -> Float[Array, "batch ngrams"]:
        return self.matcher.probe.chances(self._vectors)

    @functools.cached_property
    def _whitened(self) -> Float[Array, "batch width"]:
        own = self.matcher.word_vectors
        return unit((self._vectors - own.image_centre) @ own.whitening)
