import math
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from scp_jax.batches.types import ImageBatch
from scp_jax.concepts.edges import Odds
from scp_jax.concepts.matcher import Matcher
from scp_jax.concepts.matching import Matching
from scp_jax.concepts.probe import Probe
from scp_jax.concepts.weights import Evidence
from scp_jax.concepts.word_vectors import WordVectors
from scp_jax.decoding.search import Hypotheses
from scp_jax.decoding.words import hashes
from scp_jax.text.vocabulary import END, PAD
from tests.support import markov

RNG = np.random.default_rng(0)
WORDS, PROBED, EDGES = [5, 7, 8], [5, 6, 7], {(5, 6): 0.5, (7, 5): 0.75}
NGRAMS = np.array([*PROBED, *(a << 16 | b for a, b in EDGES)], "u4")
PROBE = Probe(NGRAMS, RNG.normal(size=(5, 4)) / 4, 0.25 + RNG.random(5) / 2)
VECTORS = WordVectors(np.array(WORDS), *(RNG.normal(size=s) for s in [(3, 4), 4, 4, (4, 4)]))
WEIGHTS = Evidence(2, -3, 5, cosine=7, words=11, edges=13, word_cosines=17, word_lifts=3)
MATCHER = Matcher(VECTORS, PROBE, Odds(np.log([1, 3]), np.zeros(2)), False, WEIGHTS)
POOLED = 30 * RNG.normal(size=(2, 4))
UNITS = POOLED / np.linalg.norm(POOLED, axis=1, keepdims=True)
IMAGES = ImageBatch(jnp.asarray(POOLED[:, None]), jnp.ones((2, 1), bool), None)
MATCHING = Matching(MATCHER, IMAGES, markov.reader(9), reach=2, strength=0.5)


def image(row):
    own = (UNITS[row] - VECTORS.image_centre) @ VECTORS.whitening
    return own / np.linalg.norm(own)


def chances(vectors):
    return np.clip(vectors @ PROBE.kernel.T + PROBE.bias, 0, 1)


LIFTS = np.log((chances(UNITS) + 0.03) / (chances(VECTORS.image_centre) + 0.03))[:, :3]


def test_the_searchs_bonus_is_in_nats():
    bonus, expected = MATCHING.bonus(), np.zeros((2, 9))
    expected[:, WORDS] = [0.5 * 17 * VECTORS.vectors @ image(row) for row in range(2)]
    expected[:, PROBED] += 0.5 * 3 * LIFTS
    assert_allclose(bonus.values, expected, atol=1e-4)
    assert bonus.ends[0, :3].tolist() == [[7, 5], [5, 6], [0, 0]]
    assert_allclose(bonus.edge_values[0, :3], 0.5 * 13 / 2 * np.array([0.75, 0.5, 0]), atol=1e-5)


@pytest.mark.parametrize(
    ("caption", "walked"),
    [([4, 6], 0), ([5, 4, 5], 0), ([7, 7, 5, 6], 1.25), ([7, 4, 8, 5, 6], 0.5), ([6, 5], 0)],
)
def test_a_captions_score_is_the_sum_that_the_docs_give(caption, walked):
    words, tokens = jnp.array([[[*caption, END, *[PAD] * 6][:6]]] * 2), len(caption) + 1
    evidence = MATCHING.evidence(Hypotheses(words, jnp.full((2, 1), -6.0)), jnp.full((2, 1), 0.25))
    summed = VECTORS.vectors[[word in caption for word in WORDS]].sum(axis=0)
    text, squares = summed - VECTORS.caption_centre, {w: math.log(w - 3) ** 2 for w in range(4, 9)}
    for row in range(2):
        theirs = {word: squares[word] * chances(UNITS)[row, n] for n, word in enumerate(PROBED)}
        norms = math.sqrt(sum(theirs.values()) * sum(map(squares.get, set(caption))))
        expected = Evidence(
            fluency=-6 / tokens,
            length=len(caption),
            agreement=0.25,
            cosine=text @ image(row) / np.linalg.norm(text),
            words=sum(theirs.get(word, 0) for word in set(caption)) / norms,
            edges=walked / tokens,
            word_cosines=summed @ image(row) / tokens,
            word_lifts=LIFTS[row, np.isin(PROBED, caption)].sum() / tokens,
        )
        assert_allclose([own[row, 0] for own in evidence], expected, atol=1e-5)
        score = np.dot(expected, [2, -3, 5, 7 / 2, 11 / 2, 13 / 2, 0, 0])
        assert MATCHING.scores(evidence)[row, 0] == pytest.approx(score, abs=1e-4)


def test_an_unwanted_word_has_no_edges():
    edges = replace(MATCHING, banned=hashes(["w7"])).edges
    assert edges.ends[0, :2].tolist() == [[5, 6], [0, 0]]


def test_a_matcher_from_text_reads_the_nearest_captions():
    images = IMAGES._replace(nearest=jnp.asarray(POOLED[::-1]))
    other = replace(MATCHING, matcher=MATCHER._replace(from_text=True), images=images)
    assert_allclose(other.bonus().values, MATCHING.bonus().values[::-1], atol=1e-5)
