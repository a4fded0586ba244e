"""A config's detected objects, for a model that reads them."""

import dataclasses
import logging
from pathlib import Path

from scp_jax.config import IMPORTED, Config
from scp_jax.data.dataset import Dataset
from scp_jax.data.detections import Detections, read_detections, read_label_names
from scp_jax.data.objects import ObjectSource
from scp_jax.data.scenes import DETECTIONS_FILE
from scp_jax.data.store import FeatureSpec
from scp_jax.jobs.extract import scenes_folder
from scp_jax.runtime.errors import UserError
from scp_jax.text.language import Language
from scp_jax.text.objects import build_object_classes

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class DetectedObjects:
    """The detections file's objects, or else the names of the imported regions' labels."""

    detections: dict[str, Detections] | None = None
    label_names: tuple[str, ...] = ()

    @classmethod
    def read(cls, config: Config, dataset: Dataset, workdir: Path) -> "DetectedObjects":
        data = config.data
        if data.detections or not (data.annotations or data.label_names):
            path = Path(data.detections or scenes_folder(data, workdir) / DETECTIONS_FILE)
            return cls(read_detections(path, dataset, data.min_detection_score))
        if data.label_names and config.extractor.name == IMPORTED:
            return cls(label_names=tuple(read_label_names(Path(data.label_names))))
        raise UserError(
            f"model.name={config.model.name} needs detected objects. Give a COCO-style file as "
            "--config.data.detections=FILE, or import regions that have labels (data.regions) "
            "and give the labels' names as --config.data.label_names=FILE."
        )

    def added_to(self, language: Language, dataset: Dataset) -> Language:
        """`language` with the classes that the training pictures can show."""
        found = self.detections or {}
        seen = (x for e in dataset.split("train") if e.name in found for x in found[e.name].labels)
        classes = build_object_classes({*self.label_names, *seen}, language.vocabulary)
        if not any(kind.names for kind in classes):
            log.warning(
                "No detected class has a name in the vocabulary: nothing can be pointed at."
            )
        return dataclasses.replace(language, objects=classes)

    def source(self, config: Config, language: Language, spec: FeatureSpec) -> ObjectSource:
        classes = [kind.label for kind in language.objects]
        return ObjectSource(classes, config.model.objects, spec, self.detections, self.label_names)
