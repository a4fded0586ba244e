"""Captions and concept graphs as people read them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import numpy as np

from scp_jax.concepts.edges import Edges
from scp_jax.models.interface import ConceptGraph
from scp_jax.runtime.errors import UserError
from scp_jax.text.lexicon import NO_EDGE
from scp_jax.text.vocabulary import MAX_SIZE

MAX_TOP = 64  # As the widest beam.


@dataclass(frozen=True)
class Concept:
    word: str
    probability: float


@dataclass(frozen=True)
class Edge:
    """`weight` is the probability that a caption has `target` soon after `source`.

    Without a matcher, it is the share of `target`'s attention on `source` (eq. 10).
    """

    source: str
    target: str
    weight: float


@dataclass(frozen=True)
class Alternative:
    text: str
    log_probability: float

    @property
    def probability(self) -> float:
        return math.exp(self.log_probability)


@dataclass(frozen=True)
class Output:
    """What a prediction gives beyond its best caption."""

    attention: bool = False
    sentence: bool = False
    top: int = 0  # How many alternatives.
    evidence: bool = False  # Of every caption that matching chose among.

    def __post_init__(self) -> None:
        if not (isinstance(self.top, int) and 0 <= self.top <= MAX_TOP):
            raise UserError(f"top must be a whole number from 1 to {MAX_TOP}, not {self.top!r}.")


@dataclass(frozen=True)
class Prediction:
    caption: str
    log_probability: float
    concepts: tuple[Concept, ...] = ()  # Distinct, the surest first.
    edges: tuple[Edge, ...] = ()  # The heaviest first.
    node_edges: int | None = None  # Joined pairs of nodes, before nodes with one name are merged.
    candidates: Sequence[tuple[str, Sequence[float]]] = ()  # If asked for: with their evidence.
    attention: tuple[tuple[str, np.ndarray], ...] = ()  # If asked for: each word's, over regions.
    boxes: np.ndarray | None = None  # Of those regions, where they are imported and have any.
    alternatives: tuple[Alternative, ...] = ()  # If asked for. The first is the caption.
    pooled: np.ndarray | None = None  # Of a raw image, if the extractor gives that vector.

    @classmethod
    def from_tuple(
        cls, caption: str, log_probability: float, concepts: Any, edges: Any, *rest: Any
    ) -> "Prediction":
        graph = tuple(starmap(Concept, concepts)), tuple(starmap(Edge, edges))
        return cls(caption, log_probability, *graph, *rest)


def describe(
    graph: ConceptGraph, words: Sequence[str]
) -> tuple[tuple[Concept, ...], tuple[Edge, ...], int]:
    """Turns one image's graph into words. Of nodes with one name, the most confident counts."""
    # Lists, because NumPy is slow on single values and an accelerator's search would wait for this.
    names, chances = [words[name] for name in graph.names.tolist()], graph.probabilities.tolist()
    surest: dict[str, int] = {}
    for node in sorted(range(len(names)), key=chances.__getitem__, reverse=True):
        surest.setdefault(names[node], node)

    nodes, others = np.nonzero(graph.relations != NO_EDGE)
    incoming: dict[int, dict[str, float]] = {node: {} for node in surest.values()}
    weights = graph.weights[nodes, others].tolist()
    for node, other, weight in zip(nodes.tolist(), others.tolist(), weights, strict=True):
        if node in incoming and (source := names[other]) != names[node]:
            incoming[node][source] = incoming[node].get(source, 0.0) + weight
    edges = (
        Edge(source, names[node], min(weight, 1.0))
        for node, sources in incoming.items()
        for source, weight in sources.items()
    )
    return (
        tuple(Concept(word, chances[node]) for word, node in surest.items()),
        tuple(sorted(edges, key=lambda edge: -edge.weight)),
        int(np.count_nonzero(nodes < others)),
    )


def with_edges(prediction: Prediction, edges: Edges, words: Sequence[str]) -> Prediction:
    """Gives it one image's predicted edges, and those of their words that it lacks as concepts."""
    concepts, found = {own.word: own for own in prediction.concepts}, []
    for key, chance, of_words in zip(*(own.tolist() for own in edges), strict=True):
        if key:
            source, target = ends = [words[word] for word in divmod(key, MAX_SIZE)]
            found.append(Edge(source, target, chance))
            concepts = dict(zip(ends, map(Concept, ends, of_words), strict=True)) | concepts
    surest = sorted(concepts.values(), key=lambda concept: -concept.probability)
    return replace(prediction, concepts=tuple(surest), edges=tuple(found))
