"""Stacks stored pictures into the arrays that a model takes."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from scp_jax.data.batch import Pictures
from scp_jax.data.caption_index import CaptionIndex
from scp_jax.data.objects import ObjectSource, blank_objects
from scp_jax.data.stand_ins import TEXT_STAMP, stand_in
from scp_jax.data.store import FeatureSpec, FeatureStore, Regions

USUAL_REGIONS = 100  # Stands in where their number varies and no picture is at hand.


def blank_pictures(rows: int, spec: FeatureSpec, objects: int = 0, concepts: int = 0) -> Pictures:
    regions = spec.regions or USUAL_REGIONS
    return Pictures(
        np.zeros((rows, regions, spec.channels), np.float16),
        np.ones((rows, regions), bool),
        blank_objects(rows, objects, regions - spec.pooled_vector) if objects else None,
        np.zeros((rows, concepts), np.float16) if concepts else None,
    )


def stack_pictures(
    pictures: Sequence[tuple[str, Regions]],
    rows: int,
    spec: FeatureSpec,
    objects: ObjectSource | None = None,
    index: CaptionIndex | None = None,
) -> Pictures:
    """Stacks named pictures, and fills the batch up to `rows` with blank ones."""
    batch = blank_pictures(rows, spec, objects.most if objects else 0)
    for row, (name, regions) in enumerate(pictures):
        batch.features[row, : len(regions.features)] = regions.features
        batch.mask[row, len(regions.features) :] = False
        if objects and batch.objects:
            for stacked, own in zip(batch.objects, objects.find(name, regions), strict=True):
                stacked[row, *map(slice, own.shape)] = own
    return _with_retrieved(batch, index, {}) if index else batch


def _with_retrieved(
    batch: Pictures, index: CaptionIndex, stand_ins: Mapping[int, Float[np.ndarray, " channels"]]
) -> Pictures:
    """Adds the retrieved concepts. The rows that are texts get their stand-ins as features."""
    pooled, stored = batch.features[:, -1], batch.features[:, -1].copy()
    queries = index.query(stored).astype(np.float32)
    for row, vector in stand_ins.items():
        pooled[row] = vector
        queries[row] = pooled[row]
    return batch._replace(retrieved=index.retrieve(queries, stored))


@dataclass(frozen=True)
class Inputs:
    """Reads a model's inputs from the feature store, by picture name."""

    store: FeatureStore
    objects: ObjectSource | None = None
    index: CaptionIndex | None = None
    text_noise: float = 0.0

    def __call__(
        self, names: Sequence[str], rows: int, seeds: Sequence[int] | None = None
    ) -> Pictures:
        """`seeds` draw the noise of texts that stand in for pictures. By default their names do."""
        pictures = list(zip(names, self.store.read_regions(names), strict=True))
        batch = stack_pictures(pictures, rows, self.store.padded_spec, self.objects)
        if not self.index:
            return batch
        stand_ins, centre = {}, self.index.centre
        for row, name in enumerate(names):
            if self.store.entries[name].stamp == TEXT_STAMP:
                seed = zlib.crc32(name.encode()) if seeds is None else seeds[row]
                stand_ins[row] = stand_in(batch.features[row, -1], centre, self.text_noise, seed)
        return _with_retrieved(batch, self.index, stand_ins)
