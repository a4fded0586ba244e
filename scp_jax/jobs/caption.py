"""Captions images as a stream, and lets a judge score each caption."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from scp_jax.datasets.given_images import GivenImage, InMemory
from scp_jax.inference.captioning import ImageCaptioner
from scp_jax.inference.prediction import Output, Prediction
from scp_jax.runtime.errors import UserError, choose
from scp_jax.runtime.prefetching import chunks
from scp_jax.storage.saved_model import SavedModel
from scp_jax.vision.judges import JUDGES, Judge, bias, pixels_for


@dataclass(frozen=True)
class Outcome:
    name: str
    image: GivenImage
    result: Prediction | UserError
    scores: Mapping[str, float] = field(default_factory=dict)
    judge_is_extractor: bool = False

    def as_json(self) -> dict[str, Any]:
        """See docs/formats.md."""
        if isinstance(own := self.result, UserError):
            return {"image": self.name, "error": str(own)}
        alternatives = [
            {"caption": a.text, "log_probability": a.log_probability, "probability": a.probability}
            for a in own.alternatives
        ]
        judged = {**self.scores, "judge_is_extractor": self.judge_is_extractor}
        return {
            "image": self.name,
            "caption": own.caption,
            "log_probability": own.log_probability,
            "concepts": [asdict(concept) for concept in own.concepts],
            "edges": [{"from": e.source, "to": e.target, "weight": e.weight} for e in own.edges],
            **({"alternatives": alternatives} if alternatives else {}),
            **(judged if self.scores else {}),
        }


class CaptionJob:
    def __init__(
        self,
        model: SavedModel,
        judge: str = "",
        most_images: int | None = None,
        small_batches: bool = False,
    ) -> None:
        if judge:
            choose(JUDGES, judge, "judge")
        self.model, self._captioner = model, ImageCaptioner(model, small_batches)
        self.batch_size, self._features = self._captioner.batch_size, model.spec.features
        at_once = min(self.batch_size, most_images or self.batch_size)
        self._judge = Judge(judge, at_once) if judge else None
        self.score_name = self._judge.title if self._judge else ""
        self.bias = bias(self._judge, model.name, self._features) if self._judge else ""

    def compile(self) -> None:
        """Captions a full batch and one more image, so that no later plain call compiles."""
        if not self.model.spec.model.reads_objects:  # A blank image has no detections.
            blank = InMemory("", np.zeros((8, 8), np.uint8))
            list(self([("", blank)] * (self.batch_size + 1)))

    def __call__(
        self,
        images: Iterable[tuple[str, GivenImage]],
        wanted: Sequence[str] = (),
        unwanted: Sequence[str] = (),
        output: Output = Output(),
    ) -> Iterator[Outcome]:
        begun: deque[tuple[str, GivenImage]] = deque()  # tee would hold 57 images more.

        def begin(pair: tuple[str, GivenImage]) -> GivenImage:
            begun.append(pair)
            return pair[1]

        results = self._captioner(map(begin, images), wanted, unwanted, output)
        outcomes = (Outcome(*begun.popleft(), result) for result in results)
        if not (judge := self._judge):
            return outcomes
        batches = chunks(outcomes, judge.batch_size)
        return (outcome for batch in batches for outcome in self._judged(batch, judge))

    def _judged(self, batch: list[Outcome], judge: Judge) -> list[Outcome]:
        good = {n: o.result for n, o in enumerate(batch) if isinstance(o.result, Prediction)}
        if not good:
            return batch
        if judge.made(self._features) and self._features.pooled_vector:
            pooled = np.array([prediction.pooled for prediction in good.values()])
        else:
            pooled = judge.pooled([*pixels_for(judge, [batch[n].image for n in good])])
        scores = judge(pooled, [prediction.caption for prediction in good.values()])
        for n, score in zip(good, scores, strict=True):
            own = {judge.title: 100 * float(score)}
            batch[n] = replace(batch[n], scores=own, judge_is_extractor=bool(self.bias))
        return batch
