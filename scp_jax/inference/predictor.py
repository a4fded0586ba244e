"""From features to predictions: the one search that every command uses."""

import copy
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from scp_jax import ops
from scp_jax.batches.types import ImageBatch
from scp_jax.concepts.edges import Edges
from scp_jax.concepts.matcher import Matcher
from scp_jax.concepts.matching import Matching
from scp_jax.concepts.weights import START, Evidence
from scp_jax.config import DecodeConfig
from scp_jax.decoding.beam import beam_search, nats_behind
from scp_jax.decoding.consensus import agreement, repeated_pairs
from scp_jax.decoding.ensemble import ensemble
from scp_jax.decoding.repeats import without_repeats
from scp_jax.decoding.search import Hypotheses, Search
from scp_jax.decoding.words import WordReader
from scp_jax.inference.policy import Policy, as_captions
from scp_jax.inference.prediction import (
    Alternative,
    Concept,
    Output,
    Prediction,
    describe,
    with_edges,
)
from scp_jax.inference.steering import Steering
from scp_jax.models.build import Params
from scp_jax.runtime.devices import Devices
from scp_jax.storage.description import ModelSpec
from scp_jax.text.tokens import Written

# The choice among captions counts words, and cannot see a broken format. The model can.
_MOST_BEHIND = 2.5
_REPEAT = 20.0  # In points of CIDEr. The matcher is blind to loops, if the search allows them.
_LAST = -1e5  # Below any caption's score.


