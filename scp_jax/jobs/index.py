"""Builds the index of training captions from which a model retrieves its concepts."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from scp_jax.config import Config
from scp_jax.data.caption_index import CONCEPTS_PER_CAPTION, SKETCH, Indexed, unit
from scp_jax.data.dataset import Dataset, Example
from scp_jax.data.marks import captions_mark
from scp_jax.data.store import FeatureStore
from scp_jax.jobs.embed import embed_texts, read_embeddings
from scp_jax.runtime import hosts
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.prefetching import chunks, prefetch
from scp_jax.runtime.shards import Shard
from scp_jax.storage.description import Run
from scp_jax.text.concepts import concepts_at
from scp_jax.text.corpus import Corpus
from scp_jax.text.settings import read_corpus
from scp_jax.vision.siglip import RELEASES, TextTower

# It bounds the embedding, each search and the exported model, which it makes 170 MB larger.
MAX_CAPTIONS = 100_000


def check_retrieval(config: Config) -> None:
    extractor = config.extractor
    if config.model.neighbours and not (extractor.name in RELEASES and extractor.pooled_vector):
        raise UserError(
            "model.neighbours retrieves captions with the extractor's text tower and pooled "
            f"vector. Set extractor.name to {' or '.join(RELEASES)} and extractor.pooled_vector "
            "to true, or model.neighbours to 0."
        )


def indexed_pictures(dataset: Dataset) -> list[Example]:
    """The training pictures whose captions fit in the index. Hashes choose, so any order serves."""
    examples = sorted(dataset.split("train"), key=lambda e: (captions_mark(e), e.name))
    fit = np.cumsum([len(example.captions) for example in examples]) <= MAX_CAPTIONS
    return examples[: max(fit.sum(), 1)]


def embed_captions(
    examples: Sequence[Example], config: Config, store: FeatureStore, shard: Shard
) -> Path:
    """Embeds the captions of `shard` beside the pictures' features, and returns their folder."""
    texts, folder = (text for e in examples for text in e.captions), store.folder / "text"
    hosts.together(
        lambda: embed_texts(texts, TextTower(config.extractor, config.precision), folder, shard)
    )
    return folder


def build_index(
    dataset: Dataset, run: Run, store: FeatureStore, earlier: Indexed | None = None
) -> Indexed:
    """Indexes the training split. The other captions of an `earlier` index stay, while they fit."""
    examples = indexed_pictures(dataset)
    folder = embed_captions(examples, run.config, store, hosts.shard())
    embedded = hosts.together(lambda: FeatureStore(folder))

    def rows(chosen: list[Example]) -> Indexed:
        counts = [len(example.captions) for example in chosen]
        texts = (text for example in chosen for text in example.captions)
        pooled = np.array(
            [own.features[-1] for own in store.read_regions([e.name for e in chosen])]
        )
        corpus = read_corpus({e.name: e.captions for e in chosen}, run.config.text)
        return Indexed(
            unit(read_embeddings(texts, embedded)).astype(np.float16),
            _concepts(corpus, run.language.concepts),
            unit(pooled[:, :SKETCH]).astype(np.float16).repeat(counts, axis=0),
            np.array([int(captions_mark(e), 16) for e in chosen], np.uint64).repeat(counts),
        )

    parts = hosts.together(lambda: list(prefetch(rows, chunks(examples, 64))))
    if earlier:
        others = ~np.isin(earlier.marks, np.concatenate([part.marks for part in parts]))
        parts.append(Indexed(*(column[others] for column in earlier)))
    return Indexed(*(np.concatenate(column)[:MAX_CAPTIONS] for column in zip(*parts, strict=True)))


def _concepts(corpus: Corpus, concepts: Sequence[str]) -> Int[np.ndarray, "captions most"]:
    """Each caption's concepts. Sorting drops their order, and of too many keeps the commonest."""
    each = np.split(concepts_at(corpus, concepts), corpus.caption_starts[1:-1])
    table = np.full((len(each), CONCEPTS_PER_CAPTION), -1, np.int32)
    for row, found in zip(table, each, strict=True):
        own = np.unique(found[found >= 0])[:CONCEPTS_PER_CAPTION]
        row[: len(own)] = own
    return table
