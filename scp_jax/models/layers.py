"""The parts of a Transformer block. Dense layers multiply in `dtype`; all else is float32."""

from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jax.nn.initializers import Initializer
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool, Float

from scp_jax.models.dropout import Dropout
from scp_jax.models.interface import Noise
from scp_jax.ops.attention import KeyValues, KeyValuesByHead, PlainKeyValues
from scp_jax.ops.matmul import TURNED, is_packed, product, turned_product


@dataclass(frozen=True)
class Blocks:
    """The settings that all of a model's Transformer blocks share."""

    width: int
    heads: int
    feed_forward: int
    dropout: float = 0.0
    pre_norm: bool = False
    dtype: DTypeLike = jnp.float32


class Dense(nn.Module):
    features: int
    dtype: DTypeLike | None = None  # By default the kernel's.
    initial_bias: ArrayLike = 0.0
    biased: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch features"]:
        shape, rows = (x.shape[-1], self.features), x.reshape(-1, x.shape[-1])
        if self.has_variable("params", TURNED):
            rows = turned_product(rows, self.get_variable("params", TURNED))
        else:
            kernel = self._weights("kernel", nn.initializers.xavier_uniform(), shape)
            rows = product(rows, kernel, kernel.dtype if self.dtype is None else self.dtype)
        if self.biased:
            rows += self._weights("bias", nn.initializers.constant(self.initial_bias), shape[1:])
        return rows.reshape(*x.shape[:-1], self.features)

    @nn.nowrap
    def _weights(self, name: str, initial: Initializer, shape: tuple[int, ...]) -> Array:
        # `param` would trace the initialiser at every use, which is a fifth of tracing a model.
        if self.has_variable("params", name):
            return self.get_variable("params", name)
        return self.param(name, initial, shape)


def layer_norm(name: str | None = None) -> nn.LayerNorm:
    return nn.LayerNorm(epsilon=1e-5, dtype=jnp.float32, name=name)


class Attention(nn.Module):
    """Multi-head attention. Keys and values are made apart, so that they can be kept."""

    blocks: Blocks

    def setup(self) -> None:
        width, dtype = self.blocks.width, self.blocks.dtype
        self.query, self.key = Dense(width, dtype), Dense(width, dtype)
        self.value, self.output = Dense(width, dtype), Dense(width, dtype)

    def key_values(self, source: Float[Array, "batch n width"]) -> KeyValues:
        keys, values, heads = self.key(source), self.value(source), self.blocks.heads
        if is_packed(self.key):
            return PlainKeyValues(keys, values)
        return KeyValuesByHead.split(keys, values, heads)

    def __call__(
        self,
        x: Float[Array, "batch queries width"],
        source: KeyValues,
        mask: Bool[Array, "batch #queries n"] | None,
    ) -> tuple[Float[Array, "batch queries width"], Float[Array, "batch heads queries n"]]:
        mixed, weights = source.read(self.query(x), mask, self.blocks.heads)
        return self.output(mixed), weights


class Residual(nn.Module):
    """The skip connection round a sublayer: `leave(x, sublayer(enter(x)))` (eq. 4, 6, 13)."""

    blocks: Blocks

    def setup(self) -> None:
        self.norm = layer_norm()
        self.dropout = Dropout(self.blocks.dropout)

    def enter(self, x: Float[Array, "batch n width"]) -> Float[Array, "batch n width"]:
        return self.norm(x) if self.blocks.pre_norm else x

    def leave(
        self, x: Float[Array, "batch n width"], update: Float[Array, "batch n width"], noise: Noise
    ) -> Float[Array, "batch n width"]:
        x = x + self.dropout(update, noise)
        return x if self.blocks.pre_norm else self.norm(x)


class AttentionSublayer(nn.Module):
    """Attends to `source`, or to its own input if there is none."""

    blocks: Blocks

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "batch queries width"],
        source: Float[Array, "batch n width"] | None,
        mask: Bool[Array, "batch n"] | None,
        noise: Noise,
    ) -> Float[Array, "batch queries width"]:
        residual = Residual(self.blocks, name="residual")
        attention = Attention(self.blocks, name="attention")
        entered = residual.enter(x)
        key_values = attention.key_values(entered if source is None else source)
        update, _ = attention(entered, key_values, None if mask is None else mask[:, None])
        return residual.leave(x, update, noise)


class FeedForward(nn.Module):
    blocks: Blocks

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch n width"], noise: Noise
    ) -> Float[Array, "batch n width"]:
        blocks = self.blocks
        residual = Residual(blocks, name="residual")
        hidden = nn.relu(Dense(blocks.feed_forward, blocks.dtype, name="hidden")(residual.enter(x)))
        return residual.leave(x, Dense(blocks.width, blocks.dtype, name="output")(hidden), noise)


class FinalNorm(nn.Module):
    """Ends a stack. Post-norm blocks have already normalised their output."""

    blocks: Blocks

    @nn.compact
    def __call__(self, x: Float[Array, "batch n width"]) -> Float[Array, "batch n width"]:
        return layer_norm("norm")(x) if self.blocks.pre_norm else x
