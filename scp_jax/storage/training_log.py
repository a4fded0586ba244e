"""A stage's measurements, in log.jsonl and for TensorBoard."""

import json
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event, SessionLog

from scp_jax.features import tfrecord
from scp_jax.runtime import files, gcs

# An object in a bucket can only be written whole, so it is written rarely.
_UPLOAD_SECONDS = 30


class TrainingLog:
    def __init__(self, run_folder: Path, stage: str) -> None:
        self._path, self._stage = run_folder / "log.jsonl", stage
        self._board = run_folder / "tensorboard" / stage

    def continue_from(self, step: int) -> None:
        """Opens the log, and forgets the steps after `step`: they are about to be logged again."""
        lines = self._path.read_bytes().splitlines(keepends=True) if self._path.exists() else []
        kept = b"".join(line for line in lines if self._holds(line, step))
        self._lines = _GrowingFile(self._path, kept)
        # TensorBoard drops the events from a session's first step on.
        header = _event(file_version="brain.Event:2")
        header += _event(step=step + 1, session_log=SessionLog(status=SessionLog.START))
        name = f"events.out.tfevents.{int(time.time())}.{time.time_ns()}.{uuid.uuid4().hex[:8]}"
        self._events = _GrowingFile(self._board / name, header)

    def write(self, step: int, values: Mapping[str, float]) -> None:
        line = json.dumps({"stage": self._stage, "step": step, **values})
        self._lines.append(line.encode() + b"\n")
        scalars = [
            {"tag": name if "/" in name else f"train/{name}", "simple_value": value}
            for name, value in values.items()
        ]
        self._events.append(_event(step=step, summary={"value": scalars}))

    def flush(self) -> None:
        self._lines.flush()
        self._events.flush()

    def _holds(self, line: bytes, step: int) -> bool:
        try:
            entry = json.loads(line)
            return line.endswith(b"\n") and (entry["stage"] != self._stage or entry["step"] <= step)
        except (ValueError, KeyError, TypeError):
            return False  # The job was killed in the middle of this line.


def _event(**fields: Any) -> bytes:
    return tfrecord.frame(Event(wall_time=time.time(), **fields).SerializeToString())


class _GrowingFile:
    def __init__(self, path: Path, start: bytes) -> None:
        self._path, self._content, self._pending = path, bytearray(start), True
        self.flush()

    def append(self, data: bytes) -> None:
        if gcs.is_remote(self._path):
            self._content += data
            self._pending = True
            if time.monotonic() > self._written + _UPLOAD_SECONDS:
                self.flush()
        else:
            gcs.check_fences()
            with files.naming(self._path), self._path.open("ab") as file:
                file.write(data)

    def flush(self) -> None:
        if self._pending:
            with files.atomic_writer(self._path) as file:
                file.write(self._content)
            self._pending, self._written = False, time.monotonic()
