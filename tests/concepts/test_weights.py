import numpy as np
import pytest
from numpy.testing import assert_allclose

from scp_jax.concepts.weights import START, Evidence, fit_weights

TRUE = Evidence(20.0, 2.0, 60.0, 100.0, 400.0, 30.0, 0.0, 0.0)
SIZES = np.array([0.1, 2, 0.1, 0.03, 0.02, 0.2, 0.003, 0.1])  # About those of real evidence.


def fitted(true, images=4000, captions=20, noise=0, sizes=SIZES, seed=0, copies=1):
    rng = np.random.default_rng(seed)
    evidence = rng.normal(size=(images, captions, len(true))) * sizes
    # Some images are easier than others, whatever their caption.
    cider = evidence @ true + 100 * rng.normal(size=(images, 1))
    cider += noise * rng.normal(size=cider.shape)
    return fit_weights(evidence.repeat(copies, axis=1), cider.repeat(copies, axis=1))


def test_many_images_give_the_true_weights():
    assert_allclose(fitted(TRUE, noise=10)[:-2], TRUE[:-2], rtol=0.05)


def test_a_few_noisy_images_hardly_move_weights_that_are_right():
    right = START._replace(word_cosines=0, word_lifts=0)
    fits = np.array([fitted(right, 50, 3, noise=40, seed=seed) for seed in range(50)])
    assert np.abs(fits / START - 1)[:, [0, 2, 3, 4, 5]].mean() < 0.2


def test_captions_that_are_alike_count_once():
    assert_allclose(fitted(TRUE, 50, 3, 40, copies=7), fitted(TRUE, 50, 3, 40), rtol=1e-4)


def test_evidence_that_never_varies_keeps_its_weight():
    assert fitted(TRUE, sizes=SIZES * [1, 1, 0, 1, 1, 1, 1, 1]).agreement == START.agreement
    assert fitted(TRUE, 5, captions=1) == START


def test_evidence_for_a_caption_never_counts_against_it():
    found = fitted(TRUE._replace(edges=-50, length=-3))
    assert (found.length, found.edges) == pytest.approx((-3, START.edges / 4), abs=0.05)


@pytest.mark.parametrize(("cosines", "nats"), [(400, 8), (2500, 2 * START.word_cosines)])
def test_the_search_weighs_a_words_cosine_and_lift_in_nats(cosines, nats):
    true = Evidence(*[0] * len(TRUE))._replace(fluency=50, word_cosines=cosines, word_lifts=15)
    assert fitted(true)[-2:] == pytest.approx((nats, 0.3), rel=0.05)
