"""Attention in bfloat16 for accelerators: cuDNN's kernel where it serves, and else XLA's."""

import functools
import logging
from concurrent.futures import ThreadPoolExecutor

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


def by_cudnn(queries: Heads, keys: Heads, values: Heads, mask: Mask) -> Heads:
    """cuDNN takes a mask only whole, and only with even lengths."""
    (batch, length, _, _), n = queries.shape, keys.shape[1]
    if mask is not None:
        mask = jnp.broadcast_to(mask, (batch, length, n))
        # An added query sees something, or it would be NaN. Nothing sees an added key.
        mask = _even(_even(mask, 1, True), 2, False)[:, None]
        queries, keys, values = (_even(x, 1, 0) for x in (queries, keys, values))
    mixed = jax.nn.dot_product_attention(queries, keys, values, mask=mask, implementation="cudnn")
    return mixed[:, :length]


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

    def results(arrays: list[Array], cudnn: bool) -> list[Array]:
        found = []
        for mask in (None, jnp.tri(21, 49, 9, bool)[None]):
            attention = functools.partial(by_cudnn if cudnn else by_xla, mask=mask)
            mixed, backward = jax.vjp(attention, *arrays)
            found += [mixed, *backward(arrays[0])]
        return [x.astype(jnp.float32) for x in found]

    compiled = jax.jit(results, static_argnums=1)
    pairs = zip(compiled(arrays, True), compiled(arrays, False), strict=True)
    return float(np.max([np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in pairs]))
