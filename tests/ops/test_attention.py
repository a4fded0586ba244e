import jax
import jax.numpy as jnp
import numpy as np
import pytest

from scp_jax.ops import Dense, attend
from scp_jax.ops.attention import KeyValuesByHead, PlainKeyValues
from scp_jax.ops.kernels.check import can_multiply

HEADS = 2


@pytest.mark.parametrize(("queries", "masks"), [(3, 1), (70, 1), (70, 70)])
def test_both_layouts_read_what_was_written_alike(queries, masks):
    if jax.default_backend() != "cpu" or not can_multiply(jnp.float32):
        pytest.skip("needs our own kernels")
    rng = np.random.default_rng(0)
    x, keys, values = (rng.normal(size=(2, n, 8)).astype("f4") for n in (queries, 4, 4))
    mask = (rng.random((2, masks, 9)) < 0.5) | (np.arange(9) == 3)

    @jax.jit
    def read(new):
        return new.blank(9).write(new, 2).read(x, mask, HEADS)

    plain, by_head = PlainKeyValues(keys, values), KeyValuesByHead.split(keys, values, HEADS)
    for found, expected in zip(read(plain), read(by_head), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_gradient_is_that_of_jaxs_own_attention():
    rng = np.random.default_rng(0)
    x, keys, values, slope = (rng.normal(size=(2, n, 8)).astype("f4") for n in (3, 5, 5, 3))
    mask = (rng.random((2, 3, 5)) < 0.5) | (np.arange(5) == 3)

    def ours(x, keys, values):
        return KeyValuesByHead.split(keys, values, HEADS).read(x, mask, HEADS)[0]

    def theirs(*inputs):
        by_head = (x.reshape(2, -1, HEADS, 4) for x in inputs)
        return jax.nn.dot_product_attention(*by_head, mask=mask[:, None]).reshape(x.shape)

    with jax.default_matmul_precision("highest"):
        found, expected = (jax.vjp(f, x, keys, values)[1](slope) for f in (ours, theirs))
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(own, other, atol=1e-5)


def test_many_scores_are_computed_head_by_head_to_the_same_end(monkeypatch):
    monkeypatch.setattr("scp_jax.ops.attention._MANY_SCORES", 1)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(2, n, 8)).astype("f4") for n in (3, 5, 5)]
    with jax.default_matmul_precision("highest"):
        expected = jax.nn.dot_product_attention(*(x.reshape(2, -1, HEADS, 4) for x in arrays))
        found, _ = attend(*arrays, None, HEADS, Dense(8, jnp.float32))
    np.testing.assert_allclose(found, expected.reshape(found.shape), atol=1e-5)
