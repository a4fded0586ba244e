import numpy as np
import pytest
from numpy.testing import assert_allclose

from scp_jax.concepts.weights import START, Evidence, fit_weights

TRUE = Evidence(10.0, 2.0, 5.0, 100.0, 0.0, 60.0, 0.0)


def fitted(true, references=10**9, scale=1):
    rng = np.random.default_rng(0)
    evidence = rng.normal(size=(300, 20, len(true))) * scale
    # Some images are easier than others, whatever their caption.
    cider = evidence @ true + 100 * rng.normal(size=(300, 1))
    return fit_weights(evidence, cider, references)


def test_many_references_give_the_true_weights():
    assert_allclose(fitted(TRUE)[:-1], TRUE[:-1], atol=1e-3)


def test_a_hundred_references_go_half_way():
    assert_allclose(fitted(TRUE, 100)[:-1], np.add(TRUE, START)[:-1] / 2, atol=1e-3)


def test_evidence_that_never_varies_keeps_its_weight():
    without_samples = Evidence(*[1] * len(TRUE))._replace(agreement=0)
    assert fitted(TRUE, scale=np.array(without_samples)).agreement == START.agreement


def test_evidence_for_a_caption_never_counts_against_it():
    assert fitted(TRUE._replace(edges=-50, length=-3))[1::4] == pytest.approx((-3, 0), abs=1e-3)


@pytest.mark.parametrize(("cosines", "nats"), [(80, 8), (9000, 2 * START.word_cosines), (-9, 0)])
def test_the_search_weighs_a_words_cosine_in_nats(cosines, nats):
    true = Evidence(*[0] * len(TRUE))._replace(fluency=10, word_cosines=cosines)
    assert fitted(true).word_cosines == pytest.approx(nats, abs=1e-3)
