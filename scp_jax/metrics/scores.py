"""Scores captions with pycocoevalcap's scorers."""

import functools
import itertools
import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from scp_jax.metrics.java import ScorerError, stanford_tokenize
from scp_jax.metrics.meteor import meteor
from scp_jax.metrics.score import Score, Scores
from scp_jax.metrics.spice import spice
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.registry import Registry
from scp_jax.text.unspaced import is_unspaced
from scp_jax.text.words import spaced_tokens

log = logging.getLogger(__name__)

Texts = Sequence[str]


@dataclass(frozen=True)
class Scoring:
    """How to score. The default needs no Java."""

    metrics: tuple[str, ...] = ("bleu", "rouge", "cider")
    official: bool = False
    time_limit: float | None = None  # For each Java program, in seconds.
    may_download: bool = False  # SPICE's libraries, which are large.
    validation_metric: str = "CIDEr"
    instances: str = ""  # COCO's instance annotations, for CHAIR.
    judge: str = ""  # The image-text model that gives a score such as CLIPScore.


def numbered(candidates: Texts, references: Sequence[Texts]) -> tuple[dict, dict]:
    """Keys references and candidates by number, as pycocoevalcap's scorers take them."""
    truth = {i: list(texts) for i, texts in enumerate(references)}
    return truth, {i: [text] for i, text in enumerate(candidates)}


def _bleu(candidates: Texts, references: Sequence[Texts], _: float) -> dict[str, Score]:
    bleu = zip(*Bleu(4).compute_score(*numbered(candidates, references), verbose=0), strict=True)
    return {f"BLEU-{order}": Score(*own) for order, own in enumerate(bleu, start=1)}


def _rouge(candidates: Texts, references: Sequence[Texts], _: float) -> dict[str, Score]:
    return {"ROUGE-L": Score(*Rouge().compute_score(*numbered(candidates, references)))}


def _cider(candidates: Texts, references: Sequence[Texts], _: float) -> dict[str, Score]:
    if len(candidates) < 2 or not any(map(any, references)):
        raise ScorerError("it weighs words by their rarity, which needs two images or more.")
    return {"CIDEr": Score(*Cider().compute_score(*numbered(candidates, references)))}


Scorer = Callable[[Texts, Sequence[Texts], float], dict[str, Score]]
# Each metric's name in papers, its scorer, and the seconds that an image adds to its time limit.
METRICS: dict[str, tuple[str, Scorer, float]] = {
    "bleu": ("BLEU", _bleu, 0),
    "meteor": ("METEOR", meteor, 0.05),
    "rouge": ("ROUGE-L", _rouge, 0),
    "cider": ("CIDEr", _cider, 0),
    "spice": ("SPICE", spice, 2),
}
_BASE_SECONDS = 300

Metric = Callable[[Texts, Sequence[Texts]], float]
# What may pick the best checkpoint. Ours are computed anyway, so they need no function here.
VALIDATION_METRICS: Registry[Metric | None] = Registry(
    "metric", dict.fromkeys(("CIDEr", "BLEU-1", "BLEU-2", "BLEU-3", "BLEU-4", "ROUGE-L"))
)


def score_captions(candidates: Texts, references: Sequence[Texts], scoring: Scoring) -> Scores:
    """Each metric's total, and the user's own validation metric if there is one."""
    scores = totals(score_images(candidates, references, scoring))
    if own := VALIDATION_METRICS[name := scoring.validation_metric]:
        scores[name] = float(own(candidates, references))
        if not math.isfinite(scores[name]):
            raise UserError(f"The metric {name!r} gave {scores[name]}. It must give a number.")
    return scores


def totals(scores: Mapping[str, Score]) -> Scores:
    return {metric: score.total for metric, score in scores.items()}


def score_images(
    candidates: Texts, references: Sequence[Texts], scoring: Scoring
) -> dict[str, Score]:
    """Scores on the papers' scale (x100). A metric that cannot be had is absent, with a warning."""

    def seconds(per_image: float) -> float:
        return scoring.time_limit or _BASE_SECONDS + per_image * len(candidates)

    texts = [*itertools.chain.from_iterable(references), *candidates]
    if scoring.official:
        try:
            official = stanford_tokenize(texts, seconds(0.01))
        except ScorerError as error:
            raise ScorerError(f"--official cannot run Stanford's tokenizer: {error}") from None
        # It takes a sentence of an unspaced script for one word.
        pairs = zip(texts, official, strict=True)
        tokenized: Iterator[str] = (spaced_tokens(t) if is_unspaced(t) else o for t, o in pairs)
    else:
        tokenized = map(spaced_tokens, texts)
    truth = [list(itertools.islice(tokenized, len(own))) for own in references]
    guesses = list(tokenized)

    scores: dict[str, Score] = {}
    for name, (title, scorer, per_image) in METRICS.items():
        if name in scoring.metrics:
            if scorer is spice:
                scorer = functools.partial(spice, may_download=scoring.may_download)
            try:
                scores |= scorer(guesses, truth, seconds(per_image))
            except ScorerError as error:
                log.warning("No %s: %s", title, error)
    return {metric: score.in_percent() for metric, score in scores.items()}
