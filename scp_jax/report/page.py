"""Gathers what a page shows, and writes it."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from scp_jax.config import CAPTION_STAGES, flatten
from scp_jax.datasets.dataset import Dataset
from scp_jax.jobs.caption import Outcome
from scp_jax.jobs.evaluate import explain
from scp_jax.jobs.grounding import Grounding
from scp_jax.metrics.counts import cell
from scp_jax.metrics.score import Score
from scp_jax.metrics.scores import Scoring, score_images, totals
from scp_jax.report import curves
from scp_jax.report.cards import Card, make_card, outcome_card
from scp_jax.report.templates import render
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError
from scp_jax.storage.results import Results
from scp_jax.storage.run_folder import RunFolder, check_stage
from scp_jax.storage.saved_model import SavedModel, open_model

log = logging.getLogger(__name__)

MAX_IMAGES = 2000  # About 80 MB, which a browser still opens.
_BEST, _WORST, _RANDOM = 12, 12, 36


def check_target(target: Path, images: int = 0) -> None:
    if target.suffix.lower() not in (".html", ".htm") or target.is_dir():
        raise UserError(f"The report would be written to {target}. Give a file that ends in .html.")
    if images > MAX_IMAGES:
        raise UserError(f"A report holds {MAX_IMAGES:,} images, not {images:,}. Give fewer.")


def write_captions_page(
    target: Path, model: SavedModel, outcomes: Sequence[Outcome], note: str
) -> None:
    galleries = {f"By {model.name}": [outcome_card(own, model.spec.features) for own in outcomes]}
    _write(target, title="Captions", galleries=galleries, note=note)


def write_run_page(target: Path, workdir: Path, stage: str | None, scoring: Scoring) -> None:
    """Writes a run's report. One still training shows its curves and the stages scored so far."""
    config, results = RunFolder(workdir).read().config, Results(workdir)
    scores = {name: own for name in CAPTION_STAGES if (own := results.scores(name))}
    check_stage(stage)
    best = RunFolder(workdir).best_stage()
    stage = stage or (best if best in scores else next(reversed(scores), best))
    weights = (
        RunFolder(workdir).why_best() if stage == best else f"the weights after {stage.upper()}"
    )
    galleries, note = {}, ""
    if stage in scores:
        split = "test" if "test" in scores[stage] else "val"
        try:
            model = open_model(str(workdir), stage)
            scored = _scored(model, split, results.captions(stage, split))
            grounding = Grounding(scored, scoring)
            captions = {name: _captions(results, name, split, scored) for name in scores}
            grounded = {name: grounding.scores(own) for name, own in captions.items() if own}
            for name in grounded:
                scores[name][split] |= totals(grounded[name])
            facts = _facts(scored, captions[stage], grounded[stage], grounding)
            galleries = _galleries(model, scored, facts)
            note = f"Images of the {split} split, captioned with {weights}."
            log.info("%s", note)
            note += f" {grounding.bias('this run', model.spec.features)}"
        except UserError as error:
            if scoring.instances or scoring.judge:
                raise
            note = f"There is no gallery: {error}"
    else:
        note = f"There is no gallery: {stage.upper()} has not been scored yet."
    if not galleries:
        log.warning("%s", note)
    rows = {f"{name.upper()}, {s}": own for name in scores for s, own in scores[name].items()}
    _write(
        target,
        title=workdir.name or "Run",
        scores=rows,
        metrics=list(dict.fromkeys(metric for own in rows.values() for metric in own)),
        cell=cell,
        curves=curves.read_curves(workdir / "log.jsonl"),
        settings=flatten(config),
        galleries=galleries,
        note=note,
    )


def _scored(model: SavedModel, split: str, captions: Mapping[int | str, str]) -> Dataset:
    """The run's data, with only the images of `split` that have a stored caption."""
    dataset = model.own_data()
    examples = [example for example in dataset.split(split) if example.image_id in captions]
    if len(examples) < 2:
        raise UserError(f"the annotations have fewer than two of the run's {split} images.")
    return dataset.with_examples(examples)


def _captions(results: Results, stage: str, split: str, scored: Dataset) -> list[str]:
    """A stage's caption of each image, or none at all if it lacks one."""
    stored = results.captions(stage, split) if split in results.scores(stage) else {}
    captions = [stored[e.image_id] for e in scored.examples if e.image_id in stored]
    return captions if len(captions) == len(scored.examples) else []


def _facts(
    scored: Dataset, captions: Sequence[str], grounded: Mapping[str, Score], grounding: Grounding
) -> list[dict[str, Any]]:
    """What each image's card says of its caption."""
    references = [example.captions for example in scored.examples]
    scores = score_images(captions, references, Scoring(("cider",)))
    scores |= {metric: own for metric, own in grounded.items() if not metric.startswith("CHAIR")}
    hallucinated = grounding.hallucinated(captions) or [[]] * len(captions)
    return [
        {"scores": {metric: own.each[n] for metric, own in scores.items()}, "hallucinated": wrong}
        for n, wrong in enumerate(hallucinated)
    ]


def _galleries(
    model: SavedModel, dataset: Dataset, facts: Sequence[Mapping[str, Any]]
) -> dict[str, list[Card]]:
    """Picks images to show by their stored captions, and captions only those again."""
    examples, cider = dataset.examples, np.array([own["scores"]["CIDEr"] for own in facts])
    ranked, third = np.argsort(-cider, kind="stable"), -(-len(examples) // 3)
    best, rest = np.split(ranked, [min(_BEST, third)])
    worst, rest = np.split(rest[::-1], [min(_WORST, third)])
    drawn = np.random.default_rng(0).permutation(rest)[:_RANDOM]
    chosen = {"Random": drawn, "Best": best, "Worst": worst}
    shown = dataset.with_examples([examples[n] for own in chosen.values() for n in own])
    cards = _cards(model, shown)
    return {
        title: [
            dataclasses.replace(cards[examples[n].name], **facts[n])
            for n in own
            if examples[n].name in cards
        ]
        for title, own in chosen.items()
    }


def _cards(model: SavedModel, shown: Dataset) -> dict[str, Card]:
    evaluation, images = explain(model, shown), shown.images()
    return {
        e.name: dataclasses.replace(
            make_card(e.name, images[e.name], prediction, model.spec.features),
            references=e.captions,
        )
        for e, prediction in zip(evaluation.examples, evaluation.predictions, strict=True)
    }


def _write(target: Path, **content: Any) -> None:
    html = render("page.html", **content, chart_width=curves.WIDTH, chart_height=curves.HEIGHT)
    with files.atomic_writer(target) as file:
        file.write(html.encode(errors="replace"))  # A file's name need not be UTF-8.
