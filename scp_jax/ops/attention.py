"""Multi-head attention, over keys and values that can be cached."""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from scp_jax.ops.dense import Dense, transposed_copy
from scp_jax.ops.fused_attention import Mask, fused_attention
from scp_jax.ops.kernels import calls
from scp_jax.ops.prepared import is_packed
from scp_jax.ops.softmax import masked_softmax
from scp_jax.ops.target import on_cpu

# For more queries that all see the same keys, XLA's matrix products are faster than our kernel.
_FEW_QUERIES = 64
# From so many scores a head, a CPU is faster with one head at a time, which stays in its cache.
_MANY_SCORES = 2**19

Queries = Float[Array, "batch queries width"]
# The mixed values, and their weights.
Read = tuple[Float[Array, "batch queries width"], Float[Array, "batch heads queries n"]]


def _product_with(backward: Callable[..., tuple[Array, Array]]) -> Callable[[Array, Array], Array]:
    product = jax.custom_vjp(lambda a, b: a @ b)
    product.defvjp(lambda a, b: (a @ b, (a, b)), lambda kept, slope: backward(*kept, slope))
    return product


# Autodiff would transpose a left side, which a CPU's fast product does not take. Both of these
# copy the queries-by-keys matrix instead, which is the smaller.
_scores = _product_with(lambda q, k, slope: (slope @ k.mT, (transposed_copy(slope) @ q).mT))
_mix = _product_with(lambda w, v, slope: (slope @ v.mT, transposed_copy(w) @ slope))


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
        scaled = _by_head(queries, heads) * self.values.shape[-1] ** -0.5
        weights = masked_softmax(
            _scores(scaled, self.keys), None if mask is None else mask[:, None]
        )
        return _mix(weights, self.values).swapaxes(1, 2).reshape(queries.shape), weights


class PlainKeyValues(NamedTuple):
    """The layout for the C++ kernel: as the dense layers wrote them."""

    keys: Float[Array, "batch n width"]
    values: Float[Array, "batch n width"]

    def blank(self, slots: int) -> Self:
        batch, _, width = self.values.shape
        empty = jnp.zeros((batch, slots, width), self.values.dtype)
        return self._replace(keys=empty, values=empty)

    def write(self, new: "KeyValues", slot: Int[Array, ""] | int) -> Self:
        return jax.tree.map(
            lambda a, b: jax.lax.dynamic_update_slice(a, b, (0, slot, 0)), self, new
        )

    def read(self, queries: Queries, mask: Mask, heads: int) -> Read:
        if queries.shape[1] > _FEW_QUERIES and (mask is None or mask.shape[1] == 1):
            return KeyValuesByHead.split(*self, heads).read(queries, mask, heads)
        return calls.attend(queries, self.keys, self.values, mask, heads)


class RoundedKeyValues(PlainKeyValues):
    """For an accelerator: the same layout, in bfloat16."""

    def read(self, queries: Queries, mask: Mask, heads: int) -> Read:
        q, k, v = (
            x.astype(jnp.bfloat16).reshape(*x.shape[:2], heads, -1) for x in (queries, *self)
        )
        mixed = fused_attention(q, k, v, mask).reshape(queries.shape).astype(jnp.float32)
        # The fused form gives no weights. Compilation drops these unless they are read.
        return mixed, KeyValuesByHead.split(*self, heads).read(queries, mask, heads)[1]


KeyValues = KeyValuesByHead | PlainKeyValues


def key_values(keys: Array, values: Array, heads: int, layer: Dense) -> KeyValues:
    """Lays out keys and values as a cache for attention. `layer` made the keys."""
    if is_packed(layer):
        return PlainKeyValues(keys, values)
    return _for_xla(keys, values, heads, layer)


def attend(
    queries: Queries, keys: Array, values: Array, mask: Mask, heads: int, layer: Dense
) -> Read:
    """Attention without a cache. `layer` made the queries."""
    mixed, weights = _for_xla(keys, values, heads, layer).read(queries, mask, heads)
    if on_cpu() and mask is None and queries.shape[1] * keys.shape[1] >= _MANY_SCORES:
        mixed = _head_by_head(queries, keys, values, heads)  # Compilation drops what is not read.
    return mixed, weights


def _head_by_head(queries: Queries, keys: Array, values: Array, heads: int) -> Queries:
    def mix(own: list[Array]) -> Array:
        q, k, v = own
        scores = jnp.inner(q * q.shape[-1] ** -0.5, k)
        powers = jnp.exp(scores - scores.max(axis=-1, keepdims=True))
        return powers @ v / powers.sum(axis=-1, keepdims=True)

    each = [jax.lax.collapse(_by_head(x, heads), 0, 2) for x in (queries, keys, values)]
    mixed = jax.lax.map(mix, each).reshape(len(queries), heads, queries.shape[1], -1)
    return mixed.swapaxes(1, 2).reshape(queries.shape)


def _for_xla(keys: Array, values: Array, heads: int, layer: Dense) -> KeyValues:
    if on_cpu() or layer.multiplies_in != jnp.bfloat16:
        return KeyValuesByHead.split(keys, values, heads)
    return RoundedKeyValues(keys.astype(jnp.bfloat16), values.astype(jnp.bfloat16))


def _by_head(x: Float[Array, "batch n width"], heads: int) -> Float[Array, "batch heads n depth"]:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)
