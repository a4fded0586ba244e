"""Paths that may be on gs://. An object appears whole or not at all, and cannot grow or move."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from scp_jax.runtime.errors import UserError

# Each raises an error if this process has lost a lock that expires, and must write no more.
FENCES: list[Callable[[], None]] = []


def location(text: str) -> Path:
    """Returns a local `Path`, or for gs:// an object with the `Path` methods that we use."""
    if "://" not in text:
        return Path(text).expanduser()
    if not text.startswith("gs://"):
        raise UserError(f"{text} is neither a local folder nor on gs://. Give one of those.")
    from scp_jax.runtime.bucket_path import BucketPath  # It is slow to import.

    return cast(Path, BucketPath.connect(text))


def is_remote(path: object) -> bool:
    return not isinstance(path, Path)


def read_ranges(ranges: Sequence[tuple[Any, int, int]]) -> list[bytes]:
    """The bytes of each (path, offset, size). A bucket is asked for all of them at once."""
    if ranges and is_remote(ranges[0][0]):
        return list(ranges[0][0].read_ranges(ranges))
    return [_read_range(*place) for place in ranges]


def _read_range(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def check_fences() -> None:
    for fence in tuple(FENCES):
        fence()


def upload(source: Path, target: Any) -> None:
    check_fences()
    target.upload(source)


def download(source: Any, target: Path) -> None:
    source.download(target)


def remove_folder(folder: Any) -> None:
    check_fences()
    if is_remote(folder):
        for name in folder.objects():
            (folder / name).unlink()
    elif folder.exists():
        shutil.rmtree(folder)


def move_folder(source: Any, target: Any) -> None:
    remove_folder(target)
    if is_remote(source):
        # The objects pass through this machine, since a zonal bucket cannot copy them.
        with tempfile.TemporaryDirectory() as scratch:
            for name in source.objects():
                download(source / name, copy := Path(scratch, "object"))
                upload(copy, target / name)
        remove_folder(source)
    else:
        source.rename(target)
