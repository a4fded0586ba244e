import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from scp_jax.concepts.index import SKETCH, CaptionIndex, Indexed
from scp_jax.features.vectors import unit

WIDTH, CONCEPTS = 48, 9


@given(
    st.integers(0, 999),
    st.integers(1, 12),
    st.integers(1, 4),
    st.integers(1, 60),
    st.sampled_from([0, 0.25, 0.9]),
)
def test_shares_are_counts_in_the_nearest_captions_of_other_images(
    seed, count, each, neighbours, penalty
):
    rng = np.random.default_rng(seed)
    images = rng.normal(size=(count + 1, WIDTH))  # The last is in no index.
    owner = np.arange(count).repeat(each)
    # An image's own captions are by far its nearest.
    vectors = unit(images[owner] + 0.5 * rng.normal(size=(len(owner), WIDTH))).astype("f2")
    bags = [rng.choice(CONCEPTS, rng.integers(4), replace=False) for _ in owner]
    table = np.array([[*sorted(bag), -1, -1, -1][:3] for bag in bags])
    indexed = Indexed(vectors, table, unit(images[owner, :SKETCH]).astype("f2"), owner)
    # As if extracted again in another precision.
    pooled = (7 * images * rng.normal(1, 0.02, images.shape)).astype("f2")

    index = CaptionIndex(indexed, CONCEPTS, neighbours, hub_penalty=penalty)
    exact = vectors.astype(float)
    hubness = (exact @ exact.T).mean(axis=1)
    found = zip(*index.retrieve(index.query(pooled), pooled), strict=True)
    for image, (shares, mean) in enumerate(found):
        scores = exact @ unit(pooled[image]) - penalty * hubness
        others = [n for n in range(len(owner)) if owner[n] != image]
        others.sort(key=lambda n: -scores[n])
        others = others[: min(neighbours, int(len(owner) ** 0.5))]
        assert_allclose(mean, exact[others].sum(axis=0) / max(len(others), 1), atol=1e-3)
        nearest = [bags[n] for n in others]
        counts = [sum(concept in bag for bag in nearest) for concept in range(CONCEPTS)]
        assert_allclose(shares, np.divide(counts, max(len(nearest), 1)), atol=1e-3)
