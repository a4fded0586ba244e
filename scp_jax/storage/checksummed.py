"""A folder that is written once, appears whole, and shows any later damage.

Its seal is a JSON file with a note and each file's checksum. A local folder appears by a rename.
In a bucket the seal is uploaded last and removed first, and a folder without one does not count.
"""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import google_crc32c

from scp_jax.runtime import files, gcs

SEAL = "seal.json"
_SCRATCH = ".scratch-"


class DamageError(Exception):
    """The folder is not as it was written."""


@contextlib.contextmanager
def writing(target: Path, note: dict[str, Any]) -> Iterator[Path]:
    """Gives an empty local folder, which becomes `target` once it is filled."""
    remote = gcs.is_remote(target)
    if not remote:
        target.parent.mkdir(parents=True, exist_ok=True)
    beside = None if remote else target.parent
    with tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=beside, ignore_cleanup_errors=True) as at:
        draft = Path(at, "draft").absolute()
        draft.mkdir()
        yield draft
        written = sorted(path for path in draft.rglob("*") if path.is_file())
        checksums = {path.relative_to(draft).as_posix(): _checksum(path) for path in written}
        content = {"note": note, "files": checksums}
        files.write_json(draft / SEAL, content | {"checksum": _own_checksum(content)})
        if remote:
            for name in [*checksums, SEAL]:
                gcs.upload(draft / name, target / name)
        else:
            draft.rename(target)


@contextlib.contextmanager
def reading(folder: Path, part: str = "") -> Iterator[Path]:
    """Gives a local folder in which the files below `part` are checked."""
    with contextlib.ExitStack() as stack:
        remote = gcs.is_remote(folder)
        local = Path(stack.enter_context(tempfile.TemporaryDirectory())) if remote else folder
        for name, checksum in _read_seal(folder)["files"].items():
            if not name.startswith(part):
                continue
            if ".." in Path(name).parts or Path(name).is_absolute():
                raise DamageError(f"{SEAL} names a file outside it")
            try:
                if remote:
                    gcs.download(folder / name, local / name)
                if _checksum(local / name) != checksum:
                    raise DamageError(f"{name} has the wrong checksum")
            except FileNotFoundError:
                raise DamageError(f"{name} is missing") from None
        yield local.absolute()


def read_note(folder: Path) -> dict[str, Any]:
    return dict(_read_seal(folder)["note"])


def folders_in(parent: Path) -> list[Path]:
    return [path for path in parent.glob("*") if not _is_unfinished(path)]


def remove(folder: Path) -> None:
    gcs.check_fences()
    if gcs.is_remote(folder):
        (folder / SEAL).unlink()
    else:
        folder = folder.rename(folder.with_name(_SCRATCH + folder.name))
    gcs.remove_folder(folder)


def remove_unfinished(parent: Path) -> None:
    """Clears away what a killed job was writing or removing."""
    for path in [path for path in parent.glob("*") if _is_unfinished(path)]:
        gcs.remove_folder(path)


def _is_unfinished(path: Path) -> bool:
    if gcs.is_remote(path):
        return path.name[:1].isdecimal() and not (path / SEAL).exists()
    return path.name.startswith(_SCRATCH)


def _read_seal(folder: Path) -> dict[str, Any]:
    try:
        seal = json.loads((folder / SEAL).read_bytes())
        content = {"note": seal["note"], "files": seal["files"]}
        if seal["checksum"] == _own_checksum(content):
            return content
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        pass
    raise DamageError(f"{SEAL} is missing or changed")


def _own_checksum(content: dict[str, Any]) -> int:
    return int(google_crc32c.value(json.dumps(content, sort_keys=True).encode()))


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = google_crc32c.extend(checksum, block)
    return checksum
