"""Reading and writing files: writes are atomic, and failures name the file."""

import contextlib
import hashlib
import io
import json
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from scp_jax.runtime.errors import UserError
from scp_jax.runtime.gcs import check_fences, is_remote


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns a failed write, as on a full disk, into an error that names the file."""
    try:
        yield
    except OSError as error:
        raise UserError(
            f"Could not write {path}: {error.strerror or error}. "
            "Make room or fix that, and run the same command again."
        ) from None


@contextlib.contextmanager
def atomic_writer(path: Path) -> Iterator[BinaryIO]:
    """A file that appears under its name only once it is complete."""
    if is_remote(path):
        yield (buffer := io.BytesIO())
        check_fences()
        path.write_bytes(buffer.getvalue())
        return
    # A name that is as long as the file system allows leaves no room to add to it.
    temporary = path.with_name(f".{path.name[:48]}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            check_fences()
            temporary.replace(path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_writer(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


def digest(value: object) -> str:
    """The SHA-256 of a value's `repr`."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()


def check_size(what: object, size: int, limit: int, fix: str) -> None:
    if size > limit:
        raise UserError(f"{what} is {size >> 20:,} MiB, and the limit is {limit >> 20:,}. {fix}")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UserError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def read_json(path: Path, fix: str) -> Any:
    """Reads a file of our own making. `fix` says what to do if it is missing or damaged."""
    try:
        return json.loads(read_text(path))
    except FileNotFoundError:
        raise UserError(f"{path} is missing. {fix}") from None
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: damaged ({error.msg}). {fix}") from None


def read_versioned_json(path: Path, version: int, fix: str) -> dict[str, Any]:
    """Reads the file that states a stored format's version, and refuses a later version."""
    value = read_json(path, fix)
    stored_version = value.get("format_version") if isinstance(value, dict) else None
    if not isinstance(stored_version, int):
        raise UserError(f"{path} has no format_version. {fix}")
    if stored_version > version:
        raise UserError(
            f"{path} has format version {stored_version}, and this scp-jax reads up to {version}. "
            "Upgrade scp-jax."
        )
    return dict(value)
