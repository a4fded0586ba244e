"""The models' matrix products, arranged so that XLA picks its fast kernels for them."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from scp_jax.kernels import calls
from scp_jax.machine import cpu_has_bfloat16

TURNED = "turned_kernel"

_dot = functools.partial(jnp.matmul, preferred_element_type=jnp.float32)


def product_type(precision: str) -> DTypeLike:
    """The type that the config's `precision` means here: bfloat16 wherever that is faster."""
    if precision == "auto":
        return jnp.bfloat16 if jax.default_backend() != "cpu" or cpu_has_bfloat16() else jnp.float32
    return jnp.dtype(precision)


def round_kernels(params: Any, dtype: DTypeLike) -> Any:
    """`params` with the matrix of every dense layer in `dtype`."""
    leaves = flatten_dict(params).items()
    return unflatten_dict({p: x.astype(dtype) if _is_dense(p, x) else x for p, x in leaves})


def turn_kernels(params: Any, dtype: DTypeLike, on_host: bool = False) -> Any:
    """`params` for inference alone, with each matrix in the form that is read fastest.

    That is packed for our own kernels, where they can run, and transposed for XLA's.
    """
    packing, leaves = on_host and calls.can_multiply(dtype), flatten_dict(params)

    def turn(matrix: Array) -> Array | calls.Packed:
        return calls.pack(matrix, dtype) if packing else matrix.T.astype(dtype)

    for path, leaf in list(leaves.items()):
        if _is_dense(path, leaf):
            leaves[*path[:-1], TURNED] = turn(leaves.pop(path))
        elif path[-1] == "prior":  # Of a decoder that scores the words with their embeddings.
            leaves[*path[:-1], TURNED] = turn(leaves[*path[:-1], "words"].T)
    return unflatten_dict(leaves)


def runs_on_own_kernels(dtype: DTypeLike) -> bool:
    return jax.default_backend() == "cpu" and calls.can_multiply(dtype)


def with_packed_kernels(search: Callable[[Any], Any], params: Any, dtype: DTypeLike) -> Any:
    """`search(params)`, for weights that change at every step. Only packing is then worth it."""
    if not runs_on_own_kernels(dtype):
        return search(params)
    # `plan` compiles for a TPU on a machine that has none.
    return jax.lax.platform_dependent(
        params, cpu=lambda own: search(turn_kernels(own, dtype, on_host=True)), default=search
    )


def is_packed(layer: nn.Module) -> bool:
    """Whether `layer` runs on our own kernels, which its neighbours then may use too."""
    return isinstance(layer.get_variable("params", TURNED), calls.Packed)


def _is_dense(path: tuple[str, ...], leaf: Array) -> bool:
    return path[-1] == "kernel" and leaf.ndim == 2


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
