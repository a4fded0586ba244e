from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scp_jax.concepts.index import CONCEPTS_PER_CAPTION, SKETCH, Indexed
from scp_jax.features.vectors import unit
from scp_jax.storage.index_file import FILE, as_index, read_index, write_index

RUN = SimpleNamespace(
    config=SimpleNamespace(model=SimpleNamespace(neighbours=5, hub_penalty=0, private=False)),
    features=SimpleNamespace(channels=768),
    language=SimpleNamespace(concepts=range(1000)),
)


def random_index(count, most_concepts):
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(count, 150)) @ rng.normal(size=(150, 768)) + 10 * rng.normal(
        size=768
    )
    concepts = np.sort(rng.integers(1000, size=(count, CONCEPTS_PER_CAPTION), dtype=np.int32))
    concepts[
        np.arange(CONCEPTS_PER_CAPTION) >= rng.integers(most_concepts + 1, size=(count, 1))
    ] = -1
    sketches, marks = rng.normal(size=(count, SKETCH)), rng.integers(2**64, size=count, dtype="u8")
    return Indexed(unit(vectors).astype("f2"), concepts, unit(sketches).astype("f2"), marks)


@pytest.mark.parametrize(("count", "most_concepts"), [(1, 0), (40, 32), (3000, 12)])
def test_a_compressed_index_loses_only_rounding_of_what_its_components_span(
    tmp_path, count, most_concepts
):
    whole = random_index(count, most_concepts)
    write_index(tmp_path, as_index(whole, RUN), compressed=True)
    found = (index := read_index(tmp_path, RUN)).expanded()
    assert_allclose(found.vectors, whole.vectors, atol=2e-3)
    assert (found.sketches * whole.sketches).sum(axis=1).min() > 0.999
    assert_array_equal(found.concepts, whole.concepts)
    assert_array_equal(found.marks, whole.marks)
    assert (tmp_path / FILE).stat().st_size < 300_000 + 300 * count
    wide, pooled = as_index(found, RUN), np.random.default_rng(1).normal(size=(9, 768)).astype("f2")
    (shares, means), expected = index.retrieve(pooled), wide.retrieve(pooled)
    assert_array_equal(shares, expected[0])
    np.testing.assert_allclose(means, expected[1], atol=1e-3)
    assert_allclose(index.centre, wide.centre, atol=1e-5)
