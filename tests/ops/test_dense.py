import jax
import jax.numpy as jnp
import numpy as np

from scp_jax.ops.dense import product


def test_a_bfloat16_product_and_its_gradients_equal_numpys():
    # Small whole numbers are exact in bfloat16.
    rng = np.random.default_rng(0)
    x, kernel, cotangent = (rng.integers(-4, 5, s).astype("f4") for s in ((5, 3), (3, 7), (5, 7)))
    result, backward = jax.vjp(jax.jit(lambda *both: product(*both, jnp.bfloat16)), x, kernel)
    expected = x @ kernel, cotangent @ kernel.T, x.T @ cotangent
    for found, wanted in zip((result, *backward(cotangent)), expected, strict=True):
        assert found.dtype == np.float32
        assert (found == wanted).all()
