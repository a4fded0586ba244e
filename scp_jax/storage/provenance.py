"""What made a run: the code, the devices and the command, for each part of its training."""

import dataclasses
import os
import platform
from collections.abc import Sequence
from pathlib import Path

import jax
import jaxlib

from scp_jax import __version__
from scp_jax.config import STAGE_TITLES
from scp_jax.runtime import files
from scp_jax.runtime.commit import commit
from scp_jax.runtime.errors import UserError
from scp_jax.storage.run_folder import RunFolder

FILE = "made_by.json"
_FIX = "Restore it from a copy, or delete it to go on without that record."


@dataclasses.dataclass(frozen=True)
class Maker:
    """What has trained a run, from a step of a stage until the next maker began."""

    stage: str = dataclasses.field(compare=False)
    step: int = dataclasses.field(compare=False)
    scp_jax: str
    commit: str | None
    python: str
    jax: str
    jaxlib: str
    devices: int
    device_kind: str
    hosts: int
    command: list[str]


def read_makers(folder: Path, stage: str) -> list[Maker]:
    """Lists the makers of `stage` and of those before. A run of an earlier release has none."""
    if not (folder / FILE).exists():
        return []
    try:
        makers = [Maker(**stored) for stored in files.read_json(folder / FILE, _FIX)]
        if not all(isinstance(word, str) for maker in makers for word in maker.command):
            raise TypeError("a command is not text")
    except TypeError as error:
        raise UserError(f"{folder / FILE} is damaged ({error}). {_FIX}") from None
    stages = [*STAGE_TITLES][: [*STAGE_TITLES].index(stage) + 1]
    return [maker for maker in makers if maker.stage in stages]


def record_maker(folder: RunFolder, stage: str, devices: int, command: Sequence[str]) -> None:
    """Records that this job trains `stage` on, unless it is just like the one before."""
    latest = folder.checkpoints(stage).latest()
    this = Maker(
        stage=stage,
        step=latest.step if latest else 0,
        scp_jax=__version__,
        commit=commit(),
        python=platform.python_version(),
        jax=jax.__version__,
        jaxlib=jaxlib.__version__,
        devices=devices,
        device_kind=jax.local_devices()[0].device_kind,
        hosts=jax.process_count(),
        # A file's name need not be UTF-8.
        command=[os.fsencode(word).decode(errors="replace") for word in command],
    )
    # Nothing is left of a job that began at this checkpoint or after it.
    makers = [
        maker
        for maker in read_makers(folder.path, stage)
        if maker.stage != stage or maker.step < this.step
    ]
    makers += [] if makers[-1:] == [this] else [this]
    files.write_json(folder.path / FILE, [dataclasses.asdict(maker) for maker in makers])
