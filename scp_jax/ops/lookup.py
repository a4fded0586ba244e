"""Reading rows of an embedding table, with a gradient that needs no scatter on an accelerator.

A TPU scatters one row at a time, and so does a GPU that has to give the same bits in every run.
"""

import functools

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Float, Int

from scp_jax.ops.target import on_cpu


def lookup(table: ArrayLike, ids: Int[Array, "*shape"], dtype: DTypeLike) -> Float[Array, "..."]:
    """`table[ids]`. An accelerator rounds the cotangent to `dtype`, and adds up in float32."""
    table = jnp.asarray(table)
    if on_cpu() or table.dtype != jnp.float32:
        return table[ids]
    rows = _lookup(len(table), dtype, table.reshape(len(table), -1), jnp.asarray(ids))
    return rows.reshape(*jnp.shape(ids), *table.shape[1:])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _lookup(size: int, dtype: DTypeLike, table: Array, ids: Array) -> Array:
    return table[ids]


def _backward(size: int, dtype: DTypeLike, ids: Array, cotangent: Array) -> tuple[Array, None]:
    chosen = jax.nn.one_hot(ids.ravel(), size, dtype=dtype, axis=0)
    rows = cotangent.reshape(ids.size, -1).astype(dtype)
    return jnp.matmul(chosen, rows, preferred_element_type=jnp.float32), None


_lookup.defvjp(lambda size, dtype, table, ids: (table[ids], ids), _backward)
