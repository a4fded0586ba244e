"""Captions and scores a data set: with a stage of a run, a trained model, or an ensemble."""

import logging
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from scp_jax.batches.inputs import Inputs
from scp_jax.config import Config, changed
from scp_jax.datasets.dataset import Dataset
from scp_jax.features.hashes import among
from scp_jax.inference.evaluation import Evaluation, evaluate
from scp_jax.inference.prediction import Output
from scp_jax.inference.predictor import Predictor
from scp_jax.jobs.extract import prepare_features
from scp_jax.jobs.held_out import without_trained_on
from scp_jax.jobs.matcher import validated_weights
from scp_jax.jobs.setup import Setup
from scp_jax.metrics.counts import MISSING, TRAINED_ON, UNKNOWN_DATA, UNKNOWN_DATA_NOTE
from scp_jax.metrics.scores import Scoring
from scp_jax.runtime import hosts
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.files import digest
from scp_jax.storage import matcher_file
from scp_jax.storage.results import Results, Sample, StageResult
from scp_jax.storage.saved_model import SavedModel
from scp_jax.storage.training_data import UNKNOWN

log = logging.getLogger(__name__)

_SCORED_SPLITS = ("val", "test")
_SAMPLES_SHOWN = 4


def evaluate_split(
    models: Sequence[SavedModel], split: str, dataset: Dataset, is_own: bool
) -> Evaluation:
    """Captions a split of `dataset`, or "all". It `is_own` if it is the first model's own data."""
    first = models[0]
    for model in models:
        if model.spec.language.vocabulary != first.spec.language.vocabulary:
            raise UserError(
                f"{model.name} and {first.name} have different vocabularies. An "
                "ensemble's models need the same training captions and text.min_count."
            )
    inputs = []
    # A test server wants a caption for every image, with references or without.
    examples = dataset.examples + (() if is_own else dataset.uncaptioned)
    dataset = dataset.with_examples([e for e in examples if split in (e.split, "all")])
    if not dataset.examples:
        present = ", ".join(sorted({example.split for example in examples}))
        raise UserError(f"The data has no {split} images. Give --split one of: {present}, all.")
    trained_on = frozenset().union(*(model.training_data().trained_on for model in models))
    # Other data's features go to a scratch folder, since their names may clash with the run's.
    with tempfile.TemporaryDirectory(prefix="scp-jax-") as scratch:
        for model in models:
            config = model.spec.config
            own = model.run_folder and config.data.annotations == first.spec.config.data.annotations
            if not (is_own and own):
                kind = [each.spec.features for each in models].index(model.spec.features)
                config = changed(config, {"data.features": f"{scratch}/{kind}"})
            read, dataset = _inputs(model, dataset, config)
            inputs.append(read)
        for read in inputs if split in _SCORED_SPLITS else ():
            dataset = without_trained_on(dataset, trained_on, read.store.entries)
        if not dataset.examples:
            raise UserError(
                f"The model has trained on every {split} image, so it has no {split} score. "
                "Give other images, or --split all for a score that says so."
            )
        done = _evaluate(models, inputs, dataset)
    seen = among(trained_on, (e for e in dataset.examples if e.captions), inputs[0].store.entries)
    if UNKNOWN in trained_on:
        log.warning(UNKNOWN_DATA_NOTE)
    counts = {MISSING: dataset.missing(split), TRAINED_ON: len(seen)}
    return replace(done, counts=counts | {UNKNOWN_DATA: int(UNKNOWN in trained_on)})


def explain(model: SavedModel, chosen: Dataset) -> Evaluation:
    """Captions some of the run's own images, and says where their regions are."""
    inputs, chosen = _inputs(model, chosen, model.spec.config)
    done = _evaluate([model], [inputs], chosen, Output(attention=True))
    stored = inputs.store.read_regions([example.name for example in done.examples])
    pairs = zip(done.predictions, stored, strict=True)
    placed = [replace(prediction, boxes=regions.boxes) for prediction, regions in pairs]
    return replace(done, predictions=placed)


def _evaluate(
    models: Sequence[SavedModel],
    inputs: Sequence[Inputs],
    dataset: Dataset,
    output: Output = Output(),
) -> Evaluation:
    predictor = Predictor([model.spec for model in models], matcher=models[0].matcher())
    return evaluate(
        predictor, [model.params() for model in models], inputs, dataset.examples, output
    )


def _inputs(model: SavedModel, dataset: Dataset, config: Config) -> tuple[Inputs, Dataset]:
    """What the model reads of `dataset`, and the part of it that can be read."""
    objects = model.objects(dataset, own_data=bool(model.run_folder))
    store, dataset = prepare_features(dataset, config, model.run_folder or Path())
    model.check_features(store.spec)
    return Inputs(store, objects, model.index(), config.data.text_noise), dataset


def score_stage(name: str, setup: Setup, predictor: Predictor) -> StageResult:
    results, checkpoints = Results(setup.folder.path), setup.folder.checkpoints(name)
    best = checkpoints.best()
    assert best is not None
    unknown = {UNKNOWN_DATA: 1} if UNKNOWN in setup.data.trained_on else {}
    source = {
        **unknown,
        "checkpoint": asdict(best),
        "decode": asdict(predictor.decode),
        "data": _data_digest(setup.dataset, setup.inputs),
        "missing": [setup.dataset.missing(split) for split in _SCORED_SPLITS],
    }
    matcher, folder = predictor.decode.match_weight and predictor.matcher, setup.folder.path
    is_fitted = not matcher or hosts.together(lambda: matcher_file.is_fitted(folder, name))
    if is_fitted and (stored := results.current(name, source)):
        return stored
    params = checkpoints.best_params(setup.spec.shapes)
    if matcher:
        weights = validated_weights(predictor, params, setup.inputs, setup.dataset.split("val"))
        predictor, fitted = predictor.weighted(weights), matcher._replace(weights=weights)
    splits = {
        split: replace(
            evaluate(predictor, [params], [setup.inputs], examples),
            counts={MISSING: setup.dataset.missing(split), **unknown},
        )
        for split in _SCORED_SPLITS
        if (examples := setup.dataset.split(split))
    }
    scoring = Scoring(validation_metric=setup.spec.config.validation_metric)
    scores = {split: evaluation.scores(scoring) for split, evaluation in splits.items()}
    shown = splits.get("test") or splits.get("val")
    diagnostics = {split: evaluation.diagnostics() for split, evaluation in splits.items()}
    result = StageResult(source, scores, _samples(shown) if shown else [], diagnostics)
    captions = {split: evaluation.coco_results() for split, evaluation in splits.items()}
    hosts.on_first(lambda: results.write(name, result, captions))
    if matcher:
        hosts.on_first(lambda: matcher_file.write_matcher(folder, fitted, name))
    return result


def _data_digest(dataset: Dataset, inputs: Inputs) -> str:
    scored = [
        (e.name, e.split, e.captions, inputs.store.entries[e.name].fingerprint)
        for e in dataset.examples
        if e.split in _SCORED_SPLITS
    ]
    if inputs.objects and (found := inputs.objects.detections):
        return digest([scored, [(d.labels, d.boxes.tolist()) for d in found.values()]])
    return digest(scored)


def _samples(evaluation: Evaluation) -> list[Sample]:
    pairs = zip(evaluation.examples[:_SAMPLES_SHOWN], evaluation.predictions, strict=False)
    return [
        Sample(e.name, p.caption, e.captions[0], [c.word for c in p.concepts]) for e, p in pairs
    ]
