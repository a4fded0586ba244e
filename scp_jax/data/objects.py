"""A picture's detected objects, each tied to the regions whose features show it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float

from scp_jax.data.batch import Objects
from scp_jax.data.detections import Detections
from scp_jax.data.store import FeatureSpec, Regions
from scp_jax.runtime.errors import UserError

Boxes = Float[np.ndarray, "boxes 4"]


def blank_objects(rows: int, objects: int, regions: int) -> Objects:
    return Objects(
        np.full((rows, objects), -1, np.int32),
        np.zeros((rows, objects, 4), np.float32),
        np.zeros((rows, objects, regions), np.float32),
    )


@dataclass(frozen=True)
class ObjectSource:
    """Objects come from `detections`, or else are the imported regions, with `label_names`."""

    classes: Sequence[str]  # Those that the model knows. Others are passed over.
    most: int
    spec: FeatureSpec
    detections: Mapping[str, Detections] | None = None
    label_names: Sequence[str] = ()

    def find(self, name: str, regions: Regions) -> Objects:
        """One picture's, so without the batch axis."""
        if self.detections is None:
            labels, boxes = self._own_labels(name, regions), _region_boxes(name, regions)
            cover = np.eye(len(labels))
        else:
            labels, boxes, aspect = self.detections.get(name) or ((), np.zeros((0, 4)), 1)
            if self.spec.grid:
                cover = _shared_area(boxes, grid_cells(self.spec, aspect))
            else:
                cover = _closest(boxes, _region_boxes(name, regions))
        places = np.array([self._places.get(label, -1) for label in labels], np.int32)
        kept = np.flatnonzero(places >= 0)[: self.most]
        cover = cover[kept] / np.maximum(cover[kept].sum(axis=1, keepdims=True), 1e-12)
        return Objects(places[kept], boxes[kept], cover)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {label: place for place, label in enumerate(self.classes)}

    def _own_labels(self, name: str, regions: Regions) -> Sequence[str]:
        if regions.labels is None:
            raise UserError(
                f"The imported regions of {name} have no labels. Import a file that has them, "
                "or give --config.data.detections=FILE."
            )
        if regions.labels.max() >= len(self.label_names):
            raise UserError(
                f"A region of {name} has label {regions.labels.max()}, but data.label_names has "
                f"only {len(self.label_names)} lines, counted from 0. Give the detector's own list."
            )
        return [self.label_names[label] if label >= 0 else "" for label in regions.labels]


def _region_boxes(name: str, regions: Regions) -> Boxes:
    if regions.boxes is None:
        raise UserError(
            f"The imported regions of {name} have no boxes, which detections need. "
            "Import a file that has them."
        )
    return regions.boxes


def grid_cells(spec: FeatureSpec, aspect: float) -> Boxes:
    """Where the grid's cells lie in a picture `aspect` times as wide as it is high."""
    seen = (min(1 / aspect, 1), min(aspect, 1)) if "centre crop" in spec.preprocessing else (1, 1)
    x, y = np.meshgrid(*(0.5 + share * np.linspace(-0.5, 0.5, spec.grid + 1) for share in seen))
    return np.stack([x[:-1, :-1], y[:-1, :-1], x[1:, 1:], y[1:, 1:]], axis=-1).reshape(-1, 4)


def _shared_area(boxes: Boxes, others: Boxes) -> Float[np.ndarray, "boxes others"]:
    low = np.maximum(boxes[:, None, :2], others[:, :2])
    return (np.minimum(boxes[:, None, 2:], others[:, 2:]) - low).clip(0).prod(axis=-1)


def _closest(boxes: Boxes, others: Boxes) -> Float[np.ndarray, "boxes others"]:
    """Marks for each box the other with the highest intersection over union."""
    shared = _shared_area(boxes, others)
    own, theirs = ((b[:, 2:] - b[:, :2]).prod(axis=1) for b in (boxes, others))
    return np.eye(len(others))[(shared / (own[:, None] + theirs - shared + 1e-12)).argmax(axis=1)]
