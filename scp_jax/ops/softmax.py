"""Softmax and its logarithm, in float32."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from scp_jax.ops.kernels import calls
from scp_jax.ops.prepared import is_packed


def masked_softmax(
    scores: Float[Array, "*batch n"], mask: Bool[Array, "*#batch n"] | None
) -> Float[Array, "*batch n"]:
    scores = scores.astype(jnp.float32)
    return jax.nn.softmax(scores if mask is None else jnp.where(mask, scores, -1e9))


def log_softmax(logits: Float[Array, "*batch n"], layer: nn.Module) -> Float[Array, "*batch n"]:
    """Log-softmax over the last axis. `layer`, which made the logits, decides the kernel."""
    return calls.log_softmax(logits) if is_packed(layer) else jax.nn.log_softmax(logits)
