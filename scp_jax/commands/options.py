"""The options that several commands share."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from scp_jax.commands.tables import ROW_FORMATS
from scp_jax.config_files import find_config, load_config, shipped_configs
from scp_jax.runtime.errors import UserError, choose
from scp_jax.runtime.gcs import location

if TYPE_CHECKING:
    from scp_jax.config import Config
    from scp_jax.datasets.dataset import Dataset
    from scp_jax.metrics.scores import Scoring

_OVERRIDE = "--config."
_METRICS = "bleu,rouge,cider,meteor,spice"
MODEL_HELP = "a run folder, an exported folder, a Hub name, or bundled"


def add_config_options(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="C",
        help=f"a config file, or one of: {', '.join(shipped_configs())}; "
        "change any setting with --config.KEY=VALUE",
    )
    parser.set_defaults(command=[*parser.prog.split(), *argv])  # For the run's record.
    # Any key is taken here, so that the config's own check can name the nearest valid one.
    for flag in {word.partition("=")[0] for word in argv if word.startswith(_OVERRIDE)}:
        parser.add_argument(flag, dest=flag, help=argparse.SUPPRESS)


def add_workdir_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir",
        metavar="W",
        help="the run folder, here or on gs:// (default: runs/NAME_OF_CONFIG)",
    )


def add_stage_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stage",
        metavar="STAGE",
        help="xe or scst: the stage whose weights to use (default: the best on validation)",
    )


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add_stage_option(parser)
    parser.add_argument("--beam", metavar="K", help="the beam size (default: the run's own)")
    parser.add_argument(
        "--samples",
        metavar="N",
        help="sample N captions, and choose the beam's caption that is most like them",
    )
    parser.add_argument(
        "--match-weight",
        metavar="W",
        help="how much a caption's match with the image counts; 0 turns it off",
    )
    parser.add_argument(
        "--detections",
        type=path,
        metavar="FILE",
        help="the objects detected in the images, for an nbt model",
    )


def read_model_options(options: argparse.Namespace) -> dict[str, object]:
    return {
        "decode.beam_size": options.beam,
        "decode.samples": options.samples,
        "decode.match_weight": options.match_weight,
        "data.detections": options.detections,
    }


def path(text: str) -> Path:
    return Path(text).expanduser()


def check_output(output: Path | None, *inputs: object) -> None:
    """Refuses to write over a file that the command reads."""
    from scp_jax.datasets.annotations.read import annotation_paths

    read = (file for text in inputs if text for file in annotation_paths(str(text)))
    if output and output.exists() and any(file.exists() and output.samefile(file) for file in read):
        raise UserError(f"{output} is read by this command, and would be lost. Give another name.")


def read_workdir(options: argparse.Namespace) -> Path:
    if options.workdir is None:
        return Path("runs") / find_config(options.config).stem
    return location(options.workdir)


def read_overrides(options: argparse.Namespace) -> dict[str, str]:
    given = vars(options).items()
    return {flag.removeprefix(_OVERRIDE): v for flag, v in given if flag.startswith(_OVERRIDE)}


def read_config(options: argparse.Namespace, workdir: Path | None = None) -> "Config":
    begun = None
    if workdir and workdir.exists():  # A new run's mistakes show without the wait for JAX.
        from scp_jax.storage.run_folder import begun_config

        begun = begun_config(workdir)
    overrides = read_overrides(options)
    config = load_config(options.config, overrides, begun)
    if not begun:
        from scp_jax.config import refuse_unread

        refuse_unread(config, overrides)
    return config


def add_column_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("where the fields have unusual names, or two readings fit")
    group.add_argument("--image-column", default="", metavar="NAME", help="the file names")
    group.add_argument("--caption-column", default="", metavar="NAME[,NAME]", help="the captions")
    group.add_argument(
        "--split-column",
        default="",
        metavar="NAME",
        help="train, val or test; `none` ignores the splits",
    )
    group.add_argument(
        "--records-key", default="", metavar="KEY[,KEY]", help="where a JSON file's records lie"
    )
    group.add_argument(
        "--caption-per",
        default="auto",
        choices=("auto", "line", "file"),
        help="whether a text file holds a caption on each line, or is one caption",
    )


def read_dataset(
    annotations: Sequence[str],
    images: Path | None,
    options: argparse.Namespace,
    **settings: Any,
) -> "Dataset":
    """`settings` are those of `Columns` that are no options."""
    from scp_jax.datasets.annotations.columns import Columns
    from scp_jax.datasets.annotations.read import annotation_paths, read_annotations

    paths = [path for text in annotations for path in annotation_paths(text)]
    return read_annotations(paths, images, Columns.of(options, **settings))


def add_judge_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--judge",
        default="",
        type=str.lower,
        choices=("clip", "siglip", "siglip2"),
        help="also score how well each caption fits its image; clip gives CLIPScore",
    )


def add_grounding_options(parser: argparse.ArgumentParser) -> None:
    add_judge_option(parser)
    parser.add_argument(
        "--instances",
        default="",
        metavar="FILE",
        help="also score hallucinated objects (CHAIR), from COCO's instance annotations",
    )


def read_grounding_options(options: argparse.Namespace) -> "Scoring":
    from scp_jax.datasets.annotations.read import annotation_paths
    from scp_jax.metrics.scores import Scoring

    for file in annotation_paths(options.instances):
        if not file.is_file():
            raise UserError(f"--instances: {file} is not a file. Check its name.")
    return Scoring(instances=options.instances, judge=options.judge)


def add_scoring_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metrics",
        help=f"the metrics that use references (default: {_METRICS}); "
        "spice downloads 387 MB once, and only if you name it here",
    )
    add_grounding_options(parser)
    parser.add_argument(
        "--per-image",
        type=path,
        metavar="FILE",
        help="also write each image's scores to this .csv, .json or .jsonl file",
    )
    parser.add_argument(
        "--official", action="store_true", help="tokenize with Stanford's Java tokenizer"
    )
    parser.add_argument(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="the time limit of each scorer that runs in Java",
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def read_scoring_options(options: argparse.Namespace) -> "Scoring":
    from scp_jax.metrics.scores import METRICS

    known = {
        spelling.lower(): name for name, entry in METRICS.items() for spelling in (name, entry[0])
    }
    is_named = options.metrics is not None
    names = (options.metrics if is_named else _METRICS).lower().replace(",", " ").split() or [""]
    if options.time_limit is not None and not 0 < options.time_limit < 1e7:
        raise UserError("--time-limit must be a number of seconds above 0, such as 600.")
    if (file := options.per_image) and (file.is_dir() or file.suffix.lower() not in ROW_FORMATS):
        raise UserError(f"--per-image cannot write {file}. Give a .csv, .json or .jsonl file.")
    metrics = tuple(
        choose(known | {n: n for n in ("chair", "clipscore")}, n, "--metrics") for n in names
    )
    if "chair" in metrics and not options.instances:
        raise UserError("CHAIR needs COCO's instance annotations. Add --instances FILE.")
    return dataclasses.replace(
        read_grounding_options(options),
        metrics=metrics,
        official=options.official,
        time_limit=options.time_limit,
        may_download=is_named,
        judge=options.judge or ("clip" if "clipscore" in metrics else ""),
    )