class Predictor:
    """Searches for captions on this host's devices, with one model or an ensemble.

    Each member has its own weights and its own batch of the same images. The graph, the
    attention and the settings are the first member's.
    """

    def __init__(
        self,
        members: Sequence[ModelSpec],
        decode: DecodeConfig | None = None,
        matcher: Matcher | None = None,
        devices: Devices | None = None,
    ) -> None:
        self._members, self.matcher, self.spec = members, matcher, members[0]
        self.weights = matcher.weights if matcher else START
        self.decode, self.devices = decode or self.spec.config.decode, devices or Devices()
        self.convert = jax.jit(
            lambda params: [
                ops.prepare(p, m.matrices) for p, m in zip(params, members, strict=True)
            ]
        )
        self.program = functools.cache(
            lambda output: self.devices.compile_map(functools.partial(self.search, output))
        )

    def weighted(self, weights: Evidence) -> "Predictor":
        """With other weights for matching. It needs no new compilation."""
        other = copy.copy(self)
        other.weights = weights
        return other

    def prepare(self, params: Sequence[Params]) -> Any:
        """Converts the weights for inference, and puts them on the devices."""
        whole = [own | m.pretrained for own, m in zip(params, self._members, strict=True)]
        return self.devices.replicate(self.convert(whole))

    def __call__(
        self,
        params: Sequence[Params],
        images: Sequence[ImageBatch],
        count: int,
        output: Output = Output(),
        steering: Steering | None = None,
    ) -> list[Prediction]:
        """Captions the first `count` rows. Batches of one size share one compilation."""
        program = self.program(Output(output.attention, top=output.top))  # The host does the rest.
        shared = params, Evidence(*np.array(self.weights, np.float32)), steering
        leaves, structure = jax.tree.flatten(program(shared, images))
        rows = zip(*(own[:count] for own in leaves), strict=True)
        return [self._prediction(output, *jax.tree.unflatten(structure, row)) for row in rows]

    def search(
        self,
        output: Output,
        shared: tuple[Sequence[Params], Evidence, Steering | None],
        images: Sequence[ImageBatch],
    ) -> Any:
        """What runs on the devices. It leaves out the large arrays that the host does not need."""
        (params, weights, steering), language = shared, self.spec.language
        reader, matching = WordReader(language.tokens, language.tokens.words), None
        edits = steering and steering.edits_for(len(images[0].mask))
        if self.matcher:
            matcher, reach = (
                self.matcher._replace(weights=weights),
                self.spec.config.text.pmi_distance,
            )
            banned = steering and steering.banned
            matching = Matching(matcher, images[0], reader, reach, self.decode.match_weight, banned)
            images = [own._replace(edges=matching.edges.keys) for own in images]
        policies = [Policy(own.model, p) for own, p in zip(self._members, params, strict=True)]
        memories = [
            own.encode(seen, edits=edits) for own, seen in zip(policies, images, strict=True)
        ]
        kept = max(self.decode.beam_size, output.top)
        beams = steering.beams(kept) if steering else kept
        search = ensemble(
            [
                policy.search(memory, beams, member.config.text.max_words + 1)
                for policy, memory, member in zip(policies, memories, self._members, strict=True)
            ]
        )
        search = steering.constrain(search, reader) if steering else search
        favouring = matching if self.decode.match_weight else None
        found, candidates = self._choose(search, reader, favouring, kept, max(output.top, 1))
        memory, best = memories[0], as_captions(found.words[:, :1])
        return (
            found,
            candidates,
            matching and matching.edges,
            memory.graph and memory.graph._replace(logits=None, states=None),  # type: ignore[arg-type]
            memory.detected and (memory.detected.concepts, memory.detected.confidence),
            policies[0].score(memory, best).attention if output.attention else None,
        )

    def _choose(
        self, search: Search, reader: WordReader, matching: Matching | None, among: int, top: int
    ) -> tuple[Hypotheses, tuple[Hypotheses, Evidence] | None]:
        """The `top` captions. With matching, also all that it chose among, with their evidence."""
        decode, language, narrowed = self.decode, self.spec.language, search
        if language.repeats and not decode.allow_repeats:
            narrowed = search.constrained(without_repeats(language.repeats, language.tokens))
        if not (matching or (decode.samples and among > 1)):
            return beam_search(narrowed, top, decode.length_penalty), None
        bonus = matching.bonus() if matching else None
        found = beam_search(narrowed, among, decode.length_penalty, bonus)
        scores = jnp.zeros(found.log_probabilities.shape)
        if decode.samples:
            scores = agreement(found, search, decode.samples, reader)
        candidates = None
        if matching:
            candidates = found, matching.evidence(found, scores)
            scores = matching.scores(candidates[1])
            if decode.allow_repeats:
                scores -= _REPEAT * repeated_pairs(reader(found.words))
        if language.is_exact:
            behind = nats_behind(found, decode.length_penalty, bonus)
            scores = jnp.where(behind > _MOST_BEHIND, _LAST - behind, scores)
        return found.best(scores, top), candidates

    def _prediction(
        self,
        output: Output,
        found: Hypotheses,
        candidates: tuple[Hypotheses, Evidence],
        edges: Edges | None,
        graph: Any,
        detected: Any,
        attention: Any,
    ) -> Prediction:
        language, captions = self.spec.language, self._write(found, output)
        described: tuple[Any, ...] = ()
        if graph is not None:
            described = describe(graph, language.concepts)
        elif detected is not None:
            pairs = zip(*detected, strict=True)
            described = (tuple(Concept(language.concepts[n], float(p)) for n, p in pairs),)
        (written, chance), top = captions[0], captions[: output.top]
        best = Prediction(written.text, chance, *described)
        if edges is not None:
            best = with_edges(best, edges, language.tokens.words)
        if output.evidence:
            each = zip(candidates[0].words.tolist(), np.transpose(candidates[1]), strict=True)
            judged = [(self._text(ids).text, x.tolist()) for ids, x in each if np.isfinite(x).all()]
            best = replace(best, candidates=judged)
        if attention is not None:
            looks = ((word, attention[span].mean(axis=0)) for word, span in written.parts)
            best = replace(best, attention=(*looks,))
        return replace(best, alternatives=tuple(Alternative(own.text, p) for own, p in top))

    def _text(self, ids: Sequence[int], sentence: bool = False) -> Written:
        return self.spec.language.tokens.write(
            ids, sentence, self.spec.config.text.divide == "words"
        )

    def _write(self, found: Hypotheses, output: Output) -> list[tuple[Written, float]]:
        """One image's captions, best first. Two with other tokens may read the same."""
        distinct: dict[str, tuple[Written, float]] = {}
        for ids, chance in zip(found.words.tolist(), found.log_probabilities.tolist(), strict=True):
            if math.isfinite(chance) or not distinct:
                written = self._text(ids, output.sentence)
                distinct.setdefault(written.text, (written, chance))
        return [*distinct.values()]
