"""Scenes of two coloured shapes, whose vectors say which colour each shape has."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from scp_jax.concepts.edges import MOST_EDGES, Odds, fit_odds, held_out_edges, likeliest_edges
from scp_jax.concepts.probe import Captioned, Probe, common_ngrams, count_ngrams, fit_probe
from scp_jax.features.vectors import unit
from scp_jax.text.corpus import Corpus
from scp_jax.text.language import Language
from scp_jax.text.lexicon import Pair
from scp_jax.text.vocabulary import SPECIAL_TOKENS

COLOURS, SHAPES = ("red", "green", "blue"), ("star", "ring", "cross")
WORDS = (*SPECIAL_TOKENS, *COLOURS, *SHAPES)
THINGS = [*itertools.product(COLOURS, SHAPES)]
LANGUAGE = Language(WORDS, WORDS[4:], tuple(Pair(*thing, 1, 0, 1.0) for thing in THINGS))


def scenes(count, seed, noise=0.05):
    rng = np.random.default_rng(seed)
    things = [rng.choice(len(THINGS), 2, replace=False) for _ in range(count)]
    vectors = np.eye(len(THINGS), 64)[things].sum(axis=1) + rng.normal(0, noise, (count, 64))
    texts = [[" and ".join(" ".join(THINGS[n]) for n in own)] for own in things]
    shown = [{THINGS[n] for n in own} for own in things]
    return Captioned(unit(vectors), Corpus.from_captions(texts)), shown


def fitted(known, validation):
    ngrams = common_ngrams(known.corpus, LANGUAGE, 1, 3)
    counts, truth = (count_ngrams(own.corpus, WORDS, ngrams, 1) for own in (known, validation))
    probe = fit_probe(known, ngrams, counts)
    return probe, fit_odds(probe, counts, known.corpus.images, validation.vectors, truth)


def named(keys):
    return {(WORDS[key >> 16], WORDS[key & 0xFFFF]) for key in keys.tolist()}


def test_each_colour_leads_to_its_own_shape():
    probe, odds = fitted(scenes(200, 0)[0], scenes(50, 1)[0])
    test, shown = scenes(30, 2)
    edges = likeliest_edges(probe, odds, probe.chances(test.vectors))
    assert [named(keys[:2]) for keys in edges.keys] == shown
    assert edges.chances[:, :2].min() > 0.5 > edges.chances[:, 2:].max()


@pytest.mark.parametrize("noise", [0.2, 3])
def test_validation_makes_the_chances_agree_with_how_often_edges_are_right(noise):
    probe, odds = fitted(scenes(60, 0, noise)[0], scenes(2000, 1, noise)[0])
    test, shown = scenes(1000, 2, noise)
    keys, chances, _ = map(np.asarray, likeliest_edges(probe, odds, probe.chances(test.vectors)))
    right = [named(own[:1]) <= truth for own, truth in zip(keys, shown, strict=True)]
    assert chances[:, 0].mean() == pytest.approx(np.mean(right), abs=0.05)


def test_an_edges_chance_is_the_formula_of_the_docs():
    ngrams = np.array([4, 5, 6, 4 << 16 | 5, 5 << 16 | 6, 6 << 16 | 4], "u4")
    odds = Odds(np.array([1.0, 3.0, -9.0]), np.array([0.5, 0.25]))
    chances = np.array([[0.9, 0.5, 0.2, 0.3, 0.1, 0.2]], "f4")
    logs = np.log(chances[0] + 0.01)
    first, second = (
        expit(odds.priors[n] + logs[3 + n] / 2 + (logs[n] + logs[n + 1]) / 4) for n in (0, 1)
    )
    edges = likeliest_edges(Probe(ngrams, None, None), odds, chances)
    rest = [0] * (MOST_EDGES - 2)
    assert_array_equal(edges.keys, [[ngrams[4], ngrams[3], *rest]])
    assert_allclose(edges.chances, [[second, first, *rest]], atol=1e-6)
    assert_allclose(edges.word_chances[0, :3], [[0.5, 0.2], [0.9, 0.5], [0, 0]])


def test_a_training_images_edges_do_not_come_from_its_own_caption():
    known, shown = scenes(40, 0, noise=50)  # The probe can only learn these by heart.
    probe, odds = fitted(known, known)
    own = likeliest_edges(probe, odds, probe.chances(known.vectors)).keys
    by_heart, held_out = (
        np.mean([named(k[:1]) <= truth for k, truth in zip(keys, shown, strict=True)])
        for keys in (own, held_out_edges(probe, odds, known, WORDS, 1))
    )
    assert by_heart > 0.8
    assert held_out < 0.45
