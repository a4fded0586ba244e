"""The concept detector's stage: its objective, its batches and its validation."""

from collections.abc import Iterator, Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from scp_jax.config import DetectorConfig
from scp_jax.data.batch import Batch, Pictures
from scp_jax.data.dataset import Example
from scp_jax.data.inputs import Inputs
from scp_jax.metrics.concepts import concept_diagnostics
from scp_jax.models.build import Params
from scp_jax.models.detector import detector_loss
from scp_jax.models.interface import Detected
from scp_jax.runtime import hosts, stopping
from scp_jax.runtime.devices import Devices
from scp_jax.runtime.prefetch import chunks, prefetch
from scp_jax.training.stages import Stage
from scp_jax.training.update import Terms

_BATCH_SIZE = 64


def detector_stage(config: DetectorConfig, detector: nn.Module, pictures: int) -> Stage:
    def objective(params: Params, constants: None, batch: Batch, drawn: None = None) -> Terms:
        log_absent = jnp.asarray(detector.apply({"params": params}, batch.pictures))
        losses = {"detector": detector_loss(log_absent, batch.concepts)}
        return Terms(None, jnp.zeros(len(log_absent)), losses, {})

    def batches(
        batch_size: int, rows: int, rng: np.random.Generator
    ) -> Iterator[tuple[Int[np.ndarray, " pictures"], None]]:
        for chosen in np.split(rng.permutation(pictures), range(batch_size, pictures, batch_size)):
            yield chosen, None

    return Stage("detector", config, objective, batches)


class DetectorCheck:
    """Precision and recall of the detector's top concepts, against any of a picture's captions."""

    def __init__(
        self,
        detector: nn.Module,
        concepts: Sequence[str],
        inputs: Inputs,
        examples: Sequence[Example],
        devices: Devices,
    ) -> None:
        def detect(params: Params, pictures: Pictures) -> Detected:
            return Detected(*detector.apply({"params": params}, pictures, method="detect"))

        self._detect, self._devices = devices.compile_map(detect), devices
        self._concepts, self._inputs, self._examples = concepts, inputs, examples

    def __call__(self, params: Params) -> dict[str, float]:
        if not self._examples:
            return {}
        params = self._devices.replicate(jax.device_get(params))
        own = [example.name for example in self._examples[hosts.shard().of(len(self._examples))]]
        rows = self._devices.local_rows(min(_BATCH_SIZE, len(self._examples)))

        def detect() -> list[list[str]]:
            named: list[list[str]] = []
            for pictures in prefetch(lambda names: self._inputs(names, rows), chunks(own, rows)):
                stopping.check()
                found = self._detect(params, pictures).concepts
                named += ([self._concepts[concept] for concept in row] for row in found)
            return named[: len(own)]

        named = [words for share in hosts.gather(detect) for words in share]
        return concept_diagnostics(named, [e.captions for e in self._examples], self._concepts)
