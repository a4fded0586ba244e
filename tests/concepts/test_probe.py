from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from scp_jax.concepts.probe import Captioned, common_ngrams, count_ngrams, fit_probe
from scp_jax.features.vectors import unit
from scp_jax.text.corpus import Corpus
from scp_jax.text.language import Language
from scp_jax.text.lexicon import Pair
from scp_jax.text.vocabulary import SPECIAL_TOKENS

WORDS = ("dog", "red", "ball")
# The last ids need all 16 bits.
VOCABULARY = (*SPECIAL_TOKENS, "dog", *map(str, range(2**16 - 7)), "red", "ball")
JOINED = [("red", "ball"), ("dog", "ball"), ("dog", "dog")]
LANGUAGE = Language(VOCABULARY, WORDS, tuple(Pair(*pair, 1, 1, 1.0) for pair in JOINED))
REACH = 2
caption = st.lists(st.sampled_from([*WORDS, "unlisted"]), max_size=5)
captioned = st.lists(st.lists(caption, min_size=1, max_size=4), min_size=1, max_size=12)


def fitted(captions, pooled):
    corpus = Corpus.from_captions([map(" ".join, own) for own in captions])
    ngrams = common_ngrams(corpus, LANGUAGE, REACH, 3)
    counts = count_ngrams(corpus, VOCABULARY, ngrams, REACH)
    probe = fit_probe(Captioned(unit(pooled), corpus), ngrams, counts)
    pairs = (divmod(key, 2**16) for key in probe.ngrams.tolist())
    return probe, [tuple(VOCABULARY[word] for word in pair if word) for pair in pairs]


def ngrams_of(words):
    pairs = {(a, b) for n, a in enumerate(words) for b in words[n + 1 : n + 1 + REACH] if a != b}
    edges = {pair for pair in pairs if pair in JOINED or pair[::-1] in JOINED}
    return edges | {(word,) for word in words if word in WORDS}


@given(captioned)
def test_the_fit_equals_least_squares_with_a_row_for_each_caption(captions):
    pooled = np.random.default_rng(0).normal(1, size=(len(captions), 5))
    probe, ngrams = fitted(captions, pooled)
    seen = Counter(g for own in captions for g in set().union(*map(ngrams_of, own)))
    assert sorted(ngrams) == sorted(g for g, count in seen.items() if count >= 3)
    assert (np.diff(probe.ngrams.astype(int)) > 0).all()
    assert len(probe.edges) == sum(len(g) == 2 for g in ngrams)

    images = unit(pooled).astype(float).repeat([*map(len, captions)], 0)
    has = np.array([[g in ngrams_of(words) for g in ngrams] for own in captions for words in own])
    penalty = np.sqrt(2 * images.var(axis=0).sum()) * np.eye(5, 6)
    inputs = np.block([[images, np.ones((len(images), 1))], [penalty]])
    expected = np.linalg.lstsq(inputs, np.vstack([has, np.zeros((5, len(ngrams)))]))[0]
    assert_allclose(np.column_stack([probe.kernel, probe.bias]), expected.T, atol=3e-3)


def test_of_too_many_it_keeps_the_ngrams_of_the_most_images(monkeypatch):
    monkeypatch.setattr("scp_jax.concepts.probe.MOST_NGRAMS", 2)
    captions = [[["dog", "dog"]] * 9] * 3 + [[["red", "ball"]]] * 4
    assert fitted(captions, np.eye(7))[1] == [("red",), ("ball",)]


def test_images_that_are_all_alike_get_the_mean():
    probe, _ = fitted([[["dog"], ["red"]]] * 3, np.ones((3, 4)))
    assert_allclose(probe.chances(np.full(4, 0.5)), [0.5, 0.5], atol=1e-3)
