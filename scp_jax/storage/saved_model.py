"""Finds the model that a user names: a run folder, an exported one, ours, or one on the Hub."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from pathlib import Path

from scp_jax.batches.objects import DetectedObjects, ObjectSource
from scp_jax.concepts.index import CaptionIndex
from scp_jax.concepts.matcher import Matcher
from scp_jax.config import BUNDLED, IMPORTED, changed
from scp_jax.datasets.dataset import Dataset
from scp_jax.datasets.sources import load_dataset
from scp_jax.features.spec import FeatureSpec
from scp_jax.models.build import Params
from scp_jax.runtime import hub
from scp_jax.runtime.errors import UserError, first_line
from scp_jax.runtime.gcs import location
from scp_jax.storage import exported, migrations
from scp_jax.storage.description import ModelSpec
from scp_jax.storage.index_file import read_index
from scp_jax.storage.matcher_file import read_matcher
from scp_jax.storage.run_folder import RunFolder, check_stage
from scp_jax.storage.training_data import FILE, TrainingData

log = logging.getLogger(__name__)

_BUNDLED_FOLDER = Path(__file__).parents[1] / "bundled"
_CHOICES = f"Give a run folder, an exported model's folder or Hub name, or {BUNDLED!r}."


@dataclasses.dataclass(frozen=True)
class SavedModel:
    """A trained model on disk. Its large parts are read when they are asked for."""

    name: str
    folder: Path
    is_exported: bool
    stage: str
    spec: ModelSpec
    _read: Callable[[Params], Params]  # The weights, from their shapes.
    training_data: Callable[[], TrainingData]

    @property
    def run_folder(self) -> Path | None:
        """None for an exported model, which has no data of its own."""
        return None if self.is_exported else self.folder

    def params(self) -> Params:
        return self._read(self.spec.shapes)

    def index(self) -> CaptionIndex | None:
        return read_index(self.folder, self.spec)

    def matcher(self) -> Matcher | None:
        return read_matcher(self.folder, self.spec, self.stage)

    def own_data(self) -> Dataset:
        if self.run_folder is None:
            raise UserError(f"{self.name} has no data of its own. Add --annotations and --images.")
        return load_dataset(self.spec.config.data, self.run_folder)

    def objects(self, dataset: Dataset, own_data: bool) -> ObjectSource | None:
        """The detected objects of `dataset`, if the model reads any."""
        if not self.spec.model.reads_objects:
            return None
        if not (own_data or self.spec.config.data.detections):
            raise UserError(f"{self.name} needs the images' objects. Add --detections FILE.")
        detected = DetectedObjects.read(self.spec.config, dataset, self.run_folder or Path())
        return detected.source(self.spec.config, self.spec.language, self.spec.features)

    def check_features(self, made: FeatureSpec) -> None:
        if made != self.spec.features:
            raise UserError(
                f"{self.name} was trained on other features than its extractor now makes: their "
                f"{self.spec.features.differences(made)}. Use the weights that it was trained with."
            )


def open_model(
    name: str, stage: str | None = None, changes: Mapping[str, object] | None = None
) -> SavedModel:
    """Opens a model. From a run folder it takes the best checkpoint of `stage`, or of the run.

    `changes` sets config keys that need no training. Values of None are ignored.
    """
    check_stage(stage)
    saved = _open(name, _find(name), stage)
    saved.spec.check_installed(name)
    given = {key: value for key, value in (changes or {}).items() if value is not None}
    if saved.spec.config.extractor.name != IMPORTED:  # Another member of an ensemble may need them.
        given.pop("data.regions", None)
    spec = dataclasses.replace(saved.spec, config=changed(saved.spec.config, given))
    return dataclasses.replace(saved, spec=spec)


def _open(name: str, folder: Path, stage: str | None) -> SavedModel:
    if (folder / "run.json").exists():
        run_folder = RunFolder(folder)
        spec, chosen = run_folder.read(), stage or run_folder.best_stage()
        if stage is None and run_folder.checkpoints(chosen).best():
            log.info("Of %s, using %s.", name, run_folder.why_best())
        read = run_folder.checkpoints(chosen).best_params
        return SavedModel(
            name, folder, False, chosen, spec, read, lambda: training_data(run_folder)
        )
    if not (folder / exported.HEADER).exists():
        raise UserError(f"{name} is not a model: its run.json is missing. {_CHOICES}")
    model = exported.ExportedModel(folder)
    if stage not in (None, model.stage):
        raise UserError(f"{name} holds only the weights after {model.stage}. Leave the stage out.")
    return SavedModel(
        name, folder, True, model.stage, model.spec, model.params, model.training_data
    )


def training_data(folder: RunFolder, dataset: Dataset | None = None) -> TrainingData:
    """Returns the run's record of its data."""
    if (folder.path / FILE).exists() and (
        data := TrainingData.read(folder.path)
    ).common is not None:
        return data
    return migrations.training_data(
        folder.path, folder.read().config, dataset, lambda name: open_model(name).training_data()
    )


def _find(name: str) -> Path:
    if name == BUNDLED:
        return _BUNDLED_FOLDER
    if not hub.is_name(name):
        return location(name)
    try:
        return hub.download_files(name, exported.FILES)
    except Exception as error:  # The Hub client passes on whatever its HTTP library raises.
        raise UserError(
            f"{name} is not a folder here, and could not be downloaded from the Hugging Face Hub "
            f"({first_line(error)}). {_CHOICES}"
        ) from None
