import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scp_jax.concepts.groups import in_groups
from scp_jax.concepts.index import CaptionIndex, Indexed
from scp_jax.features.vectors import unit


@given(st.lists(st.integers(1, 5), min_size=1, max_size=40), st.integers(0, 99))
def test_no_row_comes_from_fewer_than_five_images(counts, seed):
    rng, images = np.random.default_rng(seed), np.repeat(np.arange(len(counts)), counts)
    rows = len(images)
    # A channel for each image shows which images a row comes from. So does a concept of its own.
    vectors = unit(np.hstack([np.eye(len(counts))[images], rng.normal(size=(rows, 3))]))
    concepts = np.column_stack([rng.integers(3, size=rows), images + 3, np.full(rows, -1)])
    captions = Indexed(vectors, concepts, images[:, None] / 99, images.astype(np.uint64) // 9 + 1)
    merged = in_groups(captions, np.ones(rows, bool))

    sources = (merged.vectors[:, : len(counts)] != 0).sum(axis=1)
    assert (sources >= 5).all() if len(counts) >= 5 else not merged.vectors.any()
    common = [c for c in range(3) if len(set(images[concepts[:, 0] == c])) >= 5]
    assert sorted(merged.concepts[merged.concepts >= 0]) == sorted(
        c for c in concepts[:, 0] if c in common
    )


def test_like_captions_are_merged_and_public_rows_stay():
    topics = np.tile([0, 1, 2], 6)
    vectors = unit(np.eye(3)[topics] + np.random.default_rng(0).normal(0, 0.01, (18, 3)))
    captions = Indexed(vectors, topics[:, None], vectors, np.arange(18, dtype=np.uint64) + 1)
    merged = in_groups(captions, topics < 2)
    assert (merged.vectors.argmax(axis=1) == merged.concepts[:, 0]).all()
    for after, before in zip(merged, captions, strict=True):
        np.testing.assert_array_equal(after[-6:], before[topics == 2])


def test_in_training_an_image_retrieves_nothing_of_its_own_group():
    topics, rng = np.repeat([0, 1], 5), np.random.default_rng(0)
    pooled = unit(rng.normal(size=(10, 40)))
    captions = Indexed(np.eye(40)[topics], topics[:, None], unit(pooled[:, :32]), np.arange(1, 11))
    index = CaptionIndex(in_groups(captions, np.ones(10, bool)), 2, 3, grouped=True)
    assert index.retrieve(np.eye(40)[:1])[0].tolist() == [[1, 0]]
    assert index.retrieve(np.eye(40)[:1], pooled[:1])[0].tolist() == [[0, 1]]
