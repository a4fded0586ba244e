"""A trained model, ready to caption pictures and to be scored."""

import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jax
import numpy as np
from PIL import Image

from scp_jax.config import IMPORTED, Config, flatten, resolve
from scp_jax.data.dataset import Dataset, Example
from scp_jax.data.detected_objects import DetectedObjects
from scp_jax.data.inputs import Inputs, stack_pictures
from scp_jax.data.objects import ObjectSource
from scp_jax.data.pictures import PictureFolder
from scp_jax.data.store import FeatureSpec, Regions
from scp_jax.inference.evaluation import Evaluation, evaluate
from scp_jax.inference.prediction import EnsemblePredictor, Prediction, Predictor
from scp_jax.inference.steering import SteeredPredictor, steering_for
from scp_jax.jobs.extract import absolute_annotations, load_dataset, prepare_features
from scp_jax.models.build import Params, build_model
from scp_jax.runtime.devices import Devices
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.prefetch import chunks
from scp_jax.storage.saved_model import SavedModel, open_model
from scp_jax.vision.extraction import load_pixels
from scp_jax.vision.extractors import Extractor


class TrainedModel:
    def __init__(self, saved: SavedModel, config: Config, attention: bool) -> None:
        self.name, self.config, self.features = saved.name, config, saved.run.features
        self._run_folder, self._language = saved.run_folder, saved.run.language
        self._model = build_model(config, self._language)
        self._params = saved.params()
        parts = self._model, self._language, config, Devices(), attention
        self._predictor, self._steered = Predictor(*parts), SteeredPredictor(*parts)

    @classmethod
    def load(
        cls,
        name: str,
        stage: str | None = None,
        changes: Mapping[str, object] | None = None,
        attention: bool = False,
    ) -> "TrainedModel":
        """`changes` are config keys that need no training. Those that are None are passed over."""
        saved = open_model(name, stage)
        given = {key: value for key, value in (changes or {}).items() if value is not None}
        # It may be in an ensemble with one that reads imported regions.
        if saved.run.config.extractor.name != IMPORTED:
            given.pop("data.regions", None)
        return cls(saved, resolve(flatten(saved.run.config) | given), attention)

    def caption(
        self,
        pictures: Sequence[Path | Image.Image],
        wanted: Sequence[str] = (),
        unwanted: Sequence[str] = (),
    ) -> Iterator[Prediction | UserError]:
        """A result for each picture, in order. One that cannot be read costs only itself."""
        extractor, steering = self._extractor, None
        if wanted or unwanted:
            steering = steering_for(wanted, unwanted, self._language, self.config.text.max_words)
        names = [str(p) if isinstance(p, Path) else f"Picture {n}" for n, p in enumerate(pictures)]
        examples = tuple(Example(name, name, "test", ()) for name in names)
        objects = self._objects(Dataset(examples, PictureFolder(Path())), own_data=False)
        batch_size = min(extractor.batch_size, max(len(pictures), 1))
        rows = self._predictor.devices.local_rows(batch_size)

        def search(good: Sequence[tuple[str, np.ndarray]]) -> list[Prediction]:
            features = extractor([pixels for _, pixels in good], batch_size)
            named = [(name, Regions(own)) for (name, _), own in zip(good, features, strict=True)]
            batch = stack_pictures(named, rows, self.features, objects)
            if steering is None:
                return self._predictor(self._prepared, batch, len(good))
            each = jax.tree.map(lambda own: own[None].repeat(rows, axis=0), steering)
            return self._steered(self._prepared, (batch, each), len(good))

        loaded = load_pixels(names, pictures, extractor.preprocessing, ahead=2 * batch_size)
        for batch in chunks(zip(names, loaded, strict=True), batch_size):
            good = [(name, item) for name, item in batch if not isinstance(item, UserError)]
            found = iter(search(good) if good else ())
            yield from (item if isinstance(item, UserError) else next(found) for _, item in batch)

    def own_data(self) -> Dataset:
        if self._run_folder is None:
            raise UserError(f"{self.name} has no data of its own. Add --annotations and --images.")
        return load_dataset(self.config.data, self._run_folder)

    def evaluate(
        self, split: str, other: Dataset | None = None, companions: Sequence["TrainedModel"] = ()
    ) -> Evaluation:
        """Captions a split, or "all", of the run's own data or of `other`.

        With `companions`, it searches as one ensemble with them.
        """
        for companion in companions:
            if companion._language.vocabulary != self._language.vocabulary:
                raise UserError(
                    f"{companion.name} and {self.name} have different vocabularies. An "
                    "ensemble's models need the same training captions and text.min_count."
                )
        dataset = other or self.own_data()
        # A test server wants a caption for every picture, with references or without.
        examples = dataset.examples + (other.uncaptioned if other else ())
        chosen = [example for example in examples if split in (example.split, "all")]
        if not chosen:
            present = ", ".join(sorted({example.split for example in examples}))
            raise UserError(
                f"The data has no {split} pictures. Give --split one of: {present}, all."
            )
        members, dataset, inputs = [self, *companions], dataset.with_examples(chosen), []
        # Other data's features go to a scratch folder, since their names may clash with the run's.
        with tempfile.TemporaryDirectory(prefix="scp-jax-") as scratch:
            for member in members:
                config = member.config
                own = member._run_folder and config.data.annotations == self.config.data.annotations
                if other or not own:
                    kind = [each.features for each in members].index(member.features)
                    config = resolve(flatten(config) | {"data.features": f"{scratch}/{kind}"})
                read, dataset = member._inputs(dataset, config, member._run_folder or Path(scratch))
                inputs.append(read)
            if not companions:
                return evaluate(self._predictor, self._params, inputs[0], dataset.examples)
            return evaluate(
                EnsemblePredictor([member._predictor for member in members]),
                [member._params for member in members],
                lambda names, rows: [read(names, rows) for read in inputs],
                dataset.examples,
            )

    def explain(self, chosen: Dataset) -> Evaluation:
        """Captions some of the run's own pictures, and says where their regions are."""
        assert self._run_folder is not None
        inputs, chosen = self._inputs(chosen, self.config, self._run_folder)
        done = evaluate(self._predictor, self._params, inputs, chosen.examples)
        stored = inputs.store.read_regions([example.name for example in done.examples])
        pairs = zip(done.predictions, stored, strict=True)
        placed = [dataclasses.replace(found, boxes=regions.boxes) for found, regions in pairs]
        return dataclasses.replace(done, predictions=placed)

    def was_trained_on(self, annotations: str) -> bool:
        return absolute_annotations(annotations) == self.config.data.annotations

    def _inputs(self, dataset: Dataset, config: Config, workdir: Path) -> tuple[Inputs, Dataset]:
        """What the model reads of `dataset`, and the part of it that can be read."""
        objects = self._objects(dataset, own_data=bool(self._run_folder))
        store, dataset = prepare_features(dataset, config, workdir)
        self._check_features(store.spec)
        return Inputs(store, objects), dataset

    def _objects(self, dataset: Dataset, own_data: bool) -> ObjectSource | None:
        if not self._model.reads_objects:
            return None
        if not (own_data or self.config.data.detections):
            raise UserError(f"{self.name} needs the pictures' objects. Add --detections FILE.")
        found = DetectedObjects.read(self.config, dataset, self._run_folder or Path())
        return found.source(self.config, self._language, self.features)

    @functools.cached_property
    def _prepared(self) -> Params:
        return dict(self._predictor.prepare(self._params))

    @functools.cached_property
    def _extractor(self) -> Extractor:
        if self.config.extractor.name == IMPORTED:
            raise UserError(
                f"{self.name} was trained on imported region features, so it cannot caption a "
                "raw picture. Extract the pictures' regions with the same detector, and use "
                "`evaluate` with --annotations, --regions and --output."
            )
        extractor = Extractor(self.config.extractor, self.config.precision)
        self._check_features(extractor.spec)
        return extractor

    def _check_features(self, made: FeatureSpec) -> None:
        if made != self.features:
            raise UserError(
                f"{self.name} was trained on other features than its extractor now makes: their "
                f"{self.features.differences(made)}. Use the weights that it was trained with."
            )
