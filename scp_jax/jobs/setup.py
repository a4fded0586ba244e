"""The long part of a training job's preparation: it fills the feature store and the run folder."""

import logging
from dataclasses import dataclass, replace

from scp_jax.batches.inputs import Inputs
from scp_jax.concepts.index import CaptionIndex
from scp_jax.config import CAPTION_STAGES, STAGE_TITLES, DataConfig, ExtractorConfig, needs_matcher
from scp_jax.datasets.dataset import Dataset
from scp_jax.features.store import FeatureStore
from scp_jax.jobs import held_out
from scp_jax.jobs.checks import Checked, training_captions
from scp_jax.jobs.extract import prepare_features
from scp_jax.jobs.index import build_index, is_outdated, needs_index
from scp_jax.metrics.counts import UNKNOWN_DATA_NOTE
from scp_jax.runtime import hosts
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.files import digest
from scp_jax.storage import matcher_file
from scp_jax.storage.description import ModelSpec
from scp_jax.storage.index_file import write_index
from scp_jax.storage.run_folder import RunFolder
from scp_jax.storage.training_data import UNKNOWN, TrainingData
from scp_jax.text.common import common_ngrams
from scp_jax.text.corpus import Corpus

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Setup:
    """What the stages train on and are scored on: only the usable images."""

    spec: ModelSpec
    folder: RunFolder
    dataset: Dataset
    corpus: Corpus  # Of its training split.
    inputs: Inputs
    data: TrainingData


def set_up(checked: Checked) -> Setup:
    spec, folder, before = checked.spec, checked.folder, checked.data
    # Hosts may keep their files in different places.
    settings = replace(spec.config, data=DataConfig(), extractor=ExtractorConfig())
    hosts.check_alike(
        lambda: digest([settings, spec.features.revision, checked.dataset.examples]),
        "The hosts have different settings or annotations. Give them all the same.",
    )
    store, dataset = prepare_features(checked.dataset, spec.config, folder.path)
    refuses = not (before.images or spec.config.data.skip_unusable)
    dataset = held_out.without_trained_on(dataset, before.trained_on, store.entries, refuses)
    dataset = held_out.without_copies(dataset, store.entries)
    rows = {example.name: row for row, example in enumerate(checked.dataset.split("train"))}
    corpus = checked.corpus.of_images(
        [rows[name] for name in training_captions(dataset, spec.config)]
    )
    if len(dataset.split("val")) < 2:
        log.warning("With fewer than two validation images, each stage keeps its last epoch.")
    if UNKNOWN in before.trained_on:
        log.warning(UNKNOWN_DATA_NOTE)
    for name in STAGE_TITLES:
        hosts.on_first(folder.checkpoints(name).set_aside_damaged)
    data = hosts.together(lambda: _record(checked, dataset, corpus, store.entries))
    index = _update_index(checked, dataset, corpus, store, data.images != before.images)
    hosts.on_first(lambda: data.write(folder.path))
    hosts.on_first(lambda: folder.write(spec))
    hosts.check_alike(
        lambda: [(folder.path / "run.json").exists(), folder.begun_stages()],
        f"The hosts do not share {folder.path}. Put it on gs:// or on a shared disk.",
    )
    inputs = Inputs(store, checked.objects, index, spec.config.data.text_noise)
    return Setup(spec, folder, dataset, corpus, inputs, data)


def _update_index(
    checked: Checked, dataset: Dataset, corpus: Corpus, store: FeatureStore, has_new_images: bool
) -> CaptionIndex | None:
    """Stores the index and the matcher that the run uses, and returns the index."""
    config, folder = checked.spec.config, checked.folder.path
    lacks_matcher = needs_matcher(config) and not (folder / matcher_file.FILE).exists()
    outdated = checked.index and is_outdated(checked.index, dataset, store)
    if not (needs_index(config) and (has_new_images or lacks_matcher or outdated)):
        return checked.index
    index, matcher = build_index(dataset, corpus, checked.spec, store, checked.index)
    if matcher:
        hosts.on_first(lambda: matcher_file.write_matcher(folder, matcher))
    if not config.model.neighbours:
        return None
    hosts.on_first(lambda: write_index(folder, index))
    return index


def _record(
    checked: Checked, dataset: Dataset, corpus: Corpus, entries: held_out.Entries
) -> TrainingData:
    """Returns the run's record of its data with `dataset` added, or refuses the change."""
    before, folder = checked.data, checked.folder
    after = before.adding(dataset.split("train"), entries)
    left = {name: folder.epochs_left(name, checked.spec.config) for name in CAPTION_STAGES}
    held_out.check_new_images(folder, before, after, max(left.values()) >= 1)
    now = held_out.validation_digest(dataset, entries)
    validation = {name: before.validation.get(name, now) for name in CAPTION_STAGES}
    for name in CAPTION_STAGES:
        if not folder.checkpoints(name).best():
            validation[name] = now
        elif left[name] > 0 and validation[name] != now:
            raise UserError(
                f"The validation split of {folder.path} has changed during {STAGE_TITLES[name]}, "
                "so its epochs can no longer be compared. Go back to the split as it was, or "
                f"train in a new --workdir with --config.model.start_from={folder.path}."
            )
    spec = checked.spec
    common = common_ngrams(corpus, spec.language.concepts, spec.config.text.pmi_distance)
    return replace(after, validation=validation, common=common.union(after.common or ()))
