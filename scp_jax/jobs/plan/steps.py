"""Compiles the pipeline's own steps on blank data of the largest usual shapes."""

import dataclasses
import math
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

from scp_jax.batches.packing import CAPTIONS_PER_IMAGE
from scp_jax.batches.types import Batch, blank_images
from scp_jax.concepts.matcher import Matcher, blank_matcher
from scp_jax.concepts.weights import START
from scp_jax.config import CAPTION_STAGES, Config, changed, needs_matcher
from scp_jax.inference.prediction import Output
from scp_jax.inference.predictor import Predictor
from scp_jax.jobs.checks import check_names
from scp_jax.jobs.index import matching_if_possible
from scp_jax.jobs.plan.targets import Target
from scp_jax.models.build import pretrained_files
from scp_jax.ops import for_platform, prepare_frozen
from scp_jax.runtime.devices import Program
from scp_jax.storage.description import ModelSpec
from scp_jax.text.language import Language
from scp_jax.text.lexicon import Pair
from scp_jax.text.pieces import as_exact
from scp_jax.text.pretrained import load_tokenizer
from scp_jax.text.repeats import Repeats
from scp_jax.text.settings import read_corpus
from scp_jax.text.vocabulary import SPECIAL_TOKENS
from scp_jax.training.optimizer import initial_state
from scp_jax.training.stages import STAGES
from scp_jax.training.update import Shared, make_step
from scp_jax.vision.extractors import feature_shape

# The n-grams in the reward's table of 600,000 captions.
_TABLE_ENTRIES = 1_500_000
_USUAL_WORDS = 30  # In the longest caption, where that follows data which is not at hand.
_HOST_CALL = re.compile(r"callback|stablehlo\.(send|recv|infeed|outfeed)")


@dataclasses.dataclass(frozen=True)
class StepPlan:
    images: int
    operations: int  # In matrix products, over all devices, if every search runs to its end.
    memory: int | None  # Bytes on each device. None if the compiler found that it cannot fit.
    fits: bool
    calls_host: bool


class Step(NamedTuple):
    images: int
    whole: Any  # Its jaxpr, as if on one device.
    program: Program
    arguments: tuple[Any, ...]


