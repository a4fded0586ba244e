"""Converts weight matrices to the layout that is fastest while they do not change.

Only matrices that their own layer has declared are converted, so any other layer keeps working.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.typing import DTypeLike

from scp_jax.ops.kernels import calls, check
from scp_jax.ops.target import on_cpu

MATRICES = "matrices"  # The Flax collection in which layers declare their matrices during `init`.
PREPARED = "prepared"  # The name of a converted matrix among its layer's parameters.


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Matrix:
    dtype: DTypeLike
    tied: bool = False  # It is an embedding table too: outputs by inputs, and still needed as such.
    with_bias: bool = False  # Its layer rounds the bias too, which a search would do at each word.


class Frozen(NamedTuple):
    """A packed matrix that gradients pass through."""

    forward: calls.Packed
    backward: calls.Packed  # Its transpose.


Matrices = Mapping[tuple[str, ...], Matrix]  # By their paths among the parameters.


def declare(layer: nn.Module, name: str, matrix: Matrix) -> None:
    if layer.is_mutable_collection(MATRICES):
        layer.put_variable(MATRICES, name, matrix)


def prepare(params: Any, matrices: Matrices) -> Any:
    """`params` with each of `matrices` packed for the C++ kernels, or else transposed for XLA."""
    leaves = flatten_dict(params)
    for path, matrix in matrices.items():
        if isinstance(frozen := leaves.get((*path[:-1], PREPARED)), Frozen):
            leaves[*path[:-1], PREPARED] = frozen.forward
            continue
        weights = leaves[path].T if matrix.tied else leaves.pop(path)
        leaves[*path[:-1], PREPARED] = _converted(weights, matrix.dtype)
        if matrix.with_bias:
            leaves[*path[:-1], "bias"] = leaves[*path[:-1], "bias"].astype(matrix.dtype)
    return unflatten_dict(leaves)


def prepare_frozen(weights: Any) -> Any:
    """For training: packs the stacks of matrices among `weights`, where the C++ kernels run."""
    leaves = flatten_dict(weights)
    for path, stack in [*leaves.items()]:
        if path[-1] == "kernel" and stack.ndim > 2 and _packs(stack.dtype):
            both = (_converted(own, stack.dtype) for own in (leaves.pop(path), stack.mT))
            leaves[*path[:-1], PREPARED] = Frozen(*both)
    return unflatten_dict(leaves)


def _packs(dtype: DTypeLike) -> bool:
    return on_cpu() and check.can_multiply(dtype)


def _converted(weights: jax.Array, dtype: DTypeLike) -> Any:
    if weights.ndim > 2:  # A stack of layers.
        return jax.vmap(lambda one: _converted(one, dtype))(weights)
    return calls.pack(weights, dtype) if _packs(dtype) else weights.T.astype(dtype)


def is_packed(layer: nn.Module) -> bool:
    """Whether `layer` runs on the C++ kernels. Then no gradient is needed of its outputs."""
    return isinstance(layer.get_variable("params", PREPARED), calls.Packed)
