"""The training job: checks, set-up, then each stage and its scores. It skips what is done."""

import contextlib
import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from scp_jax.batches.loader import Loader
from scp_jax.config import CAPTION_STAGES, PREDICTED, Config, DecodeConfig
from scp_jax.datasets.sources import with_absolute_paths
from scp_jax.inference.predictor import Predictor
from scp_jax.jobs.checks import NO_EPOCHS, check
from scp_jax.jobs.evaluate import score_stage
from scp_jax.jobs.fine_tune import grown
from scp_jax.jobs.matcher import training_edges
from scp_jax.jobs.setup import Setup, set_up
from scp_jax.models.build import Params, initial_params
from scp_jax.runtime import hosts, stopping
from scp_jax.runtime.devices import Devices
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.gcs import location
from scp_jax.storage import matcher_file
from scp_jax.storage.provenance import record_maker
from scp_jax.storage.results import Results, StageResult
from scp_jax.storage.run_folder import RunFolder
from scp_jax.storage.saved_model import open_model
from scp_jax.storage.training_log import TrainingLog
from scp_jax.training.loop import Trainer
from scp_jax.training.recorder import Recorder
from scp_jax.training.stage import Stage, Validation
from scp_jax.training.stages import STAGES

log = logging.getLogger(__name__)

_VALIDATION_BEAMS = 5


def train_run(config: Config, workdir: Path, command: Sequence[str] = ()) -> dict[str, StageResult]:
    """Brings the run in `workdir` to its end, and gives each stage's result.

    `command` is only recorded.
    """
    with stopping.on_request(), contextlib.ExitStack() as stack:
        lock = functools.cache(lambda: stack.enter_context(RunFolder(workdir).locked()))
        # A command that is refused leaves no new folder behind.
        hosts.on_first(lambda: workdir.exists() and lock())
        checked = hosts.together(lambda: check(with_absolute_paths(config), workdir))
        hosts.on_first(lock)
        return _train_stages(set_up(checked), command)


def _train_stages(setup: Setup, command: Sequence[str]) -> dict[str, StageResult]:
    spec, devices, decode = setup.spec, Devices(), setup.spec.config.decode
    kind = "texts" if spec.config.data.text_only else "images"
    log.info(
        f"{spec.config.model.name}: {spec.parameters:,} parameters on {len(devices)} "
        f"{jax.default_backend()} device(s); {setup.corpus.images:,} training {kind}, "
        f"{len(spec.language.vocabulary):,} tokens, {len(spec.language.concepts):,} concepts, "
        f"{len(spec.language.lexicon):,} concept pairs."
    )
    matcher = hosts.together(lambda: matcher_file.read_matcher(setup.folder.path, spec))
    plain = final = Predictor([spec], _for_validation(decode), matcher, devices)
    if plain.decode != decode:
        final = Predictor([spec], decode, matcher, devices)
    validation = Validation(setup.dataset.split("val"), setup.inputs, plain)
    results: dict[str, StageResult] = {}
    for name, stage in STAGES.items():
        checkpoints = setup.folder.checkpoints(name)
        if setup.folder.epochs_left(name, spec.config) > 0 and stage.applies_to(spec):
            hosts.on_first(
                functools.partial(record_maker, setup.folder, name, len(devices), command)
            )
            _train(stage(spec, setup.corpus), setup, validation)
        elif checkpoints.latest():
            log.info("%s is done: nothing to do.", name)
        if name in CAPTION_STAGES and checkpoints.best():
            results[name] = score_stage(name, setup, final)
            hosts.on_first(lambda: Results(setup.folder.path).write_metrics(results))
    if not results:
        raise UserError(NO_EPOCHS)
    return results


def _for_validation(decode: DecodeConfig) -> DecodeConfig:
    """A plain search. Samples after each epoch would outlast the training."""
    if not (decode.samples or decode.match_weight):
        return decode
    # Those two want many captions to choose from, which a plain search has no use for.
    beams = min(decode.beam_size, _VALIDATION_BEAMS)
    return replace(decode, beam_size=beams, samples=0, match_weight=0.0)


def _train(stage: Stage, setup: Setup, validation: Validation) -> None:
    spec, folder = setup.spec, setup.folder
    names = [example.name for example in setup.dataset.split("train")]
    loader = Loader(validation.inputs, names, setup.corpus, spec.language.concepts)
    if spec.config.model.graph == PREDICTED and (matcher := validation.predictor.matcher):
        loader.keep({"edges": training_edges(matcher, setup.inputs, names, setup.corpus, spec)})
    training_log = TrainingLog(folder.path, stage.name)
    recorder = Recorder(
        folder.checkpoints(stage.name), training_log, spec.config.checkpoint_minutes
    )
    trainer = Trainer(stage, loader, validation, recorder)
    trainer.train(stage.part(spec.shapes), lambda: stage.part(_params_before(stage.name, setup)))


def _params_before(name: str, setup: Setup) -> Params:
    """The best weights of the earlier stages, and for the rest those that the run starts with."""
    spec = setup.spec
    trained: dict[tuple[str, ...], jax.Array] = {}
    for stage in reversed([*STAGES.values()][: [*STAGES].index(name)]):
        source = getattr(getattr(spec.config, stage.name), "copy_from", "")
        folder = RunFolder(location(source)) if source and spec.model.detector else setup.folder
        if (checkpoints := folder.checkpoints(stage.name)).best():
            best = checkpoints.best_params(stage.part(spec.shapes))
            trained = {(*stage.scope, *path): x for path, x in flatten_dict(best).items()} | trained
            if not stage.scope:
                return dict(unflatten_dict(trained))
    if start := spec.config.model.start_from:
        saved = open_model(start)
        first = grown(saved.params(), len(saved.spec.language.vocabulary), spec)
    else:
        first = initial_params(spec.model, spec.features, spec.language, spec.config.seed)
    return dict(unflatten_dict(flatten_dict(first) | trained))
