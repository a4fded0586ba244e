"""CIDEr-D's formula (Vedantam et al., 2015), for the reward and for choosing among captions."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Real

ORDERS = 4
_LENGTH_SIGMA = 6.0


def cider_of_counts(
    idf: Float[Array, "*#captions orders length"],
    counts: Int[Array, "*#captions orders length"],
    their_counts: Real[Array, "*captions orders length references"],
    their_norms: Float[Array, "*#captions orders references"],
    length_gaps: Int[Array, "*captions references"],
) -> Float[Array, "*captions references"]:
    """CIDEr-D from n-gram counts, between 0 and 1.

    A place stands for the n-gram that starts there; if none does, `idf` is 0.
    """
    counts = jnp.maximum(counts, 1)
    # Sums run over places, not distinct n-grams, so each place bears its share of the n-gram.
    share = idf**2 / counts
    norms = jnp.sqrt((share * counts**2).sum(axis=-1))
    clipped = jnp.minimum(counts[..., None], their_counts) * their_counts
    overlap = (share[..., None] * clipped).sum(axis=-2)
    scale = norms[..., None] * their_norms
    similarity = (overlap / jnp.where(scale > 0, scale, 1)).mean(axis=-2)
    return similarity * jnp.exp(-(length_gaps**2.0) / (2 * _LENGTH_SIGMA**2))
