"""An image's likeliest edges, from what the probe says of each edge and of its two words."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32
from scipy import sparse, special

from scp_jax.concepts.probe import Captioned, Probe, count_ngrams, fit_probe
from scp_jax.text.vocabulary import MAX_SIZE, PAD

MOST_EDGES = 10
_LEAST_CHANCE = 0.05
_FLOOR = 0.01  # The probe cannot tell an edge's smaller chances apart.
# A logistic regression on Flickr8k's validation images gave these. See `fit_odds` for their order.
_START = np.array([0.75, 1.15, 0.7, -0.2, 2.9])
_START_PRECISION = 10.0
_FITTED_EDGES = 100  # Of each validation image: those that could come among its likeliest.
_FOLDS = 5


class Odds(NamedTuple):
    """An edge's log-odds is its prior, plus `trust` times its `_clues`."""

    priors: Float[np.ndarray, " edges"]
    trust: Float[np.ndarray, " 2"]


class Edges(NamedTuple):
    """The likeliest first. An image with fewer has zeros for the rest."""

    keys: UInt32[Array, "*batch edges"]  # The `pair_key` of the source's id and the target's.
    chances: Float[Array, "*batch edges"]  # That any of the image's captions has the edge.
    word_chances: Float[Array, "*batch edges 2"]  # That one caption has the source, or the target.

    @property
    def ends(self) -> Int[Array, "*batch edges 2"]:
        return jnp.stack(jnp.divmod(self.keys, MAX_SIZE), axis=-1).astype(jnp.int32)


def likeliest_edges(probe: Probe, odds: Odds, chances: Float[Array, "batch ngrams"]) -> Edges:
    likely = jax.nn.sigmoid(_clues(probe, chances) @ odds.trust.astype(np.float32) + odds.priors)
    likely, places = jax.lax.top_k(jnp.pad(likely, [(0, 0), (0, MOST_EDGES)]), MOST_EDGES)
    keys = jnp.pad(probe.edges, (0, MOST_EDGES))[places]
    ends = jnp.pad(_ends(probe), [(0, MOST_EDGES), (0, 0)])[places]
    words = jnp.pad(chances, [(0, 0), (0, 1)])[jnp.arange(len(chances))[:, None, None], ends]
    kept = likely >= _LEAST_CHANCE
    return Edges(jnp.where(kept, keys, PAD), likely * kept, words * kept[..., None])


def fit_odds(
    probe: Probe,
    counts: sparse.csc_array,
    captions: int,
    vectors: Float[np.ndarray, "images width"],
    truth: sparse.csc_array,
) -> Odds:
    """Logistic regression on validation images: their `vectors`, and their n-grams' counts.

    `counts` are of the training `captions`. Beside the two clues, it weighs how often two words
    that come together make the edge, and how common they are.
    """
    (first, second), totals = _ends(probe).T, counts.sum(axis=0)
    together = counts[:, first].multiply(counts[:, second]).sum(axis=0) * counts.shape[0] / captions
    joins = totals[probe.words :] / (together + 1)
    common = totals[first] * totals[second] / captions**2
    counted = np.stack([np.log(joins), np.log(common), np.ones(len(first))], axis=-1)

    clues = _clues(probe, probe.chances(vectors))
    likeliest = np.argsort(-(clues @ _START[:2] + counted @ _START[2:]))[:, :_FITTED_EDGES]
    rows = np.arange(len(vectors))[:, None]
    x = np.dstack([clues[rows, likeliest], counted[likeliest]]).reshape(-1, len(_START))
    y = (truth[:, probe.words :].toarray() > 0)[rows, likeliest].ravel()

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, change = x @ weights, weights - _START
        value = (np.logaddexp(0, logits) - y * logits).sum()
        slope = (special.expit(logits) - y) @ x
        return value + _START_PRECISION * change @ change / 2, slope + _START_PRECISION * change

    from scipy.optimize import minimize  # It is slow to import, and only training needs it.

    weights = minimize(loss, _START, jac=True).x
    return Odds((counted @ weights[2:]).astype(np.float16), weights[:2].astype(np.float16))


def held_out_edges(
    probe: Probe, odds: Odds, known: Captioned, words: Sequence[str], reach: int
) -> UInt32[np.ndarray, "images edges"]:
    """The training images' edges, each from a probe that has not learned its own captions.

    Those would give the answer away, and the model would trust the edges far too much.
    """
    counts = count_ngrams(known.corpus, words, probe.ngrams, reach).tocsr()
    folds = np.arange(known.corpus.images) % _FOLDS
    keys = np.zeros((len(folds), MOST_EDGES), np.uint32)
    find = jax.jit(lambda chances: likeliest_edges(probe, odds, chances).keys)
    for fold in np.unique(folds) if len(folds) > 1 else ():
        others = np.flatnonzero(folds != fold)
        rest = Captioned(known.vectors[others], known.corpus.of_images(others.tolist()))
        fitted = fit_probe(rest, probe.ngrams, counts[others])
        keys[folds == fold] = find(fitted.chances(known.vectors[folds == fold]))
    return keys


def _ends(probe: Probe) -> Int[np.ndarray, "edges 2"]:
    """The places of each edge's words among the n-grams."""
    ids = np.stack(np.divmod(probe.edges, MAX_SIZE), axis=-1)
    return np.searchsorted(probe.ngrams, ids)


def _clues(probe: Probe, chances: Float[Array, "batch ngrams"]) -> Float[Array, "batch edges 2"]:
    """The logarithm of the edge's own chance, and that of its two words'."""
    xp = chances.__array_namespace__()
    logs = xp.log(chances + _FLOOR)
    return xp.stack([logs[:, probe.words :], logs[:, _ends(probe)].sum(axis=-1)], axis=-1)
