"""Captions and scores a split."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field
from typing import Any

import jax

from scp_jax.batches.inputs import Inputs
from scp_jax.batches.types import ImageBatch
from scp_jax.datasets.dataset import Example
from scp_jax.inference.prediction import Output, Prediction
from scp_jax.inference.predictor import Predictor
from scp_jax.metrics.diagnostics import concept_diagnostics, edge_diagnostics
from scp_jax.metrics.score import Scores
from scp_jax.metrics.scores import Scoring, score_captions
from scp_jax.models.build import Params
from scp_jax.runtime import hosts, stopping
from scp_jax.runtime.prefetching import THREADS, chunks, prefetch
from scp_jax.runtime.progress import progress_bar

_CAPTIONS_PER_CORE = 80  # So many at once keep a core busy.


@dataclass(frozen=True)
class Evaluation:
    examples: Sequence[Example]
    predictions: Sequence[Prediction]
    concepts: Sequence[str]  # All that the model knows.
    counts: Mapping[str, int] = field(default_factory=dict)  # See `metrics.counts`.

    def scores(self, scoring: Scoring | None = None) -> Scores:
        """Scores the captions of the images that have references."""
        pairs = zip(self.examples, self.predictions, strict=True)
        scored = [(p.caption, e.captions) for e, p in pairs if e.captions]
        if not scored:
            return {}
        captions, references = zip(*scored, strict=True)
        counts = {key: count for key, count in self.counts.items() if count}
        return score_captions(captions, references, scoring or Scoring()) | counts

    def diagnostics(self) -> dict[str, float]:
        """Measures the predicted concepts. Empty for a model without concepts."""
        named = [[concept.word for concept in p.concepts] for p in self.predictions]
        if not any(named):
            return {}
        measured = concept_diagnostics(named, [e.captions for e in self.examples], self.concepts)
        if any(pairs := [[(e.source, e.target) for e in p.edges] for p in self.predictions]):
            measured |= edge_diagnostics(pairs, [e.captions for e in self.examples], self.concepts)
        edges = [p.node_edges for p in self.predictions if p.node_edges is not None]
        return measured | ({"edges": sum(edges) / len(edges)} if edges else {})

    def measured(self, scoring: Scoring) -> dict[str, float] | None:
        """Scores and diagnostics, or None if the model's output is not finite."""
        finite = all(math.isfinite(prediction.log_probability) for prediction in self.predictions)
        return self.scores(scoring) | self.diagnostics() if finite else None

    def coco_results(self) -> list[dict[str, Any]]:
        pairs = zip(self.examples, self.predictions, strict=True)
        return [{"image_id": e.image_id, "caption": p.caption} for e, p in pairs]


def evaluate(
    predictor: Predictor,
    params: Sequence[Params],
    inputs: Sequence[Inputs],
    examples: Sequence[Example],
    output: Output = Output(),
) -> Evaluation:
    """Captions a split. Each host captions its share, and all get the whole result."""
    host = hosts.shard()
    names = [example.name for example in examples[host.of(len(examples))]]
    batch_size = math.ceil(min(predictor.decode.batch_size, max(len(examples), 1)) / host.count)
    if predictor.decode.samples and jax.default_backend() == "cpu":
        # Sampling goes on until a batch's longest caption ends, so a small batch wastes less.
        enough = _CAPTIONS_PER_CORE * THREADS / predictor.decode.beam_size
        batch_size = min(batch_size, math.ceil(enough))
    rows = predictor.devices.local_rows(batch_size)

    def read(chosen: list[str]) -> tuple[list[ImageBatch], int]:
        return [own(chosen, rows) for own in inputs], len(chosen)

    def caption() -> list[Prediction]:
        prepared, predictions = predictor.prepare(params), []
        with progress_bar("caption", len(names), "image", keep=False) as bar:
            for images, count in prefetch(read, chunks(names, batch_size)):
                stopping.check()
                predictions += predictor(prepared, images, count, output)
                bar.update(count)
        return predictions

    shares = hosts.gather(lambda: [astuple(prediction) for prediction in caption()])
    predictions = [Prediction.from_tuple(*fields) for share in shares for fields in share]
    return Evaluation(examples, predictions, predictor.spec.language.concepts)
