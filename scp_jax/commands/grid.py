"""Trains a config's grid of experiments and compares them. Run it again to resume."""

import argparse
import json
import logging

from scp_jax.commands import compare
from scp_jax.commands.options import (
    add_config_options,
    add_workdir_option,
    read_overrides,
    read_workdir,
)
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError

log = logging.getLogger(__name__)


def add_options(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_config_options(parser, argv)
    add_workdir_option(parser)
    parser.add_argument("--only", metavar="ROW[,ROW]", help="train and compare just these rows")
    compare.add_output_options(parser)


def run(options: argparse.Namespace) -> int:
    from scp_jax.config_files import read_grid
    from scp_jax.storage.run_folder import begun_config

    workdir = read_workdir(options)
    overrides = {"data.features": str(workdir / "features")} | read_overrides(options)
    only = [name.strip() for name in options.only.split(",")] if options.only else None
    configs = read_grid(options.config, overrides, only, lambda name: begun_config(workdir / name))

    import jax

    from scp_jax.jobs.checks import check_names
    from scp_jax.jobs.compare import compare as compare_runs
    from scp_jax.jobs.train import train_run

    for name, config in configs.items():
        try:
            check_names(config)
        except UserError as error:
            raise UserError(f"In {name}, {error}") from None
    # Every row gets its first seed before any gets a second, so that a part is of use.
    for count, name in enumerate(sorted(configs, key=lambda name: configs[name].seed), 1):
        log.info("Run %d of %d: %s", count, len(configs), name)
        train_run(configs[name], workdir / name, options.command)
        jax.clear_caches()  # Each run's programs would stay in memory.
    comparison = compare_runs([workdir / name for name in configs], options.split)
    files.write_json(workdir / f"comparison-{options.split}.json", comparison)
    files.write_text(workdir / f"comparison-{options.split}.md", compare.tables(comparison) + "\n")
    print(json.dumps(comparison) if options.json else compare.tables(comparison))
    return 0
