"""Dense layers and matrix products: they multiply in a chosen type and add up in float32."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float

from scp_jax.ops.kernels import calls
from scp_jax.ops.prepared import PREPARED, Frozen, Matrix, declare
from scp_jax.ops.target import on_cpu, platform
from scp_jax.runtime.machine import cpu_has_bfloat16

_dot = functools.partial(jnp.matmul, preferred_element_type=jnp.float32)


def compute_dtype(precision: str) -> DTypeLike:
    """The type that the config's `precision` means here: bfloat16 wherever that is faster."""
    if precision == "auto":
        return jnp.float32 if on_cpu() and not cpu_has_bfloat16() else jnp.bfloat16
    return jnp.dtype(precision)


def transposed_product(
    x: Float[Array, "rows inputs"], matrix: Float[Array, "outputs inputs"] | calls.Packed | Frozen
) -> Float[Array, "rows outputs"]:
    """`x` times a matrix that is stored transposed, or packed."""
    if isinstance(matrix, Frozen):
        return _frozen_product(x, matrix)
    if isinstance(matrix, calls.Packed):
        return calls.packed_product(x, matrix)
    # Given `matrix.T`, a CPU would multiply in float32.
    return jnp.inner(x.astype(matrix.dtype), matrix, preferred_element_type=jnp.float32)


_frozen_product = jax.custom_vjp(lambda x, matrix: calls.packed_product(x, matrix.forward))
_frozen_product.defvjp(
    lambda x, matrix: (calls.packed_product(x, matrix.forward), matrix.backward),
    lambda backward, slope: (calls.packed_product(slope, backward), None),
)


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
    return transposed_product(cotangent, kernel), kernel_gradient(x, cotangent)


def kernel_gradient(
    x: Float[Array, "rows inputs"], cotangent: Float[Array, "rows outputs"]
) -> Float[Array, "inputs outputs"]:
    # A CPU's fast product takes no transposed left side. In float32 a copy pays only if the
    # cotangent is the wider.
    copy = x.dtype != jnp.float32 or x.shape[1] < cotangent.shape[1]
    return _dot(transposed_copy(x) if copy else x.T, cotangent)


def transposed_copy(x: Float[Array, "*batch rows columns"]) -> Float[Array, "*batch columns rows"]:
    """Keeps a CPU's compiler from folding the transposition into a product."""
    if not on_cpu():
        return x.mT
    # A wide matrix's rows fall into a few sets of the cache, which hold only so many of them.
    strips = -(-x.shape[-2] // 512) if min(x.shape[-2:]) > 1024 else 1
    copy = jnp.concatenate([strip.mT for strip in jnp.array_split(x, strips, axis=-2)], axis=-1)
    return jax.lax.optimization_barrier(copy.reshape(-1)).reshape(copy.shape)


_product.defvjp(_forward, _backward)


@jax.custom_vjp
def _rounded_affine(x: Array, kernel: Array, bias: Array) -> Array:
    """`x @ kernel + bias`, rounded to bfloat16 like its slope in `x`. It adds up in float32."""
    return _rounded_forward(x, kernel, bias)[0]


def _rounded_forward(*arrays: Array) -> tuple[Array, tuple[Array, Array]]:
    x, kernel, bias = (array.astype(jnp.bfloat16) for array in arrays)
    return (x @ kernel + bias).astype(jnp.float32), (x, kernel)


def _rounded_backward(kept: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array, Array]:
    (x, kernel), slope = kept, cotangent.astype(jnp.bfloat16)
    of_x = jnp.inner(slope, kernel).astype(jnp.float32)
    return of_x, kernel_gradient(x, slope), slope.sum(axis=0, dtype=jnp.float32)


_rounded_affine.defvjp(_rounded_forward, _rounded_backward)


class Dense(nn.Module):
    features: int
    dtype: DTypeLike | None = None  # By default the kernel's.
    initial_bias: ArrayLike = 0.0
    biased: bool = True
    initial_kernel: Initializer = nn.initializers.xavier_uniform()
    # A GPU that multiplies in bfloat16 may write its output so too, which is half the bytes.
    # Logits need more digits.
    coarse: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        shape, rows = (x.shape[-1], self.features), x.reshape(-1, x.shape[-1])
        if prepared := self.has_variable("params", PREPARED):
            kernel: Any = self.get_variable("params", PREPARED)
        else:
            kernel = self._weights("kernel", self.initial_kernel, shape)
        rounds = self.coarse and platform() == "gpu" and self.multiplies_in == jnp.bfloat16
        if not prepared:
            declare(self, "kernel", Matrix(self.multiplies_in, with_bias=rounds and self.biased))
        initial = nn.initializers.constant(self.initial_bias)
        bias = self._weights("bias", initial, shape[1:]) if self.biased else jnp.zeros(shape[1:])
        if rounds:
            rows = _rounded_affine(rows.astype(jnp.float32), kernel.T if prepared else kernel, bias)
        elif prepared:
            rows = transposed_product(rows, kernel) + bias
        else:
            rows = product(rows, kernel, self.multiplies_in) + bias
        return rows.reshape(*x.shape[:-1], self.features)

    @property
    def multiplies_in(self) -> DTypeLike:
        """The type of its products, once it has been called."""
        if self.dtype is not None:
            return self.dtype
        name = PREPARED if self.has_variable("params", PREPARED) else "kernel"
        return jnp.result_type(self.get_variable("params", name))

    @nn.nowrap
    def _weights(self, name: str, initial: Initializer, shape: tuple[int, ...]) -> Array:
        # `param` would trace the initialiser at every use, which is a fifth of tracing a model.
        if self.has_variable("params", name):
            return self.get_variable("params", name)
        return self.param(name, initial, shape)


def tied_product(
    layer: nn.Module, name: str, x: Float[Array, "*batch width"], dtype: DTypeLike
) -> Float[Array, "*batch words"]:
    """The products of `x` with each row of the embedding table that `layer` holds as `name`."""
    rows = x.reshape(-1, x.shape[-1])
    if layer.has_variable("params", PREPARED):
        rows = transposed_product(rows, layer.get_variable("params", PREPARED))
    else:
        declare(layer, name, Matrix(dtype, tied=True))
        rows = product(rows, transposed_copy(layer.get_variable("params", name)), dtype)
    return rows.reshape(*x.shape[:-1], -1)
