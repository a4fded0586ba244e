import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from scp_jax.data.matcher import Matcher
from scp_jax.decoding.matching import Matching
from scp_jax.decoding.search import Hypotheses
from scp_jax.text.vocabulary import END, PAD

RNG = np.random.default_rng(0)
WORDS = [5, 7, 8]
MATCHER = Matcher(np.array(WORDS), *(RNG.normal(size=s) for s in [(3, 4), 4, 4, (4, 4)]), 0.25)
POOLED = 30 * RNG.normal(size=(2, 4))
MATCHING = Matching(MATCHER, jnp.asarray(POOLED), vocabulary=9, weight=2)


def image(row):
    own = (POOLED[row] / np.linalg.norm(POOLED[row]) - MATCHER.image_centre) @ MATCHER.whitening
    return own / np.linalg.norm(own)


def test_only_a_concepts_word_has_a_bonus():
    expected = np.zeros((2, 9))
    expected[:, WORDS] = [0.5 * 14 * MATCHER.vectors @ image(row) for row in range(2)]
    assert_allclose(MATCHING.word_bonus(), expected, atol=1e-4)


@pytest.mark.parametrize("caption", [[4, 6], [8, 4, 5], [7, 7, 7, 5]])
def test_a_captions_bonus_is_its_cosine_with_the_picture_and_its_fluency(caption):
    words = jnp.array([[[*caption, END, *[PAD] * 6][:6]]] * 2)
    found = MATCHING.caption_bonus(Hypotheses(words, jnp.full((2, 1), -6.0)))
    text = MATCHER.vectors[[word in caption for word in WORDS]].sum(axis=0) - MATCHER.caption_centre
    for row in range(2):
        cosine = text @ image(row) / np.linalg.norm(text)
        expected = 0.5 * (1.3 * cosine - 0.1 * 6 / (len(caption) + 1))
        assert found[row, 0] == pytest.approx(expected, abs=1e-5)
