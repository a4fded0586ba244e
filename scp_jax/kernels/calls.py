"""The kernels as JAX functions. They have no gradients, and run only on the host's processor."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from scp_jax.kernels.build import InstructionSet, load_kernels


def can_multiply(dtype: DTypeLike) -> bool:
    """Whether this machine has kernels for `dtype`. Nothing else here works unless it has."""
    kernels = load_kernels()
    if kernels is None:
        return False
    return dtype == jnp.float32 or (dtype == jnp.bfloat16 and "avx512_bf16" in kernels.features)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Packed:
    """A matrix in the order in which the product reads it. A word of 32 bits holds 1 or 2 inputs."""

    panels: Float[Array, "panels words columns inputs_per_word"]
    outputs: int = dataclasses.field(metadata={"static": True})


def pack(matrix: Float[Array, "inputs outputs"], dtype: DTypeLike) -> Packed:
    (inputs, outputs), columns = matrix.shape, _kernels().panel_columns
    per_word = 4 // jnp.dtype(dtype).itemsize
    padded = jnp.pad(matrix.astype(dtype), [(0, -inputs % per_word), (0, -outputs % columns)])
    cut = padded.reshape(len(padded) // per_word, per_word, -1, columns)
    return Packed(cut.transpose(2, 0, 3, 1), outputs)


def packed_product(x: Float[Array, "rows inputs"], matrix: Packed) -> Float[Array, "rows outputs"]:
    """Multiplies in the matrix's type, and adds up in float32."""
    (rows, inputs), (_, words, _, per_word) = x.shape, matrix.panels.shape
    # The kernel trusts the shapes.
    assert inputs + -inputs % per_word == words * per_word
    padded = jnp.pad(x.astype(matrix.panels.dtype), [(0, 0), (0, -inputs % per_word)])
    return _call("dense", [(rows, matrix.outputs)], padded, matrix.panels)[0]


def attend(
    queries: Float[Array, "batch queries width"],
    keys: Float[Array, "batch n width"],
    values: Float[Array, "batch n width"],
    mask: Bool[Array, "batch #queries n"] | None,
    heads: int,
) -> tuple[Float[Array, "batch queries width"], Float[Array, "batch heads queries n"]]:
    """The values that each query mixes, and their weights. A query must see at least one."""
    (batch, count, width), slots = queries.shape, keys.shape[1]
    assert keys.shape == values.shape == (batch, slots, width)
    mask = jnp.broadcast_to(True if mask is None else mask, (batch, count, slots))
    in_whole_vectors = batch, count, heads, slots + -slots % _kernels().lanes
    mixed, weights = _call("attend", [queries.shape, in_whole_vectors], queries, keys, values, mask)
    return mixed, weights[..., :slots].swapaxes(1, 2)


def log_softmax(scores: Float[Array, "*batch n"]) -> Float[Array, "*batch n"]:
    rows = scores.reshape(-1, scores.shape[-1])
    return _call("log_softmax", [rows.shape], rows)[0].reshape(scores.shape)


def _call(kernel: str, shapes: list[tuple[int, ...]], *arrays: Array) -> Any:
    results = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
    return jax.ffi.ffi_call(_kernels().target(kernel), results)(*arrays)


def _kernels() -> InstructionSet:
    kernels = load_kernels()
    assert kernels is not None
    return kernels
