"""A stage's checkpoints, in Orbax's format: the newest two, and the best on validation."""

import dataclasses
import importlib
import logging
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from scp_jax.runtime import gcs
from scp_jax.runtime.errors import UserError, first_line
from scp_jax.storage import checksummed

log = logging.getLogger(__name__)

_NAME = re.compile(r"\d+(-midway)?")


@dataclasses.dataclass(frozen=True)
class Progress:
    """How far a stage is. The data's order and every random key follow from this and the seed."""

    epoch: int = 0  # The epochs that are trained and validated.
    step: int = 0
    score: float | None = None  # On the validation split. None in the middle of an epoch.
    share: float = 0.0  # Of the next epoch's steps.
    unlogged: list[dict[str, float]] = dataclasses.field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.step}-midway" if self.score is None else str(self.step)


class Checkpoints:
    """A stage's checkpoints: a checksummed folder each, named by step. One process writes them."""

    def __init__(self, folder: Path) -> None:
        importlib.import_module("orbax.checkpoint")  # Now, and not on the thread that writes.
        self.folder = folder

    def saved(self) -> list[Progress]:
        """Lists the saved checkpoints, the oldest first."""
        return sorted(map(self._progress, self.folders()), key=lambda s: (s.step, s.epoch))

    def latest(self) -> Progress | None:
        return next(reversed(self.saved()), None)

    def best(self) -> Progress | None:
        return _best(self.saved())

    def save(self, progress: Progress, params: Any, moments: Any) -> None:
        target = self.folder / progress.name
        _silence_echoes()
        try:
            with checksummed.writing(target, dataclasses.asdict(progress)) as draft:
                for item, tree in (("params", params), ("moments", moments)):
                    with _checkpointer() as checkpointer:
                        checkpointer.save(draft / item, tree)
                    # Orbax needs only that this exists, and would name the scratch folder in it.
                    (draft / item / "commit_success.txt").write_bytes(b"")
        except Exception as error:  # Orbax passes on whatever its storage layer raises.
            if "No space left" in str(error):
                reason, fix = "the disk is full", "Make room"
            else:
                ours = isinstance(error, OSError | UserError)
                reason, fix = str(error).rstrip(".") if ours else first_line(error), "Fix that"
            raise UserError(
                f"Could not write the checkpoint {target}: {reason}. The earlier ones are kept. "
                f"{fix}, and run the same command again."
            ) from None
        saved = self.saved()
        # If the newest turns out damaged, the rest are those of a run that never wrote it.
        kept = [*saved[-2:], _best(saved[:-1])]
        for stale in [other for other in saved if other not in kept]:
            self.remove(stale)

    def remove(self, progress: Progress) -> None:
        checksummed.remove(self.folder / progress.name)

    def set_aside_damaged(self) -> None:
        checksummed.remove_unfinished(self.folder)
        for folder in self.folders():
            try:
                with checksummed.reading(folder):
                    pass
            except checksummed.DamageError as error:
                aside = folder.with_name(f"{folder.name}.damaged")
                gcs.move_folder(folder, aside)
                log.warning(
                    f"The checkpoint {folder} is damaged ({error}). Continuing without it, from "
                    f"the newest one that is whole. It is now {aside.name}, and can be deleted."
                )

    def restore(self, progress: Progress, params: Any, moments: Any) -> tuple[Any, Any]:
        """The saved weights and optimizer state, in the shapes of those given."""
        folder = self.folder / progress.name
        return _restore(folder, "params", params), _restore(folder, "moments", moments)

    def best_params(self, like: Any) -> dict[str, Any]:
        best = self.best()
        if best is None:
            raise UserError(
                f"{self.folder} holds no checkpoint of a whole epoch. Train that stage first."
            )
        return dict(_restore(self.folder / best.name, "params", like))

    def folders(self) -> list[Path]:
        return [path for path in checksummed.folders_in(self.folder) if _NAME.fullmatch(path.name)]

    def _progress(self, folder: Path) -> Progress:
        try:
            note = checksummed.read_note(folder)
        except checksummed.DamageError as error:
            raise _damaged(folder, str(error)) from None
        if "validation_cider" in note:  # As version 1 of the run folder named it.
            note["score"] = note.pop("validation_cider")
        return Progress(**note)


def _best(saved: Iterable[Progress]) -> Progress | None:
    validated = [progress for progress in saved if progress.score is not None]
    return max(validated, key=lambda s: (s.score, s.step), default=None)


def _silence_echoes() -> None:
    """Hides the tracebacks that Orbax's threads print for a failure that they also raise."""
    for name in ("absl", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    if sys.unraisablehook is sys.__unraisablehook__:
        sys.unraisablehook = _unless_late_write


def _unless_late_write(unraisable: Any) -> None:
    # The other writes of a failed save end after Orbax has closed the loop that awaited them.
    if str(unraisable.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(unraisable)


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # It is slow to import, and an exported model does without it.

    host = jax.process_index()  # Every host has the whole state, so none waits for another.
    alone = ocp.options.MultiprocessingOptions(primary_host=host, active_processes={host})
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _restore(folder: Path, item: str, like: Any) -> Any:
    target = jax.tree.map(lambda leaf: np.empty(leaf.shape, leaf.dtype), like)
    try:
        with checksummed.reading(folder, item) as local, _checkpointer() as checkpointer:
            tree = checkpointer.restore(local / item, target)
    except (checksummed.DamageError, ValueError, KeyError) as error:
        raise _damaged(folder, first_line(error)) from None
    if jax.tree.map(np.shape, tree) != jax.tree.map(np.shape, target):
        raise _damaged(folder, "its arrays have another model's shapes")
    return tree


def _damaged(folder: Path, reason: str) -> UserError:
    return UserError(
        f"The checkpoint {folder} is damaged ({reason}). Restore it from a copy, or delete that "
        "folder to continue without it."
    )
