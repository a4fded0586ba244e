"""The quick part of a training job, so that a mistake shows before the long work starts."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scp_jax.config import CAPTION_STAGES, IMPORTED, STAGE_TITLES, Config, flatten
from scp_jax.data.dataset import Dataset
from scp_jax.data.objects import DetectedObjects, ObjectSource
from scp_jax.data.sources import load_dataset
from scp_jax.jobs import fine_tune
from scp_jax.jobs.extract import feature_spec
from scp_jax.metrics.scores import VALIDATION_METRICS
from scp_jax.models.build import build_model
from scp_jax.runtime.errors import UserError, choose
from scp_jax.runtime.gcs import location
from scp_jax.runtime.registry import Registry
from scp_jax.storage.description import MODEL_PARTS, Run
from scp_jax.storage.run_folder import RunFolder
from scp_jax.text.corpus import Corpus
from scp_jax.text.language import build_language
from scp_jax.training.optimizer import OPTIMIZERS
from scp_jax.training.reward import REWARDS

NO_EPOCHS = "xe.epochs and scst.epochs are both 0. To only extract, use `extract`."


@dataclass(frozen=True)
class Setup:
    run: Run
    folder: RunFolder
    dataset: Dataset
    corpus: Corpus
    objects: ObjectSource | None


def set_up(config: Config, workdir: Path) -> Setup:
    """Reads the annotations, counts their words, and checks both against the run folder."""
    config, start = fine_tune.find_start(config, workdir)
    check_names(config)
    folder, detected = RunFolder(workdir), None
    if not (any(getattr(config, name).epochs for name in CAPTION_STAGES) or folder.begun_stages()):
        raise UserError(NO_EPOCHS)
    dataset = load_dataset(config.data, workdir)
    # Words are counted before any picture is skipped, so that mending one changes no id.
    corpus, spec = training_corpus(dataset, config), feature_spec(config, workdir)
    language = build_language(corpus, config.text, start.language if start else None)
    if build_model(config, language).reads_objects:
        detected = DetectedObjects.read(config, dataset, workdir)
        language = language if start else detected.added_to(language, dataset)
    if start and start.features != spec:
        raise UserError(
            f"{config.model.start_from} was trained on other features: their "
            f"{start.features.differences(spec)}. Use the ones that it had."
        )
    folder.check_can_continue(Run(config, language, spec))
    if folder.begun_stages():
        # A corrected caption may reorder the words, and the weights need their old ids.
        language = folder.read().language
    run = Run(config, language, spec)
    if not set(CAPTION_STAGES) & set(folder.begun_stages()):
        _check_copied_detector(run)
    objects = detected.source(config, language, spec) if detected else None
    return Setup(run, folder, dataset, corpus, objects)


def check_names(config: Config) -> None:
    """Refuses a name that is neither ours nor registered."""
    settings = flatten(config)
    registries: dict[str, Registry[Any]] = {
        **MODEL_PARTS,
        "validation_metric": VALIDATION_METRICS,
        "scst.reward": REWARDS,
        **{f"{stage}.optimizer": OPTIMIZERS for stage in STAGE_TITLES},
    }
    for key, registry in registries.items():
        if (key, settings[key]) != ("extractor.name", IMPORTED):
            choose(registry, settings[key], key)


def training_corpus(dataset: Dataset, config: Config) -> Corpus:
    if not (examples := dataset.split("train")):
        raise UserError(
            f"{config.data.annotations} has no captioned picture to train on. "
            "`scp-jax inspect` shows its splits."
        )
    return Corpus.from_captions(example.captions for example in examples)


def _check_copied_detector(run: Run) -> None:
    if (source := run.config.detector.copy_from) and run.model.detector:
        other = (folder := RunFolder(location(source))).read()
        same = (other.language.concepts, other.features) == (run.language.concepts, run.features)
        if not (same and folder.checkpoints("detector").best()):
            raise UserError(
                f"{source} has no detector that was trained on these concepts and features. Give "
                "detector.copy_from a run on the same data, or leave it empty to train one."
            )
