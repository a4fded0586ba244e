"""Writes a run's curves, scores and images as one HTML file."""

import argparse

from scp_jax.commands.options import add_grounding_options, add_stage_option, read_grounding_options
from scp_jax.runtime.gcs import location


def add_options(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    parser.add_argument("workdir", type=location, metavar="W", help="the run folder")
    parser.add_argument("--output", type=location, metavar="FILE", help="(default: W/report.html)")
    add_stage_option(parser)
    add_grounding_options(parser)


def run(options: argparse.Namespace) -> int:
    from scp_jax.report import page

    target = options.output or options.workdir / "report.html"
    page.check_target(target)
    page.write_run_page(target, options.workdir, options.stage, read_grounding_options(options))
    print(target)
    return 0
