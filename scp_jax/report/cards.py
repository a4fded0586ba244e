"""What the gallery shows of one image."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from jaxtyping import Float

from scp_jax.batches.objects import grid_cells
from scp_jax.datasets.given_images import GivenImage, decoded
from scp_jax.features.spec import FeatureSpec
from scp_jax.inference.prediction import Prediction
from scp_jax.jobs.caption import Outcome
from scp_jax.report.graph import Arrow, Node, lay_out
from scp_jax.runtime.errors import UserError

_THUMBNAIL = 384


@dataclass(frozen=True)
class Card:
    name: str
    caption: str = ""
    problem: str = ""  # Why there is no caption, or no image to show.
    jpeg: str = ""  # In base64.
    boxes: list[list[float]] = field(default_factory=list)  # Of the regions, in shares.
    # Each word's attention to the boxes, in percent of its highest. Empty if it looks at all alike.
    words: list[tuple[str, list[int]]] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    references: tuple[str, ...] = ()
    scores: Mapping[str, float] = field(default_factory=dict)
    hallucinated: Sequence[str] = ()  # By CHAIR.


def make_card(name: str, file: GivenImage, prediction: Prediction, spec: FeatureSpec) -> Card:
    nodes, arrows = lay_out(prediction)
    try:
        image = decoded(file)
    except UserError as error:
        return Card(name, prediction.caption, str(error), nodes=nodes, arrows=arrows)
    boxes = grid_cells(spec, image.width / image.height) if spec.grid else prediction.boxes
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    words = [] if boxes is None else _attention(prediction, len(boxes))
    drawn = boxes.round(4).tolist() if words and boxes is not None else []
    encoded = base64.b64encode(jpeg.getvalue()).decode()
    return Card(name, prediction.caption, "", encoded, drawn, words, nodes, arrows)


def _attention(prediction: Prediction, regions: int) -> list[tuple[str, list[int]]]:
    def percent(weights: Float[np.ndarray, " regions"]) -> list[int]:
        return list((100 * weights / max(weights.max(), 1e-9)).round().astype(int).tolist())

    words, rest = [], prediction.caption
    for word, weights in prediction.attention:
        # With the space before it, if it has one: "man's" is two words.
        gap, _, rest = rest.partition(word)
        words.append((gap + word, percent(weights[:regions])))
    return words if any(len(set(weights)) > 1 for _, weights in words) else []


def outcome_card(own: Outcome, spec: FeatureSpec) -> Card:
    if isinstance(own.result, UserError):
        return Card(own.name, problem=str(own.result))
    return replace(make_card(own.name, own.image, own.result, spec), scores=own.scores)
