"""The arrays that go to the device. A row is a picture."""

from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int, UInt32

# NumPy on the host, JAX on the device.
Array = Any


class Objects(NamedTuple):
    """What an object detector found."""

    labels: Int[Array, "batch objects"]  # Places in `Language.objects`, or -1 for padding.
    boxes: Float[Array, "batch objects 4"]  # Left, top, right, bottom, as shares of the picture.
    cover: Float[Array, "batch objects regions"]  # The regions whose mean shows the object.


class Pictures(NamedTuple):
    features: Float[Array, "batch regions channels"]
    mask: Bool[Array, "batch regions"]
    objects: Objects | None = None
    # The share of the nearest training captions that has each concept.
    retrieved: Float[Array, "batch concepts"] | None = None
    # What the concept detector gives, where it is frozen and has already run.
    log_absent: Float[Array, "batch concepts"] | None = None


class Captions(NamedTuple):
    """A picture's captions, one after another in one row."""

    inputs: Int[Array, "batch length"]
    targets: Int[Array, "batch length"]  # PAD where the row has no token.
    segments: Int[Array, "batch length"]  # Which caption a token is in.
    positions: Int[Array, "batch length"]  # Its place in that caption.


class Batch(NamedTuple):
    pictures: Any  # Pictures, or their numbers where the device holds the features.
    text: Any  # Captions for XE, references for SCST.
    concepts: Bool[Array, "batch concepts"]
    real: Bool[Array, " batch"]  # False for the rows that only fill the batch.
    keys: UInt32[Array, "batch 2"]  # Each picture's randomness for this step.
