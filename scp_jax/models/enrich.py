"""The TDM/TAM plug-in (Liu et al., 2020). Equation numbers in this file are that paper's."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from scp_jax.models.layers import layer_norm
from scp_jax.ops import Dense, masked_softmax

_TEXT_SCALE = 0.25  # Sets how fast the added term grows from zero.


def highest(scores: Float[Array, "*batch m"], count: int) -> Bool[Array, "*batch m"]:
    """Marks the `count` highest, the earlier of equals first. It counts, and never sorts."""
    own, other = scores[..., :, None], scores[..., None, :]
    ahead = (other > own) | ((other == own) & jnp.tri(scores.shape[-1], k=-1, dtype=bool))
    return ahead.sum(axis=-1) < count


class Distilling(nn.Module):
    """Eq. 1-3: each region's weights on its `keep` closest concepts, and which those are."""

    keep: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        regions: Float[Array, "batch regions d"],
        concepts: Float[Array, "batch m e"],
        confidence: Float[Array, "batch m"] | None = None,
    ) -> tuple[Float[Array, "batch regions m"], Bool[Array, "batch regions m"]]:
        m = concepts.shape[1]
        of_region = Dense(m, self.dtype, name="region")(regions)
        of_concept = Dense(m, self.dtype, name="concept")(concepts)
        vector = self.param("vector", nn.initializers.normal(m**-0.5), (m,))
        scores = jnp.tanh(of_region[:, :, None] + of_concept[:, None]) @ vector
        if confidence is not None:
            scores += jnp.log(confidence + 1e-3)[:, None]
        kept = highest(scores, self.keep)
        return masked_softmax(scores, kept), kept


class Association(nn.Module):
    """Eq. 4-5: each aspect's weights on its `keep` closest among a region's distilled concepts."""

    aspects: int
    keep: int
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self,
        concepts: Float[Array, "batch m e"],
        distilled: Float[Array, "batch regions m"],
        kept: Bool[Array, "batch regions m"],
    ) -> Float[Array, "batch regions aspects m"]:
        m = concepts.shape[1]
        # Eq. 4 scales a concept's row, which can as well follow the product.
        projected = Dense(m, self.dtype, biased=False, name="concept")(concepts)
        bias = self.param("bias", nn.initializers.zeros, (m,))
        hidden = jnp.tanh(distilled[..., None] * projected[:, None] + bias)
        aspects = self.param("aspects", nn.initializers.normal(m**-0.5), (self.aspects, m))
        scores = jnp.where(kept[:, :, None], jnp.einsum("nh,brmh->brnm", aspects, hidden), -jnp.inf)
        return masked_softmax(scores, highest(scores, self.keep) & kept[:, :, None])


class PlugIn(nn.Module):
    """Eq. 6-7. Without `association` it is TDM alone, and without either module the control."""

    distilling: Distilling | None
    association: Association | None
    dtype: DTypeLike = jnp.float32
    # Our form: concepts count by their confidence, and a text term that starts at 0 replaces eq. 7.
    adds: bool = False

    @nn.compact
    def __call__(
        self,
        regions: Float[Array, "batch regions d"],
        concepts: Float[Array, "batch m e"] | None,
        confidence: Float[Array, "batch m"] | None,
    ) -> Float[Array, "batch regions d"]:
        dense = functools.partial(Dense, regions.shape[-1], self.dtype)
        x = regions if self.adds else dense(name="visual")(regions)
        if self.distilling is not None:
            assert concepts is not None
            weights, kept = self.distilling(regions, concepts, confidence if self.adds else None)
            if self.association is not None:
                # The mean of eq. 6's rows is one weighted sum of the concepts.
                weights *= self.association(concepts, weights, kept).mean(axis=2)
            if self.adds:
                # Eq. 4 and 6 leave the term at a tenth of the region's size, so it is rescaled.
                textual = dense(biased=False, initial_kernel=nn.initializers.zeros, name="textual")
                x += textual(_TEXT_SCALE * nn.standardize(weights @ concepts))
            else:
                x += weights @ dense(biased=False, name="textual")(concepts)
        return x if self.adds else layer_norm("norm")(x)
