"""Builds the index of training captions from which a model retrieves, and fits its matcher."""

import logging
from collections import Counter
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from scp_jax.batches.inputs import Inputs
from scp_jax.concepts.groups import in_groups
from scp_jax.concepts.index import CONCEPTS_PER_CAPTION, SKETCH, CaptionIndex, Indexed
from scp_jax.concepts.matcher import Matcher
from scp_jax.concepts.probe import Captioned
from scp_jax.config import BUNDLED, PREDICTED, Config, changed, needs_matcher
from scp_jax.datasets.dataset import Dataset
from scp_jax.features.hashes import captions_hash, index_hash
from scp_jax.features.spec import pooled_vector
from scp_jax.features.store import FeatureStore
from scp_jax.features.vectors import unit
from scp_jax.jobs.embed import embedded_store, read_embeddings
from scp_jax.jobs.matcher import fit_matcher, read_vectors
from scp_jax.runtime import hosts
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.prefetching import chunks, prefetch
from scp_jax.storage.description import ModelSpec
from scp_jax.storage.index_file import as_index
from scp_jax.storage.privacy import private_rows
from scp_jax.storage.saved_model import open_model
from scp_jax.text.concepts import concepts_at
from scp_jax.text.corpus import Corpus
from scp_jax.vision.siglip import RELEASES, text_side

log = logging.getLogger(__name__)


def needs_index(config: Config) -> bool:
    return bool(config.model.neighbours) or needs_matcher(config)


def matching_if_possible(config: Config) -> Config:
    """Turns matching and predicted edges off without a text tower."""
    if _shares_space_with_text(config) or not needs_matcher(config):
        return config
    graph = "pmi" if config.model.graph == PREDICTED else config.model.graph
    log.info(
        "The matcher needs SigLIP's pooled vectors, so decode.match_weight is 0 and model.graph "
        "is %s.",
        graph,
    )
    return changed(config, {"decode.match_weight": 0, "model.graph": graph})


def _shares_space_with_text(config: Config) -> bool:
    return text_side(config.extractor).name in RELEASES and config.extractor.pooled_vector


def check_retrieval(config: Config) -> None:
    if config.model.neighbours and not _shares_space_with_text(config):
        raise UserError(
            "model.neighbours retrieves captions with the extractor's text tower and pooled "
            f"vector. Set extractor.name to {' or '.join(RELEASES)} and extractor.pooled_vector "
            "to true, or model.neighbours to 0."
        )
    if config.data.text_only and (config.extractor.grid or not config.model.neighbours):
        start = config.model.start_from
        raise UserError(
            "Training from text alone needs a model that retrieves captions and reads no regions. "
            + (
                f"{start} is not one: start from a model that --config text_only has trained."
                if start
                else "Use --config text_only, with extractor.grid=0 and model.neighbours above 0."
            )
        )


def indexed_captions(dataset: Dataset, config: Config) -> dict[str, Sequence[str]]:
    """The training captions that fit in the index, by image.

    If not all do, each image gives its first few. Hashes choose, so any order of images serves.
    """
    examples = sorted(dataset.split("train"), key=lambda e: (captions_hash(e), e.name))
    ranked = sorted((n, row) for row, e in enumerate(examples) for n in range(len(e.captions)))
    counts = Counter(row for _, row in ranked[: config.model.indexed_captions])
    return {examples[row].name: examples[row].captions[:count] for row, count in counts.items()}


def is_outdated(index: CaptionIndex, dataset: Dataset, store: FeatureStore) -> bool:
    """Whether texts were embedded anew since they were indexed. They would retrieve themselves."""
    sketches = dict(zip(index.captions.marks.tolist(), index.captions.sketches, strict=True))
    texts = [e for e in dataset.split("train") if e.text and index_hash(e) in sketches]
    return any(
        unit(pooled_vector(own.features)[:SKETCH]) @ unit(sketches[index_hash(text)]) < 0.999
        for chunk in chunks(texts, 256)
        for text, own in zip(chunk, store.read_regions([e.name for e in chunk]), strict=True)
    )


def build_index(
    dataset: Dataset,
    corpus: Corpus,
    spec: ModelSpec,
    store: FeatureStore,
    earlier: CaptionIndex | None = None,
) -> tuple[CaptionIndex, Matcher | None]:
    """Indexes the training split. The other captions of an `earlier` index stay, while they fit."""
    captions, most = indexed_captions(dataset, spec.config), spec.config.model.indexed_captions
    hashes = {e.name: index_hash(e) for e in dataset.split("train")}
    embedded = embedded_store(captions, spec.config, store)

    def read(names: list[str]) -> tuple[np.ndarray, np.ndarray]:
        texts = read_embeddings((text for name in names for text in captions[name]), embedded)
        pooled = np.array([pooled_vector(own.features) for own in store.read_regions(names)])
        texts = np.pad(texts, [(0, 0), (0, pooled.shape[1] - texts.shape[1])])  # As those are.
        return unit(texts).astype(np.float16), pooled

    chunked = hosts.together(lambda: list(prefetch(read, chunks(captions, 64))))
    texts, pooled = map(np.concatenate, zip(*chunked, strict=True))
    del chunked
    rows = {example.name: row for row, example in enumerate(dataset.split("train"))}
    corpus = corpus.of_images([rows[name] for name in captions], [*map(len, captions.values())])
    counts = np.diff(corpus.image_starts)
    index = Indexed(
        texts,
        _concepts(corpus, spec.language.concepts),
        unit(pooled[:, :SKETCH]).astype(np.float16).repeat(counts, axis=0),
        np.array([hashes[name] for name in captions], np.uint64).repeat(counts),
    )
    if earlier:
        others = ~np.isin(earlier.captions.marks, index.marks)
        columns = zip(index, earlier.expanded(), strict=True)
        index = Indexed(*(np.concatenate([new, old[others]])[:most] for new, old in columns))
    own = index
    if spec.config.model.private:
        public = open_model(BUNDLED).index() if earlier else None
        own = in_groups(index, private_rows(index, public))
    inputs = Inputs(
        store, index=(built := as_index(own, spec)), text_noise=spec.config.data.text_noise
    )
    if not needs_matcher(spec.config):
        return built, None
    seen = read_vectors(inputs, [*captions], True) if spec.config.data.text_only else unit(pooled)
    return built, fit_matcher(index, Captioned(seen, corpus), dataset.split("val"), spec, inputs)


def _concepts(corpus: Corpus, concepts: Sequence[str]) -> Int[np.ndarray, "captions most"]:
    """Each caption's concepts. Sorting drops their order, and of too many keeps the commonest."""
    each = np.split(concepts_at(corpus, concepts), corpus.caption_starts[1:-1])
    table = np.full((len(each), CONCEPTS_PER_CAPTION), -1, np.int32)
    for row, found in zip(table, each, strict=True):
        own = np.unique(found[found >= 0])[:CONCEPTS_PER_CAPTION]
        row[: len(own)] = own
    return table
