"""Paths that may be on gs://. An object appears whole or not at all, and cannot grow or move."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

from scp_jax.runtime.errors import UserError

# Each raises an error if this process has lost a lock in a bucket, and must write no more.
FENCES: list[Callable[[], None]] = []


def location(text: str) -> Path:
    """Returns a local `Path`, or for gs:// an object with the `Path` methods that we use."""
    if "://" not in text:
        return Path(text).expanduser()
    if not text.startswith("gs://"):
        raise UserError(f"{text} is neither a local folder nor on gs://. Give one of those.")
    from upath import UPath

    try:
        # A cached listing would hide what other hosts write.
        path = UPath(text.rstrip("/"), use_listings_cache=False)
        path.exists()
    except Exception as error:  # gcsfs passes on whatever its HTTP and login libraries raise.
        raise UserError(
            f"{text} cannot be reached ({error}). Check the bucket's name, and log in with "
            "`gcloud auth application-default login`."
        ) from None
    return cast(Path, path)


def is_remote(path: object) -> bool:
    return not isinstance(path, Path)


def read_ranges(ranges: Sequence[tuple[Any, int, int]]) -> list[bytes]:
    """The bytes of each (path, offset, size). A bucket is asked for all of them at once."""
    if ranges and is_remote(ranges[0][0]):
        columns = zip(*((path.path, at, at + size) for path, at, size in ranges), strict=True)
        chunks = ranges[0][0].fs.cat_ranges(*map(list, columns))
        for (path, _, _), result in zip(ranges, chunks, strict=True):
            if isinstance(result, Exception):
                raise UserError(f"{path} cannot be read ({result!r}). Run the command again.")
        return list(chunks)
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
    target.fs.put_file(str(source), target.path)


def download(source: Any, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.fs.get_file(source.path, str(target))


def remove_folder(folder: Any) -> None:
    if is_remote(folder):
        check_fences()
        for name in folder.fs.find(folder.path):
            folder.fs.rm_file(name)
    elif folder.exists():
        shutil.rmtree(folder)


def move_folder(source: Any, target: Any) -> None:
    remove_folder(target)
    if is_remote(source):
        for name in source.fs.find(source.path):
            source.fs.cp_file(name, target.path + name.removeprefix(source.path))
        remove_folder(source)
    else:
        source.rename(target)
