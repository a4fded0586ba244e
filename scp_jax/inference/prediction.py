"""From features to captions and concept graphs that people can read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Any

import jax
import numpy as np

from scp_jax import ops
from scp_jax.config import DecodeConfig
from scp_jax.decoding.beam import beam_search
from scp_jax.decoding.consensus import most_agreed
from scp_jax.decoding.ensemble import ensemble
from scp_jax.decoding.search import Search
from scp_jax.inference.policy import Policy, as_captions
from scp_jax.models.interface import ConceptGraph, Memory
from scp_jax.runtime.devices import Devices
from scp_jax.storage.description import Run
from scp_jax.text.lexicon import NO_EDGE
from scp_jax.text.vocabulary import decode


@dataclass(frozen=True)
class Concept:
    word: str
    probability: float


@dataclass(frozen=True)
class Edge:
    """An edge of the graph. `weight` is the share of `target`'s attention on `source` (eq. 10)."""

    source: str
    target: str
    weight: float


@dataclass(frozen=True)
class Prediction:
    caption: str
    log_probability: float
    concepts: tuple[Concept, ...] = ()  # Distinct, the surest first.
    edges: tuple[Edge, ...] = ()
    node_edges: int | None = None  # Joined pairs of nodes, before nodes with one name are merged.
    attention: tuple[tuple[str, np.ndarray], ...] = ()  # If asked for: each word's, over regions.
    boxes: np.ndarray | None = None  # Of those regions, where they are imported and have any.

    @classmethod
    def from_tuple(
        cls, caption: str, log_probability: float, concepts: Any, edges: Any, *rest: Any
    ) -> "Prediction":
        graph = tuple(starmap(Concept, concepts)), tuple(starmap(Edge, edges))
        return cls(caption, log_probability, *graph, *rest)


class Predictor:
    """Beam search over batches, on this host's devices."""

    def __init__(
        self,
        run: Run,
        devices: Devices,
        decode: DecodeConfig | None = None,
        attention: bool = False,
    ) -> None:
        self.run, self.devices, self.decode = run, devices, decode or run.config.decode
        self.attention, self.search = attention, devices.compile_map(self.search_rows)
        self.convert = jax.jit(self._convert)

    def prepare(self, params: Any) -> Any:
        """Converts the weights for inference, and puts them on the devices."""
        return self.devices.replicate(self.convert(params))

    def __call__(self, params: Any, pictures: Any, count: int) -> list[Prediction]:
        """Captions the first `count` rows. Batches of one size share one compilation."""
        results, concepts = self.search(params, pictures), self.run.language.concepts
        vocabulary, divide = self.run.language.vocabulary, self.run.config.text.divide == "words"
        predictions = []
        for row in range(count):
            hypotheses, graph, detected, attention = jax.tree.map(
                lambda rows, row=row: rows[row], results
            )
            caption = decode(hypotheses.words[0].tolist(), vocabulary, divide)
            described: tuple[Any, ...] = ()
            if graph is not None:
                described = _describe(graph, concepts)
            elif detected is not None:
                pairs = zip(*detected, strict=True)
                described = (tuple(Concept(concepts[n], float(chance)) for n, chance in pairs),)
            prediction = Prediction(caption, float(hypotheses.log_probabilities[0]), *described)
            if attention is not None:
                words = (decode([word], vocabulary) for word in hypotheses.words[0])
                looks = tuple(pair for pair in zip(words, attention, strict=True) if pair[0])
                prediction = replace(prediction, attention=looks)
            predictions.append(prediction)
        return predictions

    def search_rows(self, params: Any, pictures: Any) -> Any:
        decode = self.decode
        memory, search = self._begin(params, pictures, decode.beam_size)
        keep = decode.beam_size if decode.samples else 1
        hypotheses, attention = beam_search(search, keep, decode.length_penalty), None
        if keep > 1:
            hypotheses = most_agreed(hypotheses, search, decode.samples)
        if self.attention:
            attention = (
                Policy(self.run.model, params)
                .score(memory, as_captions(hypotheses.words))
                .attention
            )
        # The host has no use for the large arrays.
        return (
            hypotheses,
            memory.graph and memory.graph._replace(logits=None, states=None),  # type: ignore[arg-type]
            memory.detected and (memory.detected.concepts, memory.detected.confidence),
            attention,
        )

    def _convert(self, params: Any) -> Any:
        return ops.prepare(params, self.run.matrices, self.devices.on_cpu)

    def _begin(self, params: Any, pictures: Any, beams: int) -> tuple[Memory, Search]:
        policy = Policy(self.run.model, params)
        memory = policy.encode(pictures)
        return memory, policy.search(memory, beams, self.run.config.text.max_words + 1)


class EnsemblePredictor(Predictor):
    """Beam search over several models, each with its own weights and inputs.

    Takes a list of weights and a list of pictures. The rest is the first member's.
    """

    def __init__(self, members: Sequence[Predictor]) -> None:
        first, self._members = members[0], members
        super().__init__(first.run, first.devices, first.decode)

    def _convert(self, params: Any) -> Any:
        return [member._convert(own) for member, own in zip(self._members, params, strict=True)]

    def _begin(self, params: Any, pictures: Any, beams: int) -> tuple[Memory, Search]:
        members = zip(self._members, params, pictures, strict=True)
        begun = [member._begin(own, seen, beams) for member, own, seen in members]
        return begun[0][0], ensemble([search for _, search in begun])


def _describe(
    graph: ConceptGraph, words: Sequence[str]
) -> tuple[tuple[Concept, ...], tuple[Edge, ...], int]:
    """Turns one picture's graph into words. Of nodes with one name, the most confident counts."""
    names = [words[name] for name in graph.names]
    joined = np.asarray(graph.relations != NO_EDGE)
    surest: dict[str, int] = {}
    for node in np.argsort(-graph.probabilities, kind="stable"):
        surest.setdefault(names[node], node)

    weights: dict[tuple[str, str], float] = {}
    for target, node in surest.items():
        for other in np.flatnonzero(joined[node]):
            if names[other] != target:
                pair = names[other], target
                weights[pair] = weights.get(pair, 0.0) + float(graph.weights[node, other])
    return (
        tuple(Concept(word, float(graph.probabilities[node])) for word, node in surest.items()),
        tuple(Edge(*pair, min(weight, 1.0)) for pair, weight in weights.items()),
        int(np.triu(joined, 1).sum()),
    )
