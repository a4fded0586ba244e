"""All that is done to open what earlier releases stored. See docs/formats.md."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from scp_jax.concepts.weights import START
from scp_jax.config import BUNDLED, CAPTION_STAGES, Config
from scp_jax.datasets.dataset import Dataset
from scp_jax.datasets.keys import bare_key
from scp_jax.datasets.sources import load_dataset, store_folder
from scp_jax.features.hashes import all_hashes, content_hash
from scp_jax.features.store import MANIFEST, FeatureStore
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError
from scp_jax.storage.results import Results
from scp_jax.storage.training_data import FILE, UNKNOWN, TrainingData
from scp_jax.text.common import common_ngrams
from scp_jax.text.corpus import Corpus
from scp_jax.text.language import Language
from scp_jax.text.settings import read_corpus
from scp_jax.text.vocabulary import MAX_SIZE

# What the bundled model of version 1 had trained on: Flickr8k's training images.
_BUNDLED_1_HASHES = Path(__file__).with_name("bundled_1_trained_on.json")
_WORD_NATS_2 = 14.0  # What a word's cosine was worth to a search, times the stored strength.
_REINSTALL = "Install scp-jax again."


def upgrade_settings(settings: dict[str, Any], header: Mapping[str, Any]) -> None:
    """Adds the keys whose default is not what the model was trained with."""
    if header["format_version"] == 1:
        settings["text"] |= {"stops": "drop", "divide": "none"}
        settings["extractor"]["assume_openai"] = settings["extractor"]["name"] == "clip_vit"
    if header["format_version"] <= 2:
        settings["decode"]["allow_repeats"] = True


def counted(language: Language, corpus: Corpus) -> Language:
    """Before version 3, a model kept neither its words' frequencies nor its captions' repeats."""
    return language if language.repeats else language.counted(corpus)


def with_edges(
    arrays: dict[str, np.ndarray], language: Language, weights: str
) -> dict[str, np.ndarray]:
    """Before version 3, a probe knew pairs of neighbours, and its weights were not fitted.

    The pairs of two concepts become edges, with the probe's own chances.
    """
    if "strength" not in arrays:
        return arrays
    first, second = np.divmod(arrays["ngrams"], MAX_SIZE)
    is_edge = np.isin([first, second], language.concept_word_ids()).all(axis=0) & (first != second)
    kept = (first == 0) | is_edge
    nats = _WORD_NATS_2 * float(arrays["strength"])
    return arrays | {
        **{name: arrays[name][kept] for name in ("ngrams", "kernel", "bias")},
        "priors": np.zeros(is_edge.sum(), np.float16),
        "trust": np.array([1, 0], np.float16),
        "from_text": np.array(False),
        weights: np.array(START._replace(word_cosines=nats), np.float32),
    }


def exported_data(hashes: Callable[[], frozenset[str]], version: int) -> TrainingData:
    """Version 1 has no hashes. Those of version 2 may be of names and captions, and stay behind."""
    unknown = frozenset([UNKNOWN])
    return TrainingData(trained_on=unknown if version == 1 else hashes(), exportable=unknown)


def training_data(
    folder: Path, config: Config, dataset: Dataset | None, data_of: Callable[[str], TrainingData]
) -> TrainingData:
    """Works out what a run's data.json lacks, or all of it. `data_of` asks another model."""
    header, recorded = files.read_json(folder / "run.json", ""), (folder / FILE).exists()
    data = TrainingData.read(folder) if recorded else _from_store(folder, config, dataset)
    of_bytes = (UNKNOWN if config.data.text_only else own for _, own in data.images.values())
    data = replace(data, exportable=data.exportable.union(of_bytes), common=None)
    has_inherited = len(data.trained_on) > 2 * len(data.images)  # An image has two hashes.
    for source in filter(None, (config.model.start_from, config.detector.copy_from)):
        if source == BUNDLED and header.get("edition", header["format_version"]) == 1:
            hashes = frozenset(files.read_json(_BUNDLED_1_HASHES, _REINSTALL))
            other = TrainingData(trained_on=hashes, exportable=hashes)
        else:
            try:
                other = data_of(source)
            except UserError:  # It is gone.
                other = exported_data(frozenset, 2 if has_inherited else 1)
        data = data.inheriting(other)
    if data.images and not recorded:  # Later extraction would blur the evidence.
        with contextlib.suppress(UserError, OSError):
            data.write(folder)
    return data


def with_common(
    data: TrainingData, folder: Path, config: Config, language: Language
) -> TrainingData:
    """Before version 3, a run did not record which words and pairs are common."""
    if data.common is not None:
        return data
    try:
        examples = load_dataset(config.data, folder).split("train")
    except UserError as error:
        raise UserError(
            f"{folder} is from an earlier release, so its annotations must show which words are "
            f"too rare to export. Put them back, or if they are public add --public-data. {error}"
        ) from None
    corpus = read_corpus({e.name: e.captions for e in examples}, config.text)
    return replace(data, common=common_ngrams(corpus, language.concepts, config.text.pmi_distance))


def _from_store(folder: Path, config: Config, dataset: Dataset | None) -> TrainingData:
    """Rebuilds the record of a version 1 run, which trained on what it extracted and did not score.

    `dataset` stands in for the run's annotations if those have moved.
    """
    with contextlib.suppress(UserError):
        dataset = load_dataset(config.data, folder)
    store = store_folder(config, folder)
    entries = FeatureStore(store).entries if (store / MANIFEST).exists() else {}
    scored: set[int | str] = set()
    for stage in CAPTION_STAGES:
        for split in Results(folder).scores(stage):
            with contextlib.suppress(UserError):
                scored.update(Results(folder).captions(stage, split))

    examples = {example.name: example for example in (dataset.examples if dataset else ())}
    trained = [
        example
        for name, example in examples.items()
        if name in entries
        and (example.image_id not in scored if scored else example.split == "train")
    ]
    data = TrainingData().adding(trained, entries)
    # Without the store, the training split is all that there is to go by.
    if dataset and not entries:
        data = data.inheriting(exported_data(lambda: all_hashes(dataset.split("train"), {}), 2))
    if scored and not config.data.features:  # No other run has put images into its own store.
        keys = set(map(bare_key, scored))
        gone = (name for name in entries if name not in examples and bare_key(name) not in keys)
        hashes = frozenset(content_hash(entries[name]) for name in gone)
        data = data.inheriting(TrainingData(trained_on=hashes, exportable=hashes))
    return data
