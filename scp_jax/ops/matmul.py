"""The models' matrix products, arranged so that they run on the fastest kernels."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from scp_jax.ops.kernels import calls
from scp_jax.runtime.machine import cpu_has_bfloat16

TURNED = "turned_kernel"  # Where `prepared.py` puts a layer's matrix.

_dot = functools.partial(jnp.matmul, preferred_element_type=jnp.float32)


def product_type(precision: str) -> DTypeLike:
    """The type that the config's `precision` means here: bfloat16 wherever that is faster."""
    if precision == "auto":
        return jnp.bfloat16 if jax.default_backend() != "cpu" or cpu_has_bfloat16() else jnp.float32
    return jnp.dtype(precision)


def is_packed(layer: nn.Module) -> bool:
    """Whether `layer` runs on our own kernels, which its neighbours then may use too."""
    return isinstance(layer.get_variable("params", TURNED), calls.Packed)


def turned_product(
    x: Float[Array, "rows inputs"], turned: Float[Array, "outputs inputs"] | calls.Packed
) -> Float[Array, "rows outputs"]:
    if isinstance(turned, calls.Packed):
        return calls.packed_product(x, turned)
    # Given `turned.T`, a CPU would multiply in float32.
    return jnp.inner(x.astype(turned.dtype), turned, preferred_element_type=jnp.float32)


def product(
    x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"], dtype: DTypeLike
) -> Float[Array, "rows outputs"]:
    """Multiplies in `dtype` and adds up in float32, in the backward pass too."""
    return _product(x.astype(jnp.float32), kernel, dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _product(x: Array, kernel: Array, dtype: DTypeLike) -> Array:
    return _forward(x, kernel, dtype)[0]


def _forward(x: Array, kernel: Array, dtype: DTypeLike) -> tuple[Array, tuple[Array, Array]]:
    rounded = x.astype(dtype), kernel.astype(dtype)
    return _dot(*rounded), rounded


def _backward(dtype: DTypeLike, kept: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # Left alone, autodiff would multiply float32 by bfloat16, which no hardware does quickly.
    x, kernel = kept
    cotangent = cotangent.astype(dtype)
    kernel_gradient = jax.lax.platform_dependent(
        x, cotangent, cpu=_kernel_gradient_on_cpu, default=lambda a, b: _dot(a.T, b)
    )
    return turned_product(cotangent, kernel), kernel_gradient


def _kernel_gradient_on_cpu(x: Array, cotangent: Array) -> Array:
    """XLA's fast product takes no transposed left side, so make a real copy."""
    # In float32 the copy pays only if the cotangent is the wider.
    copy = x.dtype != jnp.float32 or x.shape[1] < cotangent.shape[1]
    return _dot(transposed_copy(x) if copy else x.T, cotangent)


def transposed_copy(x: Float[Array, "rows columns"]) -> Float[Array, "columns rows"]:
    """Keeps the compiler from folding the transposition into a product."""
    return jax.lax.optimization_barrier(x.T.reshape(-1)).reshape(x.shape[::-1])


_product.defvjp(_forward, _backward)
