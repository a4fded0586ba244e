"""Multi-head attention, over keys and values that can be cached."""

from typing import NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from scp_jax.ops.kernels import calls
from scp_jax.ops.prepared import is_packed
from scp_jax.ops.softmax import masked_softmax

# For more queries that all see the same keys, XLA's matrix products are faster than our kernel.
_FEW_QUERIES = 64

Queries = Float[Array, "batch queries width"]
Mask = Bool[Array, "batch #queries n"] | None
# The mixed values, and their weights.
Read = tuple[Float[Array, "batch queries width"], Float[Array, "batch heads queries n"]]


class KeyValuesByHead(NamedTuple):
    """The layout for XLA's products, in which a search need not transpose them."""

    keys: Float[Array, "batch heads depth n"]
    values: Float[Array, "batch heads n depth"]

    @classmethod
    def split(cls, keys: Array, values: Array, heads: int) -> Self:
        return cls(_by_head(keys, heads).mT, _by_head(values, heads))

    def blank(self, slots: int) -> Self:
        batch, heads, _, depth = self.values.shape
        empty = jnp.zeros((batch, heads, slots, depth))
        return self._replace(keys=empty.mT, values=empty)

    def write(self, new: "KeyValues", slot: Int[Array, ""] | int) -> Self:
        return self._replace(
            keys=jax.lax.dynamic_update_slice_in_dim(self.keys, new.keys, slot, 3),
            values=jax.lax.dynamic_update_slice_in_dim(self.values, new.values, slot, 2),
        )

    def read(self, queries: Queries, mask: Mask, heads: int) -> Read:
        scores = _by_head(queries, heads) * self.values.shape[-1] ** -0.5 @ self.keys
        weights = masked_softmax(scores, None if mask is None else mask[:, None])
        return (weights @ self.values).swapaxes(1, 2).reshape(queries.shape), weights


class PlainKeyValues(NamedTuple):
    """The layout for the C++ kernel: as the dense layers wrote them."""

    keys: Float[Array, "batch n width"]
    values: Float[Array, "batch n width"]

    def blank(self, slots: int) -> Self:
        batch, _, width = self.values.shape
        empty = jnp.zeros((batch, slots, width))
        return self._replace(keys=empty, values=empty)

    def write(self, new: "KeyValues", slot: Int[Array, ""] | int) -> Self:
        return jax.tree.map(
            lambda a, b: jax.lax.dynamic_update_slice(a, b, (0, slot, 0)), self, new
        )

    def read(self, queries: Queries, mask: Mask, heads: int) -> Read:
        if queries.shape[1] > _FEW_QUERIES and (mask is None or mask.shape[1] == 1):
            return attend(queries, *self, mask, heads)
        return calls.attend(queries, self.keys, self.values, mask, heads)


KeyValues = KeyValuesByHead | PlainKeyValues


def key_values(keys: Array, values: Array, heads: int, layer: nn.Module) -> KeyValues:
    """Lays out keys and values as a cache for attention. `layer` made the keys."""
    if is_packed(layer):
        return PlainKeyValues(keys, values)
    return KeyValuesByHead.split(keys, values, heads)


def attend(queries: Queries, keys: Array, values: Array, mask: Mask, heads: int) -> Read:
    """Attention without a cache."""
    return KeyValuesByHead.split(keys, values, heads).read(queries, mask, heads)


def _by_head(x: Float[Array, "batch n width"], heads: int) -> Float[Array, "batch heads n depth"]:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)
