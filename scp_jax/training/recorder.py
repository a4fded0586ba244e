"""Writes a stage's log and checkpoints. Every host calls it alike, and the first one writes."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np

from scp_jax.runtime import hosts, stopping
from scp_jax.storage.checkpoints import Checkpoints, Progress
from scp_jax.storage.training_log import TrainingLog
from scp_jax.training.optimizer import TrainState


class Recorder:
    def __init__(self, checkpoints: Checkpoints, log: TrainingLog, minutes: float) -> None:
        self.checkpoints, self._log, self._seconds = checkpoints, log, 60 * minutes
        self._writing: Future[None] | None = None

    @contextlib.contextmanager
    def continued_from(self, start: Progress) -> Iterator[None]:
        """Opens the log and checkpoints for a stage. On exit it waits for the last checkpoint."""
        hosts.on_first(lambda: self._log.continue_from(start.step - len(start.unlogged)))
        self._saved_step, self._saved_at = start.step, time.monotonic()
        with ThreadPoolExecutor(1) as self._writer:
            try:
                yield
            except stopping.Stopped:
                hosts.on_first(self._wait)
                raise
            hosts.on_first(self._wait)

    def log(self, step: int, line: Mapping[str, float]) -> None:
        hosts.on_first(lambda: self._log.write(step, line))

    def sync(self) -> bool:
        """Whether it is time for a checkpoint. If one host is asked to stop, all stop here."""

        def is_due() -> bool:
            stopping.check()
            if self._writing and not self._writing.done():
                return False
            self._wait()
            return time.monotonic() - self._saved_at >= self._seconds

        return hosts.gather(is_due)[0]

    def save(self, progress: Progress, state: TrainState) -> None:
        """Saves a checkpoint in the background, while training goes on."""
        if progress.score is None and progress.step == self._saved_step:
            return

        def begin() -> None:
            self._wait()
            self._log.flush()
            # On a CPU, `device_get` gives views of memory that the next step overwrites.
            copy = jax.tree.map(np.array, jax.device_get(state))
            self._writing = self._writer.submit(self.checkpoints.save, progress, *copy)

        hosts.on_first(begin)
        self._saved_step, self._saved_at = progress.step, time.monotonic()

    def drop_from(self, step: int) -> str | None:
        """Removes the checkpoints from `step` on that were never validated, and names the last."""

        def drop() -> str | None:
            self._wait()
            self._log.flush()
            for saved in self.checkpoints.saved():
                if saved.score is None and saved.step >= step:
                    self.checkpoints.remove(saved)
            latest = self.checkpoints.latest()
            return str(self.checkpoints.folder / latest.name) if latest else None

        return hosts.gather(lambda: drop() if hosts.is_first() else None)[0]

    def _wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()