class Planner:
    def __init__(self, config: Config, target: Target, words: int) -> None:
        if config.precision == "auto" and target.platform != "cpu":
            config = dataclasses.replace(config, precision="bfloat16")
        check_names(config)
        config = changed(config, {"text.max_words": config.text.max_words or _USUAL_WORDS})
        self._config, self._target, self._devices = config, target, target.devices
        names = tuple(f"w{n}" for n in range(words - len(SPECIAL_TOKENS)))
        concepts = names[: config.text.concepts]
        lexicon = (Pair(concepts[0], concepts[-1], 1, 0, 1.0),)
        self._language = Language(
            (*SPECIAL_TOKENS, *names), concepts, lexicon, repeats=Repeats((), (), (), 8)
        )
        longest = " ".join([names[0]] * config.text.max_words)
        self._corpus = read_corpus({"": [longest] * CAPTIONS_PER_IMAGE}, config.text)
        if files := pretrained_files(config):
            own = load_tokenizer(files).vocabulary
            self._language = dataclasses.replace(self._language, vocabulary=own, pretrained=files)
        elif config.text.tokens == "exact":
            exact = as_exact(self._language.vocabulary, {}, divide=False)
            self._language = dataclasses.replace(self._language, vocabulary=exact)
        self._spec = feature_shape(config.extractor)
        self._model_spec = ModelSpec(config, self._language, self._spec)
        self._objects = config.model.objects if self._model_spec.model.reads_objects else 0
        self._retrieved = len(concepts) if config.model.neighbours else 0
        self._params, self.parameters = self._model_spec.shapes, self._model_spec.parameters

    def steps(self) -> Iterator[tuple[str, StepPlan]]:
        """Compiles all the steps at once, since each takes minutes and about one core."""
        stages = [name for name in CAPTION_STAGES if getattr(self._config, name).epochs]
        with ThreadPoolExecutor() as pool:
            names = [*stages, "search"]
            yield from zip(names, pool.map(self._plan, names), strict=True)

    def step(self, name: str) -> Step:
        """A stage's training step, or "search". Call this under `for_platform`."""
        return self._search() if name == "search" else self._training(name)

    def _training(self, name: str) -> Step:
        stage = STAGES[name](self._model_spec, self._corpus)
        size = stage.config.batch_size
        rows = self._devices.rows(size, stage.config.accumulate)
        images = blank_images(rows, self._spec, self._objects, self._retrieved)
        concepts = np.zeros((rows, len(self._language.concepts)), bool)
        batch = Batch(
            images=images._replace(log_absent=concepts.astype("f4") if stage.frozen else None),
            text=next(stage.text(size, rows, np.random.default_rng(0)))[1],
            concepts=concepts,
            real=np.ones(rows, bool),
            keys=np.zeros((rows, 2), np.uint32),
        )
        constants = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((_TABLE_ENTRIES,) * x.ndim, x.dtype), stage.constants
        )
        state = jax.eval_shape(lambda params: initial_state(params, stage.config), self._params)
        shared = Shared(1.0, constants, pretrained=self._model_spec.pretrained_shapes)
        step = make_step(stage.objective, stage.config, stage.frozen)
        whole = jax.make_jaxpr(step, static_argnums=3)
        placed = self._devices.as_if_replicated
        packed = shared._replace(pretrained=jax.eval_shape(prepare_frozen, shared.pretrained))
        return Step(
            size,
            whole(state, shared, batch, lambda tree: tree),
            self._devices.compile_update(step),
            (placed(state), Shared(1.0, *placed(packed[1:])), batch),
        )

    def _search(self) -> Step:
        devices, size = self._devices, self._config.decode.batch_size
        predictor = Predictor([self._model_spec], matcher=self._matcher(), devices=devices)
        plain = [self._params | self._model_spec.pretrained_shapes]
        params = jax.eval_shape(predictor.convert, plain)
        images = blank_images(devices.local_rows(size), self._spec, self._objects, self._retrieved)
        return Step(
            size,
            # With plain weights, whose products can be counted.
            jax.make_jaxpr(predictor.search, static_argnums=0)(
                Output(), (plain, START, None), [images]
            ),
            predictor.program(Output()),
            ((devices.as_if_replicated(params), START, None), [images]),
        )

    def _matcher(self) -> Matcher | None:
        if not needs_matcher(matching_if_possible(self._config)):
            return None
        concepts, vocabulary = self._language.concepts, self._language.vocabulary
        return blank_matcher(len(concepts), len(vocabulary), self._spec.channels)

    def _plan(self, name: str) -> StepPlan:
        with for_platform(self._target.platform):
            images, whole, program, arguments = self.step(name)
            lowered = program.lower(*arguments)
        memory = _memory(lowered)
        return StepPlan(
            images=images,
            operations=count_operations(whole, self._config.text.max_words + 1),
            memory=memory,
            fits=memory is not None and memory <= self._target.memory,
            calls_host=bool(_HOST_CALL.search(lowered.as_text())),
        )


def _memory(lowered: Any) -> int | None:
    try:
        needs = lowered.compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return None
    fresh_output = needs.output_size_in_bytes - needs.alias_size_in_bytes
    held = needs.argument_size_in_bytes + needs.generated_code_size_in_bytes
    return int(held + fresh_output + needs.temp_size_in_bytes)


def count_operations(program: Any, loop_steps: int) -> int:
    """Counts the operations in a jaxpr's matrix products, with `loop_steps` rounds of a `while`.

    XLA's own count takes a loop once.
    """
    total = 0
    for equation in program.eqns:
        name, settings = equation.primitive.name, equation.params
        if name == "dot_general":
            (summed, _), _ = settings["dimension_numbers"]
            terms = math.prod(equation.invars[0].aval.shape[axis] for axis in summed)
            total += 2 * terms * equation.outvars[0].aval.size
        nested = [leaf for leaf in jax.tree.leaves(settings) if hasattr(leaf, "eqns")]
        counts = [count_operations(inner, loop_steps) for inner in nested]
        times = settings["length"] if name == "scan" else loop_steps if name == "while" else 1
        total += max(counts) if name == "cond" else times * sum(counts)
    return total
