"""Extraction, the concept detector, XE, SCST and evaluation, in order. It skips what is done."""

import contextlib
import functools
import hashlib
import logging
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path

import jax

from scp_jax.config import Config, DataConfig, ExtractorConfig
from scp_jax.data.detected_objects import DetectedObjects
from scp_jax.data.inputs import Inputs
from scp_jax.data.loader import Loader
from scp_jax.inference.evaluation import Evaluation, evaluate
from scp_jax.inference.prediction import Predictor
from scp_jax.jobs import fine_tune
from scp_jax.jobs.extract import (
    feature_spec,
    load_dataset,
    prepare_features,
    with_absolute_paths,
)
from scp_jax.models.build import (
    Params,
    build_model,
    detector_of,
    initial_params,
    param_shapes,
    with_detector,
)
from scp_jax.runtime import hosts, stopping
from scp_jax.runtime.devices import Devices
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.gcs import location
from scp_jax.storage.description import Run
from scp_jax.storage.results import Results, Sample, StageResult
from scp_jax.storage.run_folder import STAGE_NAMES, RunFolder
from scp_jax.storage.training_log import TrainingLog
from scp_jax.text.corpus import Corpus
from scp_jax.text.language import build_language
from scp_jax.training.detection import DetectorCheck, detector_stage
from scp_jax.training.loop import Trainer
from scp_jax.training.on_device import resident
from scp_jax.training.recorder import Recorder
from scp_jax.training.stages import STAGES, Stage

log = logging.getLogger(__name__)

_SCORED_SPLITS = ("val", "test")
_SAMPLES_SHOWN = 4
_NO_EPOCHS = "xe.epochs and scst.epochs are both 0. To only extract, use `extract`."


def run_pipeline(config: Config, workdir: Path) -> dict[str, StageResult]:
    """Brings the run in `workdir` to its end, and gives each stage's result."""
    with stopping.on_request(), contextlib.ExitStack() as stack:
        lock = functools.cache(lambda: stack.enter_context(RunFolder(workdir).locked()))
        # A command that is refused leaves no new folder behind.
        hosts.on_first(lambda: workdir.exists() and lock())
        pipeline = hosts.together(lambda: _Pipeline(with_absolute_paths(config), workdir))
        hosts.on_first(lock)
        return pipeline.run()


