"""The Python API."""

import contextlib
import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np
from PIL import Image

from scp_jax.config import BUNDLED
from scp_jax.config_files import load_config
from scp_jax.datasets.image_files import ImageFile
from scp_jax.datasets.images import from_array
from scp_jax.inference.captioning import ImageCaptioner
from scp_jax.inference.prediction import Alternative, Concept, Edge, Output
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.gcs import location
from scp_jax.storage.run_folder import begun_config
from scp_jax.storage.saved_model import open_model

PathLike = str | os.PathLike[str]
AnyImage = PathLike | Image.Image | np.ndarray


@contextlib.contextmanager
def _quiet_unless_asked() -> Iterator[None]:
    """Keeps our log messages from the handler that Orbax gives the root logger."""
    logger = logging.getLogger(__package__)
    level = logger.level
    logger.setLevel(level or logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


@dataclass(frozen=True)
class Caption:
    text: str
    log_probability: float
    concepts: tuple[Concept, ...]  # The surest first.
    edges: tuple[Edge, ...]
    alternatives: tuple[Alternative, ...] = ()  # With `top`: the best first, which is `text`.


class Captioner:
    """A trained model that captions images. Make one with `Captioner.load`."""

    def __init__(self, _captioner: ImageCaptioner) -> None:
        self._captioner = _captioner

    @property
    def stage(self) -> str:
        """The training stage whose weights were loaded: "xe" or "scst"."""
        return self._captioner.model.stage

    @classmethod
    @_quiet_unless_asked()
    def load(
        cls,
        model: PathLike = BUNDLED,
        *,
        stage: str | None = None,
        beam: int | None = None,
        samples: int | None = None,
        match_weight: float | None = None,
        detections: PathLike | None = None,
    ) -> "Captioner":
        """Loads a run folder, an exported folder or a Hub name; by default the bundled model."""
        changes = {
            "decode.beam_size": beam,
            "decode.samples": samples,
            "decode.match_weight": match_weight,
            "data.detections": detections,
        }
        return cls(ImageCaptioner(open_model(str(model), stage, changes)))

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

    @_quiet_unless_asked()
    def caption(
        self,
        pictures: AnyImage | Iterable[AnyImage],
        *,
        with_words: Iterable[str] = (),
        without_words: Iterable[str] = (),
        sentence: bool = False,
        top: int = 0,
    ) -> Caption | list[Caption]:
        """Captions one image, or each of many. One that cannot be read raises `UserError`."""
        one = isinstance(pictures, str | os.PathLike | Image.Image | np.ndarray)
        listed = [pictures] if one or not isinstance(pictures, Iterable) else pictures
        wanted, unwanted = (
            [w] if isinstance(w, str) else [*w] for w in (with_words, without_words)
        )
        captions, output = [], Output(sentence=sentence, top=top)
        for own in self._captioner(map(_image, listed), wanted, unwanted, output):
            if isinstance(own, UserError):
                raise own
            graph = own.concepts, own.edges
            captions.append(Caption(own.caption, own.log_probability, *graph, own.alternatives))
        return captions[0] if one else captions


def _image(given: object) -> ImageFile | Image.Image:
    if isinstance(given, str | os.PathLike):
        return ImageFile(Path(given).expanduser())
    if isinstance(given, np.ndarray):
        return from_array(given)
    if isinstance(given, Image.Image):
        return given
    raise UserError(f"Give each image as a path, a PIL image or a NumPy array, not {type(given)}.")


@_quiet_unless_asked()
def train(
    config: PathLike, workdir: PathLike, settings: Mapping[str, object] | None = None
) -> dict[str, dict[str, dict[str, float]]]:
    """Does what `scp-jax --config` does, and gives the scores by stage and split.

    `settings` are config keys with their values, such as `{"xe.epochs": 3}`.
    """
    from scp_jax.jobs.train import train_run

    folder, settings = location(str(workdir)), settings or {}
    command = ["scp-jax", f"--config={config}", f"--workdir={workdir}"]
    command += [f"--config.{key}={value}" for key, value in settings.items()]
    results = train_run(load_config(str(config), settings, begun_config(folder)), folder, command)
    return {stage: result.scores for stage, result in results.items()}
