"""The options that say which config to use and where to work."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from scp_jax.config_files import find_config, load_config, shipped_configs
from scp_jax.runtime.gcs import location

if TYPE_CHECKING:
    from scp_jax.config import Config

_OVERRIDE = "--config."
MODEL_HELP = "a run folder, an exported folder, a Hub name, or bundled"


def add_config_options(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument(
        "--config",
        required=True,
        metavar="C",
        help=f"a config file, or one of: {', '.join(shipped_configs())}; "
        "change any setting with --config.KEY=VALUE",
    )
    # Any key is taken here, so that the config's own check can name the nearest valid one.
    for flag in {word.partition("=")[0] for word in argv if word.startswith(_OVERRIDE)}:
        parser.add_argument(flag, dest=flag, help=argparse.SUPPRESS)


def add_workdir_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--workdir",
        type=location,
        metavar="W",
        help="the run folder, here or on gs:// (default: runs/NAME_OF_CONFIG)",
    )


def add_stage_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stage", choices=("xe", "scst"), help="whose best checkpoint (default: the last stage's)"
    )


def add_model_options(parser: argparse.ArgumentParser) -> None:
    add_stage_option(parser)
    parser.add_argument("--beam", metavar="K", help="the beam size (default: the run's own)")
    parser.add_argument(
        "--samples", metavar="N", help="choose the beam's caption that is most like N drawn ones"
    )
    parser.add_argument(
        "--detections", type=path, metavar="FILE", help="the pictures' objects, for an nbt model"
    )


def read_model_options(options: argparse.Namespace) -> dict[str, object]:
    decode = {"decode.beam_size": options.beam, "decode.samples": options.samples}
    return decode | {"data.detections": options.detections}


def path(text: str) -> Path:
    return Path(text).expanduser()


def read_workdir(options: argparse.Namespace) -> Path:
    return options.workdir or Path("runs") / find_config(options.config).stem


def read_overrides(options: argparse.Namespace) -> dict[str, str]:
    given = vars(options).items()
    return {flag.removeprefix(_OVERRIDE): v for flag, v in given if flag.startswith(_OVERRIDE)}


def read_config(options: argparse.Namespace) -> "Config":
    return load_config(options.config, read_overrides(options))
