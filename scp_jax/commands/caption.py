"""Captions images."""

import argparse
import dataclasses
import json
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from scp_jax.commands.options import (
    MODEL_HELP,
    add_judge_option,
    add_model_options,
    path,
    read_model_options,
)
from scp_jax.commands.tables import write_csv_row
from scp_jax.runtime.errors import UserError

if TYPE_CHECKING:
    from scp_jax.jobs.caption import Outcome

log = logging.getLogger(__name__)

_ONE_LINE = str.maketrans({"\n": "\\n", "\r": "\\r", "\t": "\\t"})


def add_options(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "images",
        nargs="+",
        type=path,
        metavar="IMAGE_OR_DIR",
        help="image files, or folders of them, or Parquet or tar files with images inside",
    )
    parser.add_argument(
        "--image-column",
        default="",
        metavar="NAME",
        help="which images, where a record has several",
    )
    parser.add_argument("--model", default="bundled", help=f"{MODEL_HELP} (the default)")
    add_model_options(parser)
    for flag, name, meaning in (
        ("--with", "wanted", "must"),
        ("--without", "unwanted", "must not"),
    ):
        text = f"the caption {meaning} have this word; repeat the option for more words"
        parser.add_argument(flag, dest=name, action="append", default=[], metavar="WORD", help=text)
    parser.add_argument(
        "--sentence", action="store_true", help="write sentences, with capitals and a full stop"
    )
    parser.add_argument(
        "--top", type=int, default=0, metavar="N", help="give the N best captions of each image"
    )
    add_judge_option(parser)
    parser.add_argument(
        "--sidecar", action="store_true", help="write photo.txt beside each image that has none"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="with --sidecar, also replace existing text files"
    )
    parser.add_argument(
        "--report", type=path, metavar="FILE", help="also write a page with graphs and attention"
    )
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument(
        "--json", action="store_true", help="print a JSON line per image, with its concept graph"
    )
    formats.add_argument("--csv", action="store_true", help="print a table for a spreadsheet")


def run(options: argparse.Namespace) -> int:
    if options.overwrite and not options.sidecar:
        raise UserError("--overwrite replaces sidecar files. Add --sidecar, or leave it out.")
    from scp_jax.datasets.given_images import find_images, named
    from scp_jax.datasets.image_files import ImageFile
    from scp_jax.inference.prediction import Output
    from scp_jax.jobs.caption import CaptionJob, Outcome
    from scp_jax.runtime.progress import beside_bars, stream_bar
    from scp_jax.storage.saved_model import open_model

    output = Output(bool(options.report), options.sentence, options.top)
    # As text, the names of a million images are still small.
    names, stored = find_images(options.images, options.image_column)
    if stored and options.sidecar:
        raise UserError(
            f"{next(iter(stored))} can have no sidecar, as it is no file. Use --csv or --json."
        )
    sidecars, refused = _plan_sidecars(names if options.sidecar else [], options.overwrite)
    names = [*sidecars] if options.sidecar else names
    for file, error in refused:
        _print(Outcome(str(file), ImageFile(file), error), options)
    if not names:
        return int(bool(refused))
    if options.report:
        from scp_jax.report import page

        page.check_target(options.report, len(names))
    model = open_model(options.model, options.stage, read_model_options(options))
    job, failed, shown = CaptionJob(model, options.judge, len(names)), bool(refused), []
    outcomes = job(named(names, stored), options.wanted, options.unwanted, output)
    if options.csv:
        more = ["rank", "probability"] * bool(options.top) + [job.score_name] * bool(options.judge)
        write_csv_row(sys.stdout, ["image", "caption", "log_probability", "concepts", *more])
    with stream_bar("caption", len(names), "image") as bar:
        for outcome in outcomes:
            if options.sidecar:
                outcome = _written(outcome, Path(sidecars[outcome.name]), options.overwrite)
            failed |= isinstance(outcome.result, UserError)
            with beside_bars():
                _print(outcome, options)
            bar.update()
            shown += [outcome] if options.report else []
    if options.report:
        page.write_captions_page(options.report, model, shown, job.bias)
    return int(failed)


def _plan_sidecars(
    names: list[str], overwrite: bool
) -> tuple[dict[str, str], list[tuple[Path, UserError]]]:
    """Returns the sidecar of each image that needs one, and the images that cannot have one."""
    from scp_jax.datasets.sidecars import sidecars_to_write

    sidecars, refused = {}, []
    for image, target in sidecars_to_write(map(Path, names), overwrite):
        if isinstance(target, UserError):
            refused.append((image, target))
        else:
            sidecars[str(image)] = str(target)
    if kept := len(set(names)) - len(sidecars) - len(refused):
        log.info(f"{kept:,} image(s) have a text file already. --overwrite would replace those.")
    return sidecars, refused


def _written(outcome: "Outcome", sidecar: Path, overwrite: bool) -> "Outcome":
    """Writes an image's sidecar. If that fails, it is this image's error alone."""
    from scp_jax.datasets.sidecars import write_sidecar

    try:
        if not isinstance(outcome.result, UserError):
            write_sidecar(sidecar, outcome.result.caption, overwrite)
    except UserError as error:
        return dataclasses.replace(outcome, result=error)
    return outcome


def _print(outcome: "Outcome", options: argparse.Namespace) -> None:
    file, result, scores = outcome.name, outcome.result, outcome.scores
    if isinstance(result, UserError):
        print(f"error: {result}", file=sys.stderr)
    if options.json:
        print(json.dumps(outcome.as_json()))
    elif not isinstance(result, UserError):
        rounded, words = [round(x, 1) for x in scores.values()], [c.word for c in result.concepts]
        captions = [(a.text, a.log_probability, a.probability) for a in result.alternatives]
        captions = captions or [(result.caption, result.log_probability, 0.0)]
        for rank, (text, log_probability, probability) in enumerate(captions, start=1):
            ranked = [rank, float(f"{probability:.4g}")] if options.top else []
            judge = rounded if rank == 1 else [""] * len(rounded)  # It reads only the best caption.
            if options.csv:
                cells = file, text, round(log_probability, 4), words, *ranked, *judge
                write_csv_row(sys.stdout, cells)
            else:
                print(file, text.translate(_ONE_LINE), *ranked[1:], *judge, sep="\t")
    sys.stdout.flush()  # A pipe would hold the lines back.
