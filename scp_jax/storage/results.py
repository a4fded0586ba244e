"""A run's results: metrics.json, the captions behind it, and a note of what they came from."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scp_jax.metrics.score import Scores
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError
from scp_jax.storage.checkpoints import Progress


@dataclasses.dataclass(frozen=True)
class Sample:
    """A caption to show."""

    image: str
    caption: str
    reference: str
    concepts: list[str]


@dataclasses.dataclass(frozen=True)
class StageResult:
    source: dict[str, Any]  # The checkpoint, search and data. If one changes, this is out of date.
    scores: dict[str, Scores]
    samples: list[Sample]
    diagnostics: dict[str, dict[str, float]]  # Of the concepts, for each split.


class Results:
    def __init__(self, run_folder: Path) -> None:
        self._folder = run_folder

    def current(self, stage: str, source: Mapping[str, Any]) -> StageResult | None:
        """The stage's stored result, if it is whole and came from `source`."""
        stored = self._stored(stage)
        try:
            samples = [Sample(**sample) for sample in stored["samples"]]
            result = StageResult(stored["source"], stored["scores"], samples, stored["diagnostics"])
        except (KeyError, TypeError):
            return None
        whole = all(self._captions(stage, split).exists() for split in result.scores)
        return result if whole and result.source == source else None

    def captions(self, stage: str, split: str) -> dict[int | str, str]:
        """Returns the stored captions, keyed by image id."""
        path = self._captions(stage, split)
        fix = f"Let the run finish its {stage} stage, or choose another --stage or --split."
        try:
            return {
                entry["image_id"]: str(entry["caption"]) for entry in files.read_json(path, fix)
            }
        except (KeyError, TypeError):
            raise UserError(f"{path} is damaged. Delete it, and run its training again.") from None

    def diagnostics(self, stage: str, split: str) -> dict[str, float]:
        return dict(self._stored(stage).get("diagnostics", {}).get(split, {}))

    def scores(self, stage: str) -> dict[str, Scores]:
        return dict(self._stored(stage).get("scores", {}))

    def validation_scores(self, best: Mapping[str, Progress], metric: str) -> dict[str, float]:
        """Returns each stage's score on validation.

        Empty unless each stage's `best` checkpoint has been scored, and all in the same way.
        """
        scores, ways = {}, []
        for stage, progress in best.items():
            stored = self._stored(stage)
            try:
                way = dict(stored["source"])
                if way.pop("checkpoint")["step"] != progress.step:
                    return {}
                scores[stage] = stored["scores"]["val"][metric]
            except (KeyError, TypeError):
                return {}
            ways.append(way)
        return scores if all(way == ways[0] for way in ways) else {}

    def write(self, stage: str, result: StageResult, captions: Mapping[str, Any]) -> None:
        for split, coco_results in captions.items():
            files.write_json(self._captions(stage, split), coco_results)
        files.write_json(self._record(stage), dataclasses.asdict(result))

    def write_metrics(self, results: Mapping[str, StageResult]) -> None:
        scores = {stage: result.scores for stage, result in results.items()}
        files.write_json(self._folder / "metrics.json", scores)

    def _stored(self, stage: str) -> dict[str, Any]:
        """Reads a stored result. Empty if it is missing or damaged: training makes it anew."""
        try:
            return dict(files.read_json(self._record(stage), fix=""))
        except (UserError, TypeError, ValueError):
            return {}

    def _record(self, stage: str) -> Path:
        return self._folder / "results" / f"{stage}.json"

    def _captions(self, stage: str, split: str) -> Path:
        return self._folder / "captions" / f"{stage}-{split}.json"
