"""The scores that check captions against their images: CHAIR, and a judge's such as CLIPScore."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from scp_jax.datasets.annotations.read import annotation_paths
from scp_jax.datasets.dataset import Dataset
from scp_jax.datasets.detections import read_labels
from scp_jax.datasets.image_files import EncodedImage
from scp_jax.features.spec import FeatureSpec
from scp_jax.metrics.chair import Chair
from scp_jax.metrics.score import Ratios, Score
from scp_jax.metrics.scores import Scoring
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.prefetching import chunks
from scp_jax.runtime.progress import progress_bar
from scp_jax.vision.judges import Judge, bias, pixels_for


class Grounding:
    """Scores any number of systems on the examples of `dataset`, whose images it reads once."""

    def __init__(self, dataset: Dataset, scoring: Scoring) -> None:
        examples, self._chair = dataset.examples, None
        if scoring.instances:
            labels = read_labels(annotation_paths(scoring.instances), examples)
            self._chair = Chair(labels, (example.captions for example in examples))
        self._judge = Judge(scoring.judge, len(examples)) if scoring.judge else None
        if self._judge:
            self._pooled = _pooled(self._judge, [*dataset.images().values()])

    def ratios(self, captions: Sequence[str]) -> dict[str, Ratios]:
        ratios = self._chair.ratios(captions) if self._chair else {}
        if judge := self._judge:
            scores: list[float] = []
            with progress_bar("judge", len(captions), "caption", keep=False) as bar:
                for rows in chunks(range(len(captions)), judge.batch_size):
                    scores.extend(judge(self._pooled[rows], [captions[row] for row in rows]))
                    bar.update(len(rows))
            ratios[judge.title] = np.column_stack([scores, np.ones(len(scores))])
        return ratios

    def scores(self, captions: Sequence[str]) -> dict[str, Score]:
        ratios = self.ratios(captions).items()
        return {metric: Score.from_ratios(own).in_percent() for metric, own in ratios}

    def hallucinated(self, captions: Sequence[str]) -> list[list[str]] | None:
        return self._chair.hallucinated(captions) if self._chair else None

    def favours(self, features: FeatureSpec) -> bool:
        return self._judge is not None and self._judge.made(features)

    def bias(self, model: str, features: FeatureSpec) -> str:
        return bias(self._judge, model, features) if self._judge else ""


def _pooled(judge: Judge, images: Sequence[EncodedImage]) -> Float[np.ndarray, "images channels"]:
    if missing := [image for image in images if image.stamp() is None]:
        raise UserError(
            f"{judge.title} needs every image, and {len(missing):,} of {len(images):,} are "
            f"missing, such as {missing[0]}. Give their folder with --images."
        )
    parts = []
    with progress_bar("judge", len(images), "image", keep=False) as bar:
        for batch in chunks(pixels_for(judge, images), judge.batch_size):
            parts.append(judge.pooled(batch).copy())
            bar.update(len(batch))
    return np.vstack(parts)
