import jax
import jax.numpy as jnp
import numpy as np
import pytest

from scp_jax.ops import Dense, for_platform, product


@pytest.mark.parametrize(("rows", "inputs"), [(5, 3), (1027, 1025)])
def test_a_bfloat16_product_and_its_gradients_equal_numpys(rows, inputs):
    # Small whole numbers are exact in bfloat16.
    rng = np.random.default_rng(0)
    shapes = (rows, inputs), (inputs, 7), (rows, 7)
    x, kernel, cotangent = (rng.integers(-4, 5, shape).astype("f4") for shape in shapes)
    result, backward = jax.vjp(jax.jit(lambda *both: product(*both, jnp.bfloat16)), x, kernel)
    expected = x @ kernel, cotangent @ kernel.T, x.T @ cotangent
    for found, wanted in zip((result, *backward(cotangent)), expected, strict=True):
        assert found.dtype == np.float32
        assert (found == wanted).all()


@pytest.mark.parametrize("coarse", [False, True])
def test_a_gpu_rounds_only_a_coarse_layers_output_and_never_the_weights_gradients(coarse):
    rng = np.random.default_rng(0)
    shapes = (999, 3), (3, 7), 7, (999, 7)  # The sums over so many rows need float32.
    x, kernel, bias, slope = (rng.integers(5, size=shape).astype("f4") for shape in shapes)

    @jax.jit
    def layer(x, kernel, bias):
        dense = Dense(7, jnp.bfloat16, coarse=coarse)
        return dense.apply({"params": {"kernel": kernel, "bias": bias}}, x)

    with for_platform("gpu"):
        assert ("999x7xbf16" in layer.lower(x, kernel, bias).as_text()) == coarse
        result, backward = jax.vjp(layer, x, kernel, bias)
        found = result, *backward(slope)
    expected = x @ kernel + bias, slope @ kernel.T, x.T @ slope, slope.sum(axis=0)
    for own, wanted in zip(found, expected, strict=True):
        assert (own == wanted).all()
