"""Captions pictures."""

import argparse
import csv
import dataclasses
import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scp_jax.commands.options import MODEL_HELP, add_model_options, path, read_model_options
from scp_jax.commands.tables import spreadsheet_text
from scp_jax.runtime.errors import UserError

if TYPE_CHECKING:
    from scp_jax.inference.prediction import Prediction


def add_options(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("pictures", nargs="+", type=path, metavar="PICTURE_OR_DIR")
    parser.add_argument("--model", default="bundled", help=f"{MODEL_HELP} (the default)")
    add_model_options(parser)
    for flag, name, meaning in (
        ("--with", "wanted", "must"),
        ("--without", "unwanted", "must not"),
    ):
        text = f"the caption {meaning} have this word; it may be given again"
        parser.add_argument(flag, dest=name, action="append", default=[], metavar="WORD", help=text)
    parser.add_argument(
        "--report", type=path, metavar="FILE", help="also write a page with graphs and attention"
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument(
        "--json", action="store_true", help="print a JSON line per picture, with its concept graph"
    )
    formats.add_argument("--csv", action="store_true", help="print a table for a spreadsheet")


def run(options: argparse.Namespace) -> int:
    from scp_jax.inference.captioning import PictureCaptioner
    from scp_jax.inference.trained import TrainedModel

    files = [file for given in options.pictures for file in _find_pictures(given)]
    if options.report:
        from scp_jax.report import page

        page.check_target(options.report, len(files))
    changes = read_model_options(options)
    model = TrainedModel(options.model, options.stage, changes, bool(options.report))
    results = PictureCaptioner(model)(files, options.wanted, options.unwanted)
    table = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    if options.csv:
        table.writerow(["image", "caption", "log_probability", "concepts"])
    failed, shown = False, []
    for file, result in zip(files, results, strict=True):
        if options.report:
            shown.append((file, result))
        if isinstance(result, UserError):
            failed = True
            print(f"error: {result}", file=sys.stderr)
            if options.json:
                print(json.dumps({"image": str(file), "error": str(result)}))
        elif options.json:
            print(json.dumps(_json_line(file, result)))
        elif options.csv:
            texts = str(file), result.caption, ", ".join(c.word for c in result.concepts)
            image, caption, concepts = map(spreadsheet_text, texts)
            table.writerow([image, caption, round(result.log_probability, 4), concepts])
        else:
            print(f"{file}\t{result.caption}")
    if options.report:
        page.write_captions_page(options.report, model, shown)
    return int(failed)


def _find_pictures(given: Path) -> list[Path]:
    from scp_jax.data.pictures import pictures_below

    found = list(pictures_below(given)) if given.is_dir() else [given]
    if not found:
        raise UserError(f"{given} holds no pictures. Give a folder with JPEG, PNG or HEIC files.")
    return found


def _json_line(file: Path, prediction: "Prediction") -> dict[str, Any]:
    return {
        "image": str(file),
        "caption": prediction.caption,
        "log_probability": prediction.log_probability,
        "concepts": [dataclasses.asdict(concept) for concept in prediction.concepts],
        "edges": [{"from": e.source, "to": e.target, "weight": e.weight} for e in prediction.edges],
    }
