from functools import partial
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_array_equal

from scp_jax.concepts.edges import Odds, likeliest_edges
from scp_jax.concepts.matcher import Matcher
from scp_jax.concepts.probe import Probe
from scp_jax.concepts.weights import START, Evidence
from scp_jax.concepts.word_vectors import WordVectors
from scp_jax.runtime.errors import UserError
from scp_jax.storage.matcher_file import FILE, is_fitted, read_matcher, write_matcher
from scp_jax.text.language import Language

RUN = SimpleNamespace(
    config=SimpleNamespace(decode=SimpleNamespace(match_weight=1)),
    features=SimpleNamespace(channels=8),
    language=Language(tuple(f"w{n}" for n in range(2000)), ("w4", "w9 w1999"), ()),
)
RNG = np.random.default_rng(0)
VECTORS = WordVectors(
    np.array([4, 9, 1999], "i4"),
    *(RNG.normal(size=shape).astype("f2").T for shape in [(8, 3), 8, 8, (8, 8)]),
)
PROBE = Probe(
    np.array([4, 9, 4 << 16 | 9], "u4"), *(RNG.normal(size=s).astype("f2") for s in [(3, 8), 3])
)
WEIGHTS = Evidence(*np.arange(len(START), dtype="f4"))
MATCHER = Matcher(VECTORS, PROBE, Odds(np.ones(1, "f2"), np.ones(2, "f2")), True, WEIGHTS)


def test_a_matcher_is_stored_exactly_with_each_stages_weights(tmp_path):
    write_matcher(tmp_path, MATCHER, "xe")
    assert is_fitted(tmp_path, "xe")
    assert not is_fitted(tmp_path, "scst")
    assert read_matcher(tmp_path, RUN, "scst").weights == START
    write_matcher(tmp_path, MATCHER._replace(weights=Evidence(*WEIGHTS[::-1])), "scst")
    assert read_matcher(tmp_path, RUN, "scst").weights == WEIGHTS[::-1]
    read = read_matcher(tmp_path, RUN, "xe")
    jax.tree.map(partial(assert_array_equal, strict=True), read, MATCHER)


def test_a_matcher_of_version_2_has_its_pairs_of_concepts_as_edges(tmp_path):
    ngrams = np.array([4, 5, 9, 4 << 16 | 4, 4 << 16 | 5, 4 << 16 | 9], "u4")
    old = Probe(ngrams, np.zeros((6, 8), "f2"), np.arange(1, 7, dtype="f2") / 8)
    arrays = VECTORS._asdict() | old._asdict() | {"strength": np.array(0.5, "f2")}
    safetensors.numpy.save_file({k: x.copy("C") for k, x in arrays.items()}, tmp_path / FILE)
    vectors, probe, odds, from_text, weights = read_matcher(tmp_path, RUN, "xe")
    jax.tree.map(assert_array_equal, vectors, VECTORS)
    assert (from_text, weights.word_cosines) == (False, 7)
    chances = probe.chances(np.ones((1, 8), "f4"))
    assert_array_equal(8 * chances, [[1, 2, 3, 6]])
    assert likeliest_edges(probe, odds, chances).ends[0, :2].tolist() == [[4, 9], [0, 0]]


@pytest.mark.parametrize("wrong", [[4, 9], [4, 9, 2000], [4, 9, 10]])
def test_another_models_matcher_is_refused(tmp_path, wrong):
    write_matcher(
        tmp_path, MATCHER._replace(word_vectors=VECTORS._replace(words=np.array(wrong, "i4")))
    )
    with pytest.raises(UserError, match="does not match the model's JSON files"):
        read_matcher(tmp_path, RUN)


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / FILE).write_bytes(b"cut")
    with pytest.raises(UserError, match=f"{FILE} is damaged"):
        read_matcher(tmp_path, RUN)
