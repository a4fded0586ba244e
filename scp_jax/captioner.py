"""The Python API."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, overload

import jax
import numpy as np
from PIL import Image

from scp_jax.config import BUNDLED
from scp_jax.config_files import load_config
from scp_jax.datasets.given_images import (
    GivenImage,
    InMemory,
    find_images,
    holds_several,
    in_memory,
    named,
)
from scp_jax.inference.prediction import Alternative, Concept, Edge, Output
from scp_jax.jobs.caption import CaptionJob, Outcome
from scp_jax.runtime import machine
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.gcs import location
from scp_jax.storage.run_folder import begun_config
from scp_jax.storage.saved_model import open_model

PathLike = str | os.PathLike[str]
AnyImage = PathLike | bytes | IO[bytes] | Image.Image | np.ndarray

# Orbax gives the root logger a handler, which would print our warnings unasked.
_LOGGER = logging.getLogger(__package__)
_LOGGER.setLevel(_LOGGER.level or logging.ERROR)


@dataclass(frozen=True)
class Caption:
    text: str
    log_probability: float
    concepts: tuple[Concept, ...]  # The surest first.
    edges: tuple[Edge, ...]
    alternatives: tuple[Alternative, ...] = ()  # With `top`: the best first, which is `text`.
    scores: Mapping[str, float] = field(default_factory=dict, hash=False)  # The judge's.
    image: str = field(default="", compare=False)  # Its path, or its place as in "Image 0".


class UnreadableImages(UserError):
    """Some of several images could not be read. `results` has each one's caption or error."""

    def __init__(self, results: list[Caption | UserError]) -> None:
        super().__init__(results)
        self.results = results

    def __str__(self) -> str:
        errors = [own for own in self.results if isinstance(own, UserError)]
        return (
            f"{errors[0]} In all, {len(errors):,} of {len(self.results):,} images failed. "
            "This error's `results` has the others' captions."
        )


class Captioner:
    """A trained model that captions images. Make one with `Captioner.load`."""

    def __init__(self, _job: CaptionJob) -> None:
        self._job = _job

    @property
    def stage(self) -> str:
        """The training stage whose weights were loaded: "xe" or "scst"."""
        return self._job.model.stage

    @classmethod
    def load(
        cls,
        model: PathLike = BUNDLED,
        *,
        stage: str | None = None,
        beam: int | None = None,
        samples: int | None = None,
        match_weight: float | None = None,
        detections: PathLike | None = None,
        judge: str | None = None,
    ) -> "Captioner":
        """Loads and compiles a run folder, an exported folder or a Hub name, or else our model."""
        _before_computing()
        changes = {
            "decode.beam_size": beam,
            "decode.samples": samples,
            "decode.match_weight": match_weight,
            "data.detections": detections,
        }
        job = CaptionJob(open_model(str(model), stage, changes), (judge or "").lower())
        job.compile()
        return cls(job)

    @overload
    def caption(  # type: ignore[overload-overlap]
        self,
        pictures: AnyImage,
        *,
        with_words: Iterable[str] = (),
        without_words: Iterable[str] = (),
        sentence: bool = False,
        top: int = 0,
    ) -> Caption: ...

    @overload
    def caption(
        self,
        pictures: Iterable[AnyImage],
        *,
        with_words: Iterable[str] = (),
        without_words: Iterable[str] = (),
        sentence: bool = False,
        top: int = 0,
    ) -> list[Caption]: ...

    def caption(
        self,
        pictures: AnyImage | Iterable[AnyImage],
        *,
        with_words: Iterable[str] = (),
        without_words: Iterable[str] = (),
        sentence: bool = False,
        top: int = 0,
    ) -> Caption | list[Caption]:
        """Captions one image, or each of a folder or an iterable.

        An image that cannot be read raises `UserError`, once all the others are done.
        """
        results = list(
            self.stream(
                pictures,
                with_words=with_words,
                without_words=without_words,
                sentence=sentence,
                top=top,
            )
        )
        captions = [own for own in results if isinstance(own, Caption)]
        path = _path(pictures)
        if _is_one(pictures) and not (path and holds_several(path)):
            if isinstance(only := results[0], UserError):
                raise only
            return only
        if len(captions) < len(results):
            raise UnreadableImages(results)
        return captions

    def stream(
        self,
        pictures: AnyImage | Iterable[AnyImage],
        *,
        with_words: Iterable[str] = (),
        without_words: Iterable[str] = (),
        sentence: bool = False,
        top: int = 0,
    ) -> Iterator[Caption | UserError]:
        """Yields each image's caption as it is made, or in its place the reason why it has none."""
        _before_computing()
        wanted, unwanted = (
            [w] if isinstance(w, str) else [*w] for w in (with_words, without_words)
        )
        listed: Any = [pictures] if _is_one(pictures) else pictures
        output = Output(sentence=sentence, top=top)
        return map(_caption, self._job(_images(listed), wanted, unwanted, output))


def _is_one(given: object) -> bool:
    """Several of these can be iterated over, but not for images."""
    kinds = str | bytes | bytearray | memoryview | np.ndarray
    return isinstance(given, kinds) or hasattr(given, "read") or not isinstance(given, Iterable)


def _path(given: object) -> Path | None:
    return Path(given).expanduser() if isinstance(given, str | os.PathLike) else None


def _images(listed: Iterable[object]) -> Iterator[tuple[str, GivenImage]]:
    for place, given in enumerate(listed):
        if (path := _path(given)) is None:
            yield str(image := in_memory(given, f"Image {place}")), image
            continue
        try:
            yield from named(*find_images([path]))
        except UserError as error:
            yield str(path), InMemory(str(path), error)


def _caption(outcome: Outcome) -> Caption | UserError:
    if isinstance(own := outcome.result, UserError):
        return own
    found = own.caption, own.log_probability, own.concepts, own.edges, own.alternatives
    return Caption(*found, outcome.scores, outcome.name)


def _before_computing() -> None:
    machine.refuse_after_fork()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(machine.COMPILED))


def train(
    config: PathLike, workdir: PathLike, settings: Mapping[str, object] | None = None
) -> dict[str, dict[str, dict[str, float]]]:
    """Does what `scp-jax --config` does, and gives the scores by stage and split.

    `settings` are config keys with their values, such as `{"xe.epochs": 3}`.
    """
    from scp_jax.jobs.train import train_run

    _before_computing()
    folder, settings = location(str(workdir)), settings or {}
    command = ["scp-jax", f"--config={config}", f"--workdir={workdir}"]
    command += [f"--config.{key}={value}" for key, value in settings.items()]
    results = train_run(load_config(str(config), settings, begun_config(folder)), folder, command)
    return {stage: result.scores for stage, result in results.items()}
