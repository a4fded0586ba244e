"""The arrays that go to the device. A row is an image."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from scp_jax.features.spec import FeatureSpec, pooled_vector

USUAL_REGIONS = 100  # Assumed where their number varies and no image is at hand.

# NumPy on the host, JAX on the device.
Array = Any


class Objects(NamedTuple):
    """What an object detector found."""

    labels: Int[Array, "batch objects"]  # Places in `Language.objects`, or -1 for padding.
    boxes: Float[Array, "batch objects 4"]  # Left, top, right, bottom, as shares of the image.
    cover: Float[Array, "batch objects regions"]  # The regions whose mean shows the object.


class ImageBatch(NamedTuple):
    features: Float[Array, "batch regions channels"]
    mask: Bool[Array, "batch regions"]
    objects: Objects | None = None
    # The share of the nearest training captions that has each concept.
    retrieved: Float[Array, "batch concepts"] | None = None
    # What the concept detector gives, where it is frozen and has already run.
    log_absent: Float[Array, "batch concepts"] | None = None
    nearest: Float[Array, "batch channels"] | None = None  # The retrieved captions' mean vector.
    edges: UInt32[Array, "batch edges"] | None = None  # Predicted, as `pair_key`s of word ids.

    @property
    def pooled(self) -> Float[Array, "batch channels"]:
        return pooled_vector(self.features)


class Captions(NamedTuple):
    """An image's captions, one after another in one row."""

    inputs: Int[Array, "batch length"]
    targets: Int[Array, "batch length"]  # PAD where the row has no token.
    segments: Int[Array, "batch length"]  # Which caption a token is in.
    positions: Int[Array, "batch length"]  # Its place in that caption.


class Batch(NamedTuple):
    images: Any  # Images, or their numbers where the device holds the features.
    text: Any  # Captions for XE, references for SCST.
    concepts: Bool[Array, "batch concepts"]
    real: Bool[Array, " batch"]  # False for the rows that only fill the batch.
    keys: UInt32[Array, "batch 2"]  # Each image's randomness for this step.


def blank_objects(rows: int, objects: int, regions: int) -> Objects:
    return Objects(
        np.full((rows, objects), -1, np.int32),
        np.zeros((rows, objects, 4), np.float32),
        np.zeros((rows, objects, regions), np.float32),
    )


def blank_images(rows: int, spec: FeatureSpec, objects: int = 0, concepts: int = 0) -> ImageBatch:
    regions = spec.regions or USUAL_REGIONS
    return ImageBatch(
        np.zeros((rows, regions, spec.channels), np.float16),
        np.ones((rows, regions), bool),
        blank_objects(rows, objects, regions - spec.pooled_vector) if objects else None,
        np.zeros((rows, concepts), np.float16) if concepts else None,
    )
