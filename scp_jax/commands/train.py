"""Trains a captioner on a dataset and scores it. Run the same command again to resume."""

import argparse
import contextlib
import functools
import logging
import re
from pathlib import Path
from typing import TYPE_CHECKING

from scp_jax.commands.options import (
    add_config_options,
    add_workdir_option,
    read_config,
    read_workdir,
)
from scp_jax.commands.tables import score_table
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.shards import Shard

if TYPE_CHECKING:
    from scp_jax.config import Config

_ADDRESS = re.compile(r"\S+:\d{1,5}")


def add_options(parser: argparse.ArgumentParser, argv: list[str]) -> None:
    add_config_options(parser, argv)
    add_workdir_option(parser)
    group = parser.add_argument_group("on several hosts, which all run this command")
    group.add_argument(
        "--distributed", action="store_true", help="find the other hosts through Cloud TPU or Slurm"
    )
    group.add_argument(
        "--host", metavar="I/N", help="without those: this is host I of N, counted from 0"
    )
    group.add_argument(
        "--coordinator", metavar="ADDRESS:PORT", help="with --host: the address of host 0"
    )


def run(options: argparse.Namespace) -> int:
    @functools.cache
    def read() -> tuple["Config", Path]:
        return read_config(options, workdir := read_workdir(options)), workdir

    host = Shard.parse(options.host, "--host") if options.host else None
    if (host or options.coordinator) and not (
        host and _ADDRESS.fullmatch(options.coordinator or "")
    ):
        raise UserError("Give both --host I/N and --coordinator ADDRESS:PORT, which is host 0's.")
    if not (host or options.distributed):
        _train(*read(), options.command)
        if options.config == "smoke":
            print("\nsmoke has passed: scp-jax works here. So small a model writes wrong captions.")
        return 0
    # A mistake shows at once. A run folder that is out of reach may be so for this host alone,
    # so that is tried again when the others can be told.
    with contextlib.suppress(OSError):
        read()
    from scp_jax.runtime import hosts

    with hosts.joined(host, options.coordinator):
        if not hosts.is_first():
            logging.getLogger("scp_jax").setLevel(logging.ERROR)  # The first host says it all.
        _train(*hosts.together(read), options.command)
    return 0


def _train(config: "Config", workdir: Path, command: list[str]) -> None:
    from scp_jax.features.texts import SCORED_ON_TEXT
    from scp_jax.jobs.train import train_run
    from scp_jax.runtime import hosts
    from scp_jax.storage.run_folder import RunFolder

    results = train_run(config, workdir, command)
    if not hosts.is_first():
        return
    rows = {
        f"{stage} {split}": scores
        for stage, result in results.items()
        for split, scores in result.scores.items()
    }
    print(score_table(rows))
    if config.data.text_only and not config.data.validation:
        print(SCORED_ON_TEXT)
    folder = RunFolder(workdir)
    print(f"The run's model is {folder.why_best()}.")
    for sample in results[folder.best_stage()].samples:
        print(f"\n{sample.image}\n  caption:   {sample.caption}\n  reference: {sample.reference}")
        if sample.concepts:
            print(f"  concepts:  {', '.join(sample.concepts)}")
