"""Weights that are only read, as in a search, in the form that is read fastest."""

from collections.abc import Callable
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike
from jaxtyping import Array

from scp_jax.ops.kernels import calls
from scp_jax.ops.matmul import TURNED


def round_kernels(params: Any, dtype: DTypeLike) -> Any:
    """`params` with the matrix of every dense layer in `dtype`."""
    leaves = flatten_dict(params).items()
    return unflatten_dict({p: x.astype(dtype) if _is_dense(p, x) else x for p, x in leaves})


def turn_kernels(params: Any, dtype: DTypeLike, on_host: bool = False) -> Any:
    """`params` with each matrix packed for our own kernels, or else transposed for XLA's."""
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


def _is_dense(path: tuple[str, ...], leaf: Array) -> bool:
    return path[-1] == "kernel" and leaf.ndim == 2
