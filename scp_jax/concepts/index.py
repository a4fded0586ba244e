"""The training captions as a model searches them: their vectors and concepts, without the text."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float16, Int, UInt64

from scp_jax.batches.types import ImageBatch
from scp_jax.features.texts import as_image_vector
from scp_jax.features.vectors import unit

SKETCH = 32  # This many channels of a pooled vector tell an image from others.
# Rounding and a new JPEG keep two sketches' cosine above this. Other photos stay near 0.9 or below.
_SAME_IMAGE = 0.98
CONCEPTS_PER_CAPTION = 32


class Indexed(NamedTuple):
    """A row for each caption."""

    vectors: Float[np.ndarray, "captions width"]  # The text tower's, at unit length.
    concepts: Int[np.ndarray, "captions most"]  # Distinct ids in rising order, and then -1.
    sketches: Float[np.ndarray, "captions sketch"]  # Of the caption's image, at unit length.
    marks: UInt64[np.ndarray, " captions"]  # The hash of all that image's captions.


@dataclass(frozen=True)
class CaptionIndex:
    captions: Indexed
    concepts: int
    neighbours: int
    # If the index is compressed, its vectors are coordinates in this, and faster to search.
    basis: Float[np.ndarray, "components width"] | None = None
    hub_penalty: float = 0.0
    grouped: bool = False  # Neighbouring rows with one vector are a group: see `groups`.

    def expanded(self) -> Indexed:
        """The captions, with vectors as wide as the text tower's."""
        own = self.captions
        return own if self.basis is None else own._replace(vectors=own.vectors @ self.basis)

    def with_retrieved(
        self, batch: ImageBatch, text_seeds: Mapping[int, int], text_noise: float
    ) -> ImageBatch:
        """Adds the retrieved concepts. The rows of `text_seeds` are texts, which get noise."""
        pooled, stored = batch.pooled, batch.pooled.copy()
        queries = self.query(stored).astype(np.float32)
        for row, seed in text_seeds.items():
            pooled[row] = as_image_vector(stored[row], self.centre, text_noise, seed)
            queries[row] = pooled[row]
        shares, nearest = self.retrieve(queries, stored)
        return batch._replace(retrieved=shares, nearest=nearest)

    def query(self, pooled: Float[np.ndarray, "batch width"]) -> Float[np.ndarray, "batch width"]:
        """What to retrieve with for real images, as against texts that stand in for them.

        A caption that is like many others is near to any image, and crowds out those that fit.
        This takes `hub_penalty` times its mean cosine with all captions off its score.
        """
        return unit(pooled) - self.hub_penalty * self.centre if self.hub_penalty else pooled

    def retrieve(
        self,
        pooled: Float[np.ndarray, "batch width"],
        stored: Float[np.ndarray, "batch width"] | None = None,
    ) -> tuple[Float16[np.ndarray, "batch concepts"], Float16[np.ndarray, "batch width"]]:
        """The share of each image's nearest captions that has each concept, and their mean vector.

        An image never gets its own captions, under any name. In training they would give the
        answer away, and the model would learn to trust what it retrieves far too much. If
        `pooled` is a query or a text's, the `stored` vectors say which images these are.
        """
        vectors, sketches = self._exact
        own = unit((pooled if stored is None else stored)[:, :SKETCH]) @ sketches.T > _SAME_IMAGE
        if self.grouped:  # Any row of a group may have the image's concepts.
            starts, groups = self._groups
            own = np.logical_or.reduceat(own, starts, axis=1)[:, groups] if own.any() else own
        queries = pooled.astype(np.float32) if self.basis is None else pooled @ self.basis.T
        distances = -queries @ vectors.T
        distances[own] = np.inf
        # In a small index, only the nearest few are about the same thing.
        count = min(self.neighbours, math.isqrt(len(vectors)))
        shares = np.zeros((len(pooled), self.concepts), np.float16)
        means = np.zeros((len(pooled), vectors.shape[1]), np.float32)
        for row, nearest in enumerate(np.argpartition(distances, count - 1)[:, :count]):
            others = nearest[~own[row, nearest]]
            found = self.captions.concepts[others]
            counts = np.bincount(found[found >= 0], minlength=self.concepts)
            shares[row] = counts / max(len(found), 1)
            means[row] = vectors[others].sum(axis=0) / max(len(found), 1)
        return shares, (means if self.basis is None else means @ self.basis).astype(np.float16)

    @functools.cached_property
    def centre(self) -> Float[np.ndarray, " width"]:
        mean = self._exact[0].mean(axis=0)
        return mean if self.basis is None else mean @ self.basis

    @functools.cached_property
    def _groups(self) -> tuple[Int[np.ndarray, " groups"], Int[np.ndarray, " captions"]]:
        vectors = self.captions.vectors
        begins = np.append(True, (vectors[1:] != vectors[:-1]).any(axis=1))
        return np.flatnonzero(begins), np.cumsum(begins) - 1

    @functools.cached_property
    def _exact(self) -> tuple[np.ndarray, np.ndarray]:
        """NumPy has no fast product in float16."""
        own = self.captions
        return np.asarray(own.vectors, np.float32), np.asarray(own.sketches, np.float32)
