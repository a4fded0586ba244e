"""The run folder. It holds all that a model needs, so it can be moved and still caption."""

import contextlib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

import filelock

from scp_jax.config import CAPTION_STAGES, STAGE_TITLES, flatten
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.gcs import is_remote
from scp_jax.storage.checkpoints import Checkpoints
from scp_jax.storage.description import Run, read_description, write_description

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_MODEL_KEYS = (
    "seed", "validation_metric", "model.", "text.", "extractor.name", "extractor.grid",
    "extractor.pooled",
)  # fmt: skip
_RESTORE = "Restore it from a copy, or train again in a new folder."


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def checkpoints(self, stage: str) -> Checkpoints:
        return Checkpoints(self.path / "checkpoints" / stage)

    def begun_stages(self) -> list[str]:
        return [stage for stage in STAGE_TITLES if self.checkpoints(stage).folders()]

    def last_stage(self) -> str:
        """The last that has trained the captioner for a whole epoch, or else the first."""
        trained = [stage for stage in CAPTION_STAGES if self.checkpoints(stage).best()]
        return trained[-1] if trained else CAPTION_STAGES[0]

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system lifts the lock when its process ends, however it ends. A bucket has none."""
        with contextlib.ExitStack() as stack:
            if not is_remote(self.path):
                try:
                    stack.enter_context(filelock.FileLock(self.path / ".lock", blocking=False))
                except filelock.Timeout:
                    raise UserError(
                        f"Another process is training in {self.path}. Wait for it, stop it, or "
                        "give another --workdir."
                    ) from None
            yield

    def read(self) -> Run:
        fix = "Give the folder of a training run: its --workdir."
        header = files.read_versioned_json(self.path / "run.json", FORMAT_VERSION, fix)
        return read_description(self.path, header, _RESTORE)

    def write(self, run: Run) -> None:
        write_description(self.path / "run.json", {"format_version": FORMAT_VERSION}, run)

    def check_can_continue(self, run: Run) -> None:
        """Refuses `run` if it does not fit the checkpoints here, and says what else changed."""
        begun = self.begun_stages()
        if not begun:
            return
        stored = self.read()
        before, after = flatten(stored.config), flatten(run.config)
        changes = {
            key: f"{key} was {before.get(key)!r} and is now {value!r}"
            for key, value in after.items()
            if value != before.get(key)
        }
        way_out = (
            "Go back to that, or give a new --workdir; --config.data.features can share a store."
        )

        conflicts = [change for key, change in changes.items() if key.startswith(_MODEL_KEYS)]
        if not conflicts and stored.features != run.features:
            conflicts = [f"its extractor's {stored.features.differences(run.features)}"]
        if not conflicts and set(stored.language.vocabulary) != set(run.language.vocabulary):
            conflicts = ["it was trained on captions with another vocabulary"]
        if conflicts:
            raise UserError(
                f"{self.path} belongs to another model: {'; '.join(conflicts)}. {way_out}"
            )
        for stage in begun:
            if change := changes.get(f"{stage}.optimizer"):
                raise UserError(f"{self.path} has begun that stage, but {change}. {way_out}")
        # Accumulation changes how a batch is computed, and not what comes of it.
        settled = {key: c for key, c in changes.items() if not key.endswith(".accumulate")}
        for earlier, later in itertools.combinations(STAGE_TITLES, 2):
            late = [change for key, change in settled.items() if key.startswith(f"{earlier}.")]
            if late and later in begun:
                raise UserError(
                    f"{self.path} has gone on from {STAGE_TITLES[earlier]} to "
                    f"{STAGE_TITLES[later]}, but {late[0]}. {way_out}"
                )
        for change in changes.values():
            log.warning("%s. This holds for the work that is still to do.", change)
