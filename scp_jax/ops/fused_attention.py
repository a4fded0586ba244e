"""Attention in bfloat16 for accelerators: cuDNN's kernel where it serves, and else XLA's."""

import functools
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from scp_jax.ops.target import platform

# cuDNN works in tiles of many queries, which the few beams of a search would leave empty.
_LEAST_QUERIES = 16

Heads = Float[Array, "batch _ heads depth"]
Mask = Bool[Array, "batch #queries n"] | None


def fused_attention(queries: Heads, keys: Heads, values: Heads, mask: Mask) -> Heads:
    _, length, _, depth = queries.shape
    fits = length >= _LEAST_QUERIES and depth <= 128 and depth % 8 == 0
    if fits and platform() == "gpu" and cudnn_works(depth):
        return by_cudnn(queries, keys, values, mask)
    return by_xla(queries, keys, values, mask)


def by_xla(queries: Heads, keys: Heads, values: Heads, mask: Mask) -> Heads:
    seen = None if mask is None else mask[:, None]
    return jax.nn.dot_product_attention(queries, keys, values, mask=seen, implementation="xla")


@jax.custom_vjp
def by_cudnn(queries: Heads, keys: Heads, values: Heads, mask: Mask) -> Heads:
    return _cudnn(queries, keys, values, mask)


def _forward(queries: Heads, keys: Heads, values: Heads, mask: Mask) -> tuple[Heads, Any]:
    """JAX differentiates cuDNN's attention only at even lengths. A search need not pad its keys."""
    (_, length, _, _), n = queries.shape, keys.shape[1]
    if mask is not None or n % 2:
        seen = jnp.broadcast_to(True if mask is None else mask, (len(keys), length, n))
        # An added query sees something, or it would be NaN. Nothing sees an added key.
        mask = _even(_even(seen, 1, True), 2, False)

    def padded(*arrays: Heads) -> Heads:
        q, k, v = (_even(x, 1, 0) for x in arrays)
        return _cudnn(q, k, v, mask)[:, :length]

    return jax.vjp(padded, queries, keys, values)


by_cudnn.defvjp(_forward, lambda backward, slope: (*backward(slope), None))


def _cudnn(queries: Heads, keys: Heads, values: Heads, mask: Mask) -> Heads:
    if mask is not None:  # cuDNN takes it only whole.
        mask = jnp.broadcast_to(mask, (*queries.shape[:2], keys.shape[1]))[:, None]
    return jax.nn.dot_product_attention(queries, keys, values, mask=mask, implementation="cudnn")


def _even(x: Array, axis: int, filler: float) -> Array:
    padding = [(0, size % 2 * (own == axis)) for own, size in enumerate(x.shape)]
    return jnp.pad(x, padding, constant_values=filler)


@functools.cache
def cudnn_works(depth: int) -> bool:
    """Whether cuDNN runs on this GPU, and gives XLA's values and gradients. Old GPUs lack it."""
    if jax.default_backend() != "gpu":
        return False
    try:
        with ThreadPoolExecutor(1) as outside_any_trace:
            error = outside_any_trace.submit(_error, depth).result()
        reason = "" if error < 0.03 else f"it differs from XLA's by {error:.0%}"
    except (RuntimeError, ValueError) as failure:
        reason = str(failure).partition("\n")[0]
    if reason:
        logging.getLogger(__name__).warning("Running without cuDNN's attention: %s", reason)
    return not reason


def _error(depth: int) -> float:
    rng = np.random.default_rng(0)
    arrays = [jnp.asarray(rng.normal(size=(2, n, 2, depth)), jnp.bfloat16) for n in (21, 49, 49)]
    found, expected = (trial(form, arrays) for form in (by_cudnn, by_xla))
    pairs = zip(*jax.device_get((found, expected)), strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))


@functools.partial(jax.jit, static_argnums=0)
def trial(form: Callable[..., Heads], arrays: list[Heads]) -> list[Array]:
    """What a search and a training step get from `form`, with a mask and without."""
    found, shape = [], (arrays[0].shape[1], arrays[1].shape[1])
    for mask in (None, jnp.tri(*shape, 9, bool)[None]):
        attention = functools.partial(form, mask=mask)
        mixed, backward = jax.vjp(attention, *arrays)
        found += [attention(*arrays), mixed, *backward(arrays[0])]
    return [x.astype(jnp.float32) for x in found]
