"""Trains short runs that are given their concepts, to find what limits the concept branch.

python -m benchmarks.concept_sources flickr8k runs/concept_sources

The concepts are either true, from the picture's own references, or retrieved from the training
captions. They name the paper's nodes, or become nodes that hold their words' embeddings.
"""

import argparse
import csv
import logging
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from scp_jax.commands.compare import tables
from scp_jax.config import Config, changed
from scp_jax.config_files import load_config
from scp_jax.data.annotations.read import read_annotations
from scp_jax.data.batch import Pictures
from scp_jax.data.dataset import Dataset
from scp_jax.extend import Language, Memory, register_model
from scp_jax.jobs.compare import compare
from scp_jax.jobs.embed import embed_texts
from scp_jax.jobs.extract import prepare_features
from scp_jax.jobs.train import train_run
from scp_jax.models.build import MODELS
from scp_jax.models.decoder import Source
from scp_jax.models.dropout import Dropout
from scp_jax.models.graph import WeightedGraphLayer, as_relations, lexicon_graph
from scp_jax.models.interface import ConceptEdits, ConceptGraph, Noise
from scp_jax.models.transformer import Transformer
from scp_jax.runtime.machine import keep_freed_memory
from scp_jax.text.concepts import concepts_at
from scp_jax.text.corpus import Corpus, owners
from scp_jax.text.language import build_language
from scp_jax.vision.siglip import TextTower

NEIGHBOURS = 20
SCHEDULE = {
    "xe": {"epochs": 6, "learning_rate": 2e-3, "weight_decay": 1.0, "buckets": 2},
    "model": {"tied_embeddings": True, "region_dropout": 0.5},
    "scst.epochs": 0,
}


class Given(NamedTuple):
    """Each picture's concepts. A model finds a picture's row by its pooled vector."""

    keys: Float[np.ndarray, "pictures channels"]
    names: Int[np.ndarray, "pictures nodes"]
    shares: Float[np.ndarray, "pictures nodes"]  # Of the captions that have the concept.

    def of(self, pictures: Pictures) -> tuple[jax.Array, jax.Array]:
        row = (pictures.features[:, -1].astype(jnp.float32) @ self.keys.T).argmax(axis=1)
        return jnp.asarray(self.names)[row], jnp.asarray(self.shares)[row]


class WordNodes(Transformer):
    """A node is its word's embedding and its share. The graph only adds to it."""

    language: Language
    given: Any
    graph_layers: int

    @nn.compact
    def encode(
        self, pictures: Pictures, noise: Noise = None, edits: ConceptEdits | None = None
    ) -> Memory:
        memory = self.encoder(pictures, self.decoder.words, noise)
        names, shares = self.given(pictures)
        words = jnp.array([self.language.vocabulary.index(c) for c in self.language.concepts])
        nodes = nn.LayerNorm()(jnp.asarray(self.decoder.words)[words[names]])
        nodes += nn.Embed(11, nodes.shape[-1])(jnp.round(10 * shares).astype(int))
        kept = Dropout(0.2)(jnp.ones(names.shape), noise) * shares > 0
        nodes *= kept[..., None]
        relations = as_relations(lexicon_graph(names, self.language, pictures))
        weights = jnp.zeros(relations.shape)
        for _ in range(self.graph_layers):
            update, weights = WeightedGraphLayer()(nodes, relations)
            nodes += update
        return memory._replace(graph=ConceptGraph(shares, names, shares, relations, weights, nodes))

    def sources(self, memory: Memory) -> list[Source]:
        assert memory.graph is not None
        return [Source(memory.states, memory.mask), Source(memory.graph.states)]


def unit(vectors: np.ndarray) -> np.ndarray:
    exact = vectors.astype(np.float32)
    return exact / np.linalg.norm(exact, axis=-1, keepdims=True)


def concept_sources(config: Config, dataset: Dataset, out: Path) -> dict[str, Given]:
    """`dataset` has its training pictures first."""
    store, _ = prepare_features(dataset, config, out)
    keys = unit(np.array([store.read_regions([e.name])[0].features[-1] for e in dataset.examples]))
    texts = [caption for example in dataset.split("train") for caption in example.captions]
    training = Corpus.from_captions(example.captions for example in dataset.split("train"))
    concepts = build_language(training, config.text).concepts
    corpus = Corpus.from_captions(example.captions for example in dataset.examples)
    found, owner = concepts_at(corpus, concepts), owners(corpus.picture_starts)
    has = np.zeros((len(owner), len(concepts)), np.float32)
    has[owners(corpus.caption_starts)[found >= 0], found[found >= 0]] = 1

    similarity = keys @ unit(embed_texts(texts, TextTower(config.extractor), out / "text")).T
    similarity[owner[: len(texts)], np.arange(len(texts))] = -np.inf  # Never its own captions.
    shares = {
        "true": np.add.reduceat(has, corpus.picture_starts[:-1]) / 5,
        "retrieved": has[np.argsort(-similarity)[:, :NEIGHBOURS]].mean(axis=1),
    }
    names = {kind: np.argsort(-own)[:, : config.model.queries] for kind, own in shares.items()}
    right = np.take_along_axis(shares["true"], names["retrieved"][:, :5], 1)[training.pictures :]
    print(f"Of the top five retrieved concepts, {(right > 0).mean():.0%} are right on validation.")
    return {k: Given(keys, own, np.take_along_axis(shares[k], own, 1)) for k, own in names.items()}


def register_rows(sources: dict[str, Given]) -> list[str]:
    def word_nodes(source: str, graph_layers: int) -> Any:
        def build(config: Config, language: Language) -> WordNodes:
            scp: Any = MODELS["scp"](config, language)
            return WordNodes(scp.encoder, scp.decoder, language, sources[source].of, graph_layers)

        return build

    def true_names(config: Config, language: Language) -> Any:
        def join(_: Any, language: Language, pictures: Pictures) -> Any:
            return lexicon_graph(sources["true"].of(pictures)[0], language, pictures)

        return MODELS["scp"](config, language).clone(join=join)

    rows = {
        "true-words": word_nodes("true", 2),
        "retrieved-words": word_nodes("retrieved", 2),
        "retrieved-words-no-graph": word_nodes("retrieved", 0),
        "true-names": true_names,
    }
    for name, build in rows.items():
        register_model(name)(build)
    return ["transformer", *rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("flickr8k", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--every", type=int, default=3, help="train on one picture in so many")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    keep_freed_memory()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("scp_jax").setLevel(logging.INFO)

    whole, table = read_annotations([options.flickr8k]), options.out / "captions.csv"
    dataset = whole.with_examples(whole.split("train")[:: options.every] + whole.split("val"))
    options.out.mkdir(parents=True, exist_ok=True)
    with table.open("w", newline="", encoding="utf-8") as file:
        rows = ((e.name, text, e.split) for e in dataset.examples for text in e.captions)
        csv.writer(file).writerows([("image", "caption", "split"), *rows])
    data = {"annotations": table, "images": options.flickr8k, "features": options.out / "features"}
    config = changed(load_config("flickr8k", {}), SCHEDULE | {"data": data})

    folders = []
    for name in register_rows(concept_sources(config, dataset, options.out)):
        for seed in options.seeds:
            folders.append(options.out / name / f"seed-{seed}")
            train_run(changed(config, {"model.name": name, "seed": seed}), folders[-1])
            jax.clear_caches()
    print(tables(compare(folders, "val")))


if __name__ == "__main__":
    main()