class _Pipeline:
    def __init__(self, config: Config, workdir: Path) -> None:
        """Makes every quick check, so that a mistake shows before the long work starts."""
        config, start = fine_tune.find_start(config, workdir)
        self.config, self.folder = config, RunFolder(workdir)
        if not (config.xe.epochs or config.scst.epochs or self.folder.begun_stages()):
            raise UserError(_NO_EPOCHS)
        self.dataset = load_dataset(config.data, workdir)
        # Words are counted before any picture is skipped, so that mending one changes no id.
        self.corpus = self._read_corpus()
        self.spec = feature_spec(config, workdir)
        self.language = build_language(self.corpus, config.text)
        found = None
        if build_model(config, self.language).reads_objects:
            found = DetectedObjects.read(config, self.dataset, workdir)
            self.language = found.added_to(self.language, self.dataset)
        if start:
            self.language = fine_tune.extended(
                start.language, self.language, self.corpus, config.text
            )
            if start.features != self.spec:
                raise UserError(
                    f"{config.model.start_from} was trained on other features: their "
                    f"{start.features.differences(self.spec)}. Use the ones that it had."
                )
        self.folder.check_can_continue(Run(config, self.language, self.spec))
        if self.folder.begun_stages():
            # A corrected caption may reorder the words, and the weights need their old ids.
            self.language = self.folder.read().language
        self.model = build_model(config, self.language)
        self.objects = found.source(config, self.language, self.spec) if found else None
        self.copied_detector = self._copy_detector()
        self.devices = Devices()
        self.predictor = self.validator = Predictor(self.model, self.language, config, self.devices)
        if config.decode.samples:  # Drawing them after every epoch would outlast the training.
            plain = replace(config, decode=replace(config.decode, samples=0))
            self.validator = Predictor(self.model, self.language, plain, self.devices)

    def run(self) -> dict[str, StageResult]:
        hosts.check_alike(
            self._job_digest,
            "The hosts have different settings or annotations. Give them all the same.",
        )
        store, self.dataset = prepare_features(self.dataset, self.config, self.folder.path)
        self.inputs = Inputs(store, self.objects)
        if len(self.dataset.split("train")) != self.corpus.pictures:
            self.corpus = self._read_corpus()
        if len(self.dataset.split("val")) < 2:
            log.warning("With under two validation pictures, each stage keeps its last epoch.")
        hosts.on_first(self._prepare_folder)
        hosts.check_alike(
            lambda: [(self.folder.path / "run.json").exists(), self.folder.begun_stages()],
            f"The hosts do not share {self.folder.path}. Put it on gs:// or on a shared disk.",
        )
        self._announce()
        results: dict[str, StageResult] = {}
        for name in STAGES:
            checkpoints = self.folder.checkpoints(name)
            if self._is_unfinished(name):
                self._train_captioner(name, after=next(reversed(results), None))
            elif checkpoints.best():
                log.info("%s is done: nothing to do.", name)
            else:
                continue
            results[name] = self._score(name)
            hosts.on_first(lambda: Results(self.folder.path).write_metrics(results))
        if not results:
            raise UserError(_NO_EPOCHS)
        ciders = [result.scores.get("val", {}).get("CIDEr", 0) for result in results.values()]
        if ciders[-1] < ciders[0]:
            log.warning("SCST did worse than XE on validation. --stage xe uses the better model.")
        return results

    def _prepare_folder(self) -> None:
        self.folder.write(Run(self.config, self.language, self.spec))
        for name in STAGE_NAMES:
            self.folder.checkpoints(name).set_aside_damaged()

    def _job_digest(self) -> str:
        # Hosts may keep their files in different places.
        settings = replace(self.config, data=DataConfig(), extractor=ExtractorConfig())
        return _digest([settings, self.spec.revision, self.dataset.examples])

    def _read_corpus(self) -> Corpus:
        if not (examples := self.dataset.split("train")):
            raise UserError(
                f"{self.config.data.annotations} has no captioned picture to train on. "
                "`scp-jax inspect` shows its splits."
            )
        return Corpus.from_captions(example.captions for example in examples)

    def _announce(self) -> None:
        parameters = sum(leaf.size for leaf in jax.tree.leaves(self._shapes))
        log.info(
            f"{self.config.model.name}: {parameters:,} parameters on {len(self.devices)} "
            f"{jax.default_backend()} device(s); {self.corpus.pictures:,} training pictures, "
            f"{len(self.language.vocabulary):,} words, {len(self.language.concepts):,} concepts, "
            f"{len(self.language.lexicon):,} concept pairs."
        )

    def _is_unfinished(self, name: str) -> bool:
        latest = self.folder.checkpoints(name).latest()
        return bool(getattr(self.config, name).epochs > (latest.epoch if latest else 0))

    def _train_captioner(self, name: str, after: str | None) -> None:
        def validate(params: Params) -> dict[str, float] | None:
            return evaluate(
                self.validator, params, self.inputs, self.dataset.split("val")
            ).measured()

        stage = STAGES[name](self.config, self.model, self.corpus, self.language)
        self._train(
            stage, self._best_params(after) if after else self._first_params(name), validate
        )

    def _first_params(self, name: str) -> Params:
        """Untrained weights or those of `model.start_from`, with the concept detector trained."""
        detector, resuming = self.model.detector, self.folder.checkpoints(name).any()
        if (start := self.config.model.start_from) and not resuming:
            params = fine_tune.start_params(start, self._shapes)
        else:
            params = initial_params(self.model, self.spec, self.config.seed)
        if detector is None or resuming:
            return params
        if self.copied_detector:
            return with_detector(params, self.copied_detector)
        if self._is_unfinished("detector"):
            validation = self.dataset.split("val")
            self._train(
                detector_stage(self.config.detector, detector, self.corpus.pictures),
                detector_of(params),
                DetectorCheck(
                    detector, self.language.concepts, self.inputs, validation, self.devices
                ),
            )
        trained = self.folder.checkpoints("detector").best_params(detector_of(self._shapes))
        return with_detector(params, trained)

    def _copy_detector(self) -> Params | None:
        source = self.config.detector.copy_from
        if not (source and self.model.detector) or set(STAGES) & set(self.folder.begun_stages()):
            return None
        folder = RunFolder(location(source))
        run = folder.read()
        if (run.language.concepts, run.features) != (self.language.concepts, self.spec):
            raise UserError(
                f"The detector of {source} was trained on other concepts or features. Give "
                "detector.copy_from a run on the same data, or leave it empty to train one."
            )
        return folder.checkpoints("detector").best_params(detector_of(self._shapes))

    def _train(
        self, stage: Stage, params: Params, validate: Callable[[Params], dict[str, float] | None]
    ) -> None:
        config, name = self.config, stage.name
        names = [example.name for example in self.dataset.split("train")]
        loader = Loader(self.inputs, names, self.corpus, self.language.concepts)
        training_log = TrainingLog(self.folder.path, name)
        trainer = Trainer(
            stage=stage,
            loader=loader,
            resident=hosts.together(lambda: resident(loader, self.devices, config.data.on_device)),
            devices=self.devices,
            validate=validate,
            recorder=Recorder(
                self.folder.checkpoints(name), training_log, config.checkpoint_minutes
            ),
            seed=config.seed,
            log_every=config.log_every,
        )
        trainer.train(params)

    def _score(self, name: str) -> StageResult:
        results, best = Results(self.folder.path), self.folder.checkpoints(name).best()
        assert best is not None
        source = {
            "checkpoint": asdict(best),
            "decode": asdict(self.config.decode),
            "data": self._data_digest(),
        }
        if stored := results.current(name, source):
            return stored
        params = self._best_params(name)
        splits = {
            split: evaluate(self.predictor, params, self.inputs, examples)
            for split in _SCORED_SPLITS
            if (examples := self.dataset.split(split))
        }
        scores = {split: evaluation.scores() for split, evaluation in splits.items()}
        shown = splits.get("test") or splits.get("val")
        diagnostics = {split: evaluation.diagnostics() for split, evaluation in splits.items()}
        result = StageResult(source, scores, _samples(shown) if shown else [], diagnostics)
        captions = {split: evaluation.coco_results() for split, evaluation in splits.items()}
        hosts.on_first(lambda: results.write(name, result, captions))
        return result

    def _best_params(self, name: str) -> Params:
        return self.folder.checkpoints(name).best_params(self._shapes)

    @functools.cached_property
    def _shapes(self) -> Params:
        return param_shapes(self.model, self.spec)

    def _data_digest(self) -> str:
        scored = [
            (e.name, e.split, e.captions, self.inputs.store.entries[e.name].fingerprint)
            for e in self.dataset.examples
            if e.split in _SCORED_SPLITS
        ]
        if self.objects and (found := self.objects.detections):
            return _digest([scored, [(d.labels, d.boxes.tolist()) for d in found.values()]])
        return _digest(scored)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def _samples(evaluation: Evaluation) -> list[Sample]:
    pairs = zip(evaluation.examples[:_SAMPLES_SHOWN], evaluation.predictions, strict=False)
    return [
        Sample(e.name, p.caption, e.captions[0], [c.word for c in p.concepts]) for e, p in pairs
    ]
