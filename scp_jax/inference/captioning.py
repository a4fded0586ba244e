"""Captions raw images with a trained model."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
from jaxtyping import UInt8

from scp_jax.batches.inputs import stack_images
from scp_jax.config import IMPORTED
from scp_jax.datasets.dataset import Dataset, Example
from scp_jax.datasets.given_images import GivenImage, decoded
from scp_jax.datasets.image_files import ImageFolder
from scp_jax.features.store import Regions
from scp_jax.inference.prediction import Output, Prediction
from scp_jax.inference.predictor import Predictor
from scp_jax.inference.steering import steering_for
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.prefetching import THREADS, chunks, prefetch
from scp_jax.storage.saved_model import SavedModel
from scp_jax.vision.extractors import Extractor

_FEW_PER_CORE = 2  # A CPU works on so few at nine tenths of its best rate.


class ImageCaptioner:
    """Any number of images takes one of two compiled sizes: a full batch, or on a CPU one image."""

    def __init__(self, model: SavedModel, small_batches: bool = False) -> None:
        """`small_batches` suits images that come a few at a time."""
        config = model.spec.config
        if config.extractor.name == IMPORTED:
            raise UserError(
                f"{model.name} was trained on imported region features, so it cannot caption a "
                "raw image. Extract the images' regions with the same detector, and use "
                "`evaluate` with --annotations, --regions and --output."
            )
        self.model, self._extractor = model, Extractor(config.extractor, config.precision)
        model.check_features(self._extractor.spec)
        self._predictor = Predictor([model.spec], matcher=model.matcher())
        self._params, self._index = self._predictor.prepare([model.params()]), model.index()
        self._on_cpu, most = jax.default_backend() == "cpu", config.extractor.batch_size
        few = min(most, _FEW_PER_CORE * THREADS)
        self.batch_size = few if small_batches and self._on_cpu else most

    def __call__(
        self,
        images: Iterable[GivenImage],
        wanted: Sequence[str] = (),
        unwanted: Sequence[str] = (),
        output: Output = Output(),
    ) -> Iterator[Prediction | UserError]:
        """Yields a result for each image, as it is made. An unreadable one gives its error."""
        spec, steering = self.model.spec, None
        if wanted or unwanted:
            steering = steering_for(wanted, unwanted, spec.language, spec.config.text.max_words)
        objects = None
        if spec.model.reads_objects:  # Detections are matched with all the names at once.
            images = list(images)
            examples = tuple(Example(name, name, "test", ()) for name in map(str, images))
            objects = self.model.objects(Dataset(examples, ImageFolder(Path())), own_data=False)

        def search(good: Sequence[tuple[str, np.ndarray]], size: int) -> list[Prediction]:
            features = self._extractor([pixels for _, pixels in good], size)
            regions = [(name, Regions(own)) for (name, _), own in zip(good, features, strict=True)]
            rows = self._predictor.devices.local_rows(size)
            batch = stack_images(regions, rows, spec.features, objects, self._index)
            found = self._predictor(self._params, [batch], len(good), output, steering)
            if not spec.features.pooled_vector:
                return found
            return [replace(p, pooled=v.copy()) for p, v in zip(found, batch.pooled, strict=False)]

        loaded = prefetch(lambda own: (str(own), self._pixels(own)), images, 2 * self.batch_size)
        for batch in chunks(loaded, self.batch_size):
            good = [(name, item) for name, item in batch if not isinstance(item, UserError)]
            size = 1 if self._on_cpu and 2 * len(good) <= self.batch_size else self.batch_size
            found = itertools.chain.from_iterable(search(own, size) for own in chunks(good, size))
            yield from (item if isinstance(item, UserError) else next(found) for _, item in batch)

    def _pixels(self, image: GivenImage) -> UInt8[np.ndarray, "size size 3"] | UserError:
        try:
            return self._extractor.preprocessing.fit(decoded(image))
        except UserError as error:
            return error.with_traceback(None)
