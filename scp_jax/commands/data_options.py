"""The options that say how to read annotations, and how to score."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from scp_jax.runtime.errors import UserError, choose

if TYPE_CHECKING:
    from scp_jax.data.dataset import Dataset
    from scp_jax.metrics.scores import Scoring


def add_column_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for tables whose columns have unusual names")
    group.add_argument("--image-column", default="", metavar="NAME")
    group.add_argument("--caption-column", default="", metavar="NAME[,NAME]")
    group.add_argument("--split-column", default="", metavar="NAME")


def read_dataset(
    annotations: Sequence[str], images: Path | None, options: argparse.Namespace
) -> "Dataset":
    from scp_jax.data.annotations.columns import Columns
    from scp_jax.data.annotations.read import annotation_paths, read_annotations

    columns = Columns(options.image_column, options.caption_column, options.split_column)
    paths = [path for text in annotations for path in annotation_paths(text)]
    return read_annotations(paths, images, columns)


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics", default="bleu,rouge,cider,meteor,spice", help="(default: %(default)s)"
    )
    parser.add_argument(
        "--official", action="store_true", help="tokenize with Stanford's Java tokenizer"
    )
    parser.add_argument(
        "--time-limit", type=float, metavar="SECONDS", help="for each scorer that runs in Java"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def read_scoring_options(options: argparse.Namespace) -> "Scoring":
    from scp_jax.metrics.scores import METRICS, Scoring

    known = {
        spelling.lower(): name for name, entry in METRICS.items() for spelling in (name, entry[0])
    }
    names = options.metrics.lower().replace(",", " ").split() or [""]
    if options.time_limit is not None and not 0 < options.time_limit < 1e7:
        raise UserError("--time-limit must be a number of seconds above 0, such as 600.")
    metrics = tuple(choose(known, name, "--metrics") for name in names)
    return Scoring(metrics, options.official, options.time_limit)
