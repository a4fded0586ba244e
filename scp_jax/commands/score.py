"""Scores any system's captions against references."""

import argparse

from scp_jax.commands.options import (
    add_column_options,
    add_scoring_options,
    path,
    read_dataset,
    read_scoring_options,
)
from scp_jax.commands.tables import print_scores
from scp_jax.metrics.counts import MISSING
from scp_jax.runtime.errors import UserError


def add_options(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("--references", required=True, metavar="R", help="any annotation file")
    parser.add_argument(
        "--candidates",
        required=True,
        type=path,
        metavar="C",
        help="one caption a picture: COCO results, a table or JSON lines",
    )
    add_scoring_options(parser)
    add_column_options(parser)


def run(options: argparse.Namespace) -> int:
    from scp_jax.data.annotations.candidates import read_candidates
    from scp_jax.metrics.scores import score_captions

    scoring = read_scoring_options(options)
    references = read_dataset([options.references], None, options).checked()
    examples, captions = zip(*read_candidates(options.candidates, references), strict=True)
    scores = score_captions(captions, [example.captions for example in examples], scoring)
    if not scores:
        raise UserError("No metric could be computed, for the reasons above.")
    # Candidates for one named split are taken for that split's.
    if len(splits := {e.split for e in examples}) == 1 and all(e.is_required for e in examples):
        split = splits.pop()
        if missing := len(references.split(split)) + references.missing(split) - len(examples):
            scores[MISSING] = missing
    print_scores(scores, len(examples), options.json)
    return 0
