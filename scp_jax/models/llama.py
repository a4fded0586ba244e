"""Llama's layers (Touvron et al., 2023), frozen, with low-rank adapters (Hu et al., 2021).

The weights of all layers are stacked, so that a scan compiles one layer for them all.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from scp_jax.ops import Dense, KeyValues, key_values, product

PRODUCTS = "products"  # The name by which `jax.checkpoint` knows the matrices' outputs.
_LORA_SCALE = 2.0  # LoRA's alpha over its rank.
_GATE_PACE = 10.0  # A gate starts at 0, and has only a few hundred steps in which to open.


@dataclass(frozen=True)
class Llama:
    # What transformers calls the fields.
    SETTINGS: ClassVar = (
        "hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads",
        "intermediate_size", "rms_norm_eps", "rope_theta",
    )  # fmt: skip

    width: int
    layers: int
    heads: int
    key_heads: int
    hidden: int
    epsilon: float
    rotary_base: float
    dtype: DTypeLike

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """A layer's inputs and outputs, by transformers' names."""
        width, hidden, keys = self.width, self.hidden, self.width // self.heads * self.key_heads
        return {
            "q_proj": (width, width),
            "k_proj": (width, keys),
            "v_proj": (width, keys),
            "o_proj": (width, width),
            "gate_proj": (width, hidden),
            "up_proj": (width, hidden),
            "down_proj": (hidden, width),
        }

    def blank_layers(self) -> dict[str, Any]:
        norm = {"scale": jnp.zeros((self.layers, self.width))}
        return {"input_layernorm": norm, "post_attention_layernorm": norm} | {
            name: {"kernel": jnp.zeros((self.layers, *shape), self.dtype)}
            for name, shape in self.matrices.items()
        }

    def initial_adapters(self, key: Array, rank: int, gated: bool) -> dict[str, Any]:
        """They add nothing yet."""
        adapters: dict[str, Any] = {"gates": jnp.zeros((self.layers, self.heads))} if gated else {}
        for n, (name, (inputs, outputs)) in enumerate(self.matrices.items()):
            own, shape = jax.random.fold_in(key, n), (self.layers, inputs, rank)
            down = jax.random.uniform(own, shape, minval=-1, maxval=1) * inputs**-0.5
            adapters[name] = {"down": down, "up": jnp.zeros((self.layers, rank, outputs))}
        return adapters


class View(NamedTuple):
    """Where each query stands, and which keys it sees."""

    positions: Int[Array, "#batch queries"]
    mask: Bool[Array, "batch queries slots"]
    # These keys get a softmax of their own, which counts as far as each head's gate is open.
    gated: Bool[Array, "batch 1 slots"] | None


def rotated(
    x: Float[Array, "batch n heads depth"], positions: Int[Array, "#batch n"], base: float
) -> Float[Array, "batch n heads depth"]:
    """Rotary positions (Su et al., 2021), which pair a head's first half with its second."""
    first, second = jnp.split(x, 2, axis=-1)
    angles = positions[..., None, None] * base ** -jnp.linspace(0, 1, first.shape[-1], False)
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class LlamaLayer(nn.Module):
    """Its parameters are the frozen ones."""

    llama: Llama

    @nn.compact
    def __call__(
        self,
        adapters: dict[str, Any],  # They may be empty.
        x: Float[Array, "batch n width"],
        view: View,
        past: KeyValues | None = None,
        slot: Int[Array, ""] | int = 0,
    ) -> tuple[Float[Array, "batch n width"], KeyValues, Float[Array, "batch n slots"]]:
        """The new states, `past` with theirs from `slot` on, and the attention's weights."""
        llama, depth = self.llama, self.llama.width // self.llama.heads
        dense = {
            name: Dense(outputs, llama.dtype, biased=False, coarse=True, name=name)
            for name, (_, outputs) in llama.matrices.items()
        }

        def adapted(name: str, x: Array) -> Array:
            y = dense[name](x)
            if adapters:
                low = product(x.reshape(-1, x.shape[-1]), adapters[name]["down"], llama.dtype)
                y += product(_LORA_SCALE * low, adapters[name]["up"], llama.dtype).reshape(y.shape)
            return checkpoint_name(y, PRODUCTS)

        def placed(x: Array) -> Array:
            heads = x.reshape(*x.shape[:2], -1, depth)
            return rotated(heads, view.positions, llama.rotary_base).reshape(x.shape)

        h = nn.RMSNorm(llama.epsilon, name="input_layernorm")(x)
        queries, keys = placed(adapted("q_proj", h)), placed(adapted("k_proj", h))
        own = key_values(keys, adapted("v_proj", h), llama.key_heads, dense["k_proj"])
        own = own if past is None else past.write(own, slot)
        mixed, weights = self._read(queries, own, view.mask)
        if view.gated is not None:
            gates = _GATE_PACE * adapters["gates"].repeat(depth)
            mixed += gates * self._read(queries, own, view.gated)[0]
        x += adapted("o_proj", mixed)

        h = nn.RMSNorm(llama.epsilon, name="post_attention_layernorm")(x)
        x += adapted("down_proj", nn.silu(adapted("gate_proj", h)) * adapted("up_proj", h))
        return x, own, weights

    @nn.nowrap
    def _read(
        self, queries: Float[Array, "batch n width"], own: KeyValues, mask: Bool[Array, "..."]
    ) -> tuple[Float[Array, "batch n width"], Float[Array, "batch n slots"]]:
        """Grouped attention. The heads that share keys count as further queries of one head."""
        (batch, n, _), heads = queries.shape, self.llama.key_heads
        group = self.llama.heads // heads
        folded = queries.reshape(batch, n, heads, group, -1).swapaxes(2, 3)
        mask = mask if mask.shape[1] == 1 else mask.repeat(group, axis=1)
        mixed, weights = own.read(folded.reshape(batch, n * group, -1), mask, heads)
        mixed = mixed.reshape(folded.shape).swapaxes(2, 3).reshape(queries.shape)
        return mixed, weights.reshape(batch, heads, n, group, -1).mean(axis=(1, 3))
