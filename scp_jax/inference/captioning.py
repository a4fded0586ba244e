"""Captions raw pictures with a trained model."""

import functools
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
from jaxtyping import UInt8
from PIL import Image

from scp_jax.config import IMPORTED
from scp_jax.data.dataset import Dataset, Example
from scp_jax.data.images import upright
from scp_jax.data.inputs import stack_pictures
from scp_jax.data.pictures import PictureFile, PictureFolder
from scp_jax.data.store import Regions
from scp_jax.inference.prediction import Prediction
from scp_jax.inference.steering import SteeredPredictor, steering_for
from scp_jax.inference.trained import TrainedModel
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.prefetching import chunks, prefetch
from scp_jax.vision.extractors import Extractor


class PictureCaptioner:
    def __init__(self, model: TrainedModel) -> None:
        config, predictor = model.run.config, model.predictor
        if config.extractor.name == IMPORTED:
            raise UserError(
                f"{model.name} was trained on imported region features, so it cannot caption a "
                "raw picture. Extract the pictures' regions with the same detector, and use "
                "`evaluate` with --annotations, --regions and --output."
            )
        self.model, self._extractor = model, Extractor(config.extractor, config.precision)
        model.check_features(self._extractor.spec)
        self._params = predictor.prepare(model.params)
        self._steered = SteeredPredictor(
            model.run, predictor.devices, attention=predictor.attention
        )

    def __call__(
        self,
        pictures: Sequence[Path | Image.Image],
        wanted: Sequence[str] = (),
        unwanted: Sequence[str] = (),
    ) -> Iterator[Prediction | UserError]:
        """A result for each picture, in order. One that cannot be read gives its error."""
        run, predictor, steering = self.model.run, self.model.predictor, None
        if wanted or unwanted:
            steering = steering_for(wanted, unwanted, run.language, run.config.text.max_words)
        names = [str(p) if isinstance(p, Path) else f"Picture {n}" for n, p in enumerate(pictures)]
        examples = tuple(Example(name, name, "test", ()) for name in names)
        objects = self.model.objects(Dataset(examples, PictureFolder(Path())), own_data=False)
        batch_size = min(self._extractor.batch_size, max(len(pictures), 1))
        rows = predictor.devices.local_rows(batch_size)

        def search(good: Sequence[tuple[str, np.ndarray]]) -> list[Prediction]:
            features = self._extractor([pixels for _, pixels in good], batch_size)
            named = [(name, Regions(own)) for (name, _), own in zip(good, features, strict=True)]
            batch = stack_pictures(named, rows, run.features, objects, self.model.index)
            if steering is None:
                return predictor(self._params, batch, len(good))
            each = jax.tree.map(lambda own: own[None].repeat(rows, axis=0), steering)
            return self._steered(self._params, (batch, each), len(good))

        load = functools.partial(self._pixels, threading.Lock())
        loaded = prefetch(load, zip(names, pictures, strict=True), ahead=2 * batch_size)
        for batch in chunks(zip(names, loaded, strict=True), batch_size):
            good = [(name, item) for name, item in batch if not isinstance(item, UserError)]
            predictions = iter(search(good) if good else ())
            yield from (
                item if isinstance(item, UserError) else next(predictions) for _, item in batch
            )

    def _pixels(
        self, reading: threading.Lock, named: tuple[str, Path | Image.Image]
    ) -> UInt8[np.ndarray, "size size 3"] | UserError:
        (name, picture), preprocessing = named, self._extractor.preprocessing
        try:
            if isinstance(picture, Path):
                return preprocessing.pixels(PictureFile(picture).read(), name)
            with reading:  # One image may be listed twice, and reads its file when first used.
                image = upright(picture, name)
            return preprocessing.fit(image)
        except UserError as error:
            return error.with_traceback(None)
