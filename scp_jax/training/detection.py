"""The concept detector's stage: its objective, its batches and its validation."""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from scp_jax.data.batch import Batch, Pictures
from scp_jax.metrics.diagnostics import concept_diagnostics
from scp_jax.models.build import Params
from scp_jax.models.detector import detector_loss
from scp_jax.runtime import hosts, stopping
from scp_jax.runtime.devices import Program
from scp_jax.runtime.prefetching import chunks, prefetch
from scp_jax.storage.description import Run
from scp_jax.text.corpus import Corpus
from scp_jax.training.stage import DETECTOR, Stage, Validation
from scp_jax.training.update import Terms

_BATCH_SIZE = 64


class DetectorStage(Stage):
    name, scope = "detector", DETECTOR
    _detect: Program | None = None

    @classmethod
    def applies_to(cls, run: Run) -> bool:
        return run.model.detector is not None and not run.config.detector.copy_from

    def set_up(self, corpus: Corpus) -> None:
        def batches(
            size: int, rows: int, rng: np.random.Generator
        ) -> Iterator[tuple[Int[np.ndarray, " pictures"], None]]:
            order = rng.permutation(corpus.pictures)
            return ((chosen, None) for chosen in np.split(order, range(size, len(order), size)))

        self.text = batches

    def objective(self, params: Params, constants: None, batch: Batch, drawn: None = None) -> Terms:
        log_absent = call_detector(self.run, "__call__", params, batch.pictures)
        losses = {"detector": detector_loss(log_absent, batch.concepts)}
        return Terms(None, jnp.zeros(len(log_absent)), losses, {})

    def validate(self, params: Params, on: Validation) -> dict[str, float]:
        """Precision and recall of the top concepts, against any of a picture's captions."""
        if not on.examples:
            return {}
        devices, concepts = on.predictor.devices, self.run.language.concepts
        self._detect = self._detect or devices.compile_map(
            functools.partial(call_detector, self.run, "detect")
        )
        compiled, params = self._detect, devices.replicate(jax.device_get(params))
        own = [example.name for example in on.examples[hosts.shard().of(len(on.examples))]]
        rows = devices.local_rows(min(_BATCH_SIZE, len(on.examples)))

        def detect() -> list[list[str]]:
            named: list[list[str]] = []
            for pictures in prefetch(lambda names: on.inputs(names, rows), chunks(own, rows)):
                stopping.check()
                named += ([concepts[n] for n in row] for row in compiled(params, pictures).concepts)
            return named[: len(own)]

        named = [words for shard in hosts.gather(detect) for words in shard]
        return concept_diagnostics(named, [e.captions for e in on.examples], concepts)


def call_detector(run: Run, method: str, params: Params, pictures: Pictures) -> Any:
    assert run.model.detector is not None
    return run.model.detector.apply({"params": params}, pictures, method=method)
