"""A path on gs://. Each read or write is one request, and each failure is an `OSError`."""

import contextlib
import fnmatch
import io
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

from upath.extensions import ProxyUPath

from scp_jax.runtime.errors import UserError, first_line

_LOG_IN = "Check the bucket's name, and log in with `gcloud auth application-default login`"


class BucketError(OSError):
    """The bucket refused or did not answer. That says nothing about the object."""


class BucketPath(ProxyUPath):
    @classmethod
    def connect(cls, address: str) -> Self:
        # gcsfs logs a traceback for each failure that it also raises.
        logging.getLogger("gcsfs").setLevel(logging.CRITICAL)
        bucket, _, key = address.removeprefix("gs://").rstrip("/").partition("/")
        if not bucket:
            raise UserError(f"{address} names no bucket. Write it as gs://BUCKET/FOLDER.")
        # A cached listing would hide what other hosts write.
        path = cls(address.rstrip("/"), use_listings_cache=False)
        try:
            with path._request("reached"):
                # `exists` is false for a new folder too, and not every role may see the bucket.
                path.fs.ls(bucket, prefix=key and f"{key}/")
        except FileNotFoundError:
            raise UserError(
                f"{address}: there is no bucket {bucket}. Check its name, or make it with "
                f"`gcloud storage buckets create gs://{bucket}`."
            ) from None
        return path

    @contextlib.contextmanager
    def _request(self, done: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except Exception as error:  # gcsfs passes on whatever its HTTP and login libraries raise.
            reason = first_line(error) or type(error).__name__
            refused = getattr(error, "code", None) in (401, 403) or reason.startswith("Forbidden")
            advice = f". {_LOG_IN}" if refused else ""
            raise BucketError(f"{self} could not be {done} ({reason}){advice}") from None

    def exists(self, **_: Any) -> bool:
        with self._request("read"):
            return super().exists()

    def glob(self, pattern: str, **_: Any) -> Iterator[Self]:
        """Matches names in this folder alone. UPath would list all that is below it."""
        names: list[str] = []
        with contextlib.suppress(FileNotFoundError), self._request("listed"):
            names = self.fs.ls(self.path)
        own = self.path.rstrip("/")
        inside = (name.removeprefix(f"{own}/") for name in names if name.rstrip("/") != own)
        return (self / name for name in inside if fnmatch.fnmatchcase(name, pattern))

    def objects(self) -> list[str]:
        """The names of all that is below this folder, from here on."""
        with self._request("listed"):
            return [name.removeprefix(f"{self.path}/") for name in self.fs.find(self.path)]

    def read_bytes(self) -> bytes:
        # An opened object is tied to a generation, and seems missing once it is written again.
        with self._request("read"):
            return bytes(self.fs.cat_file(self.path))

    def read_text(self, encoding: str | None = None, *_: Any, **__: Any) -> str:
        return self.read_bytes().decode(encoding or "utf-8")

    def open(self, mode: str = "rb", *_: Any, **__: Any) -> Any:
        assert mode == "rb", "an object is written whole"
        return io.BytesIO(self.read_bytes())

    def write_bytes(self, data: bytes) -> int:
        with self._request("written"):
            self.fs.pipe_file(self.path, data)
        return len(data)

    def unlink(self, missing_ok: bool = True) -> None:
        # If only the answer was lost, the next try finds nothing to delete.
        with contextlib.suppress(FileNotFoundError), self._request("deleted"):
            self.fs.rm_file(self.path)

    def upload(self, source: Path) -> None:
        with self._request("written"):
            self.fs.put_file(str(source), self.path)

    def download(self, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._request("read"):
            self.fs.get_file(self.path, str(target))

    @staticmethod
    def read_ranges(ranges: "list[tuple[BucketPath, int, int]]") -> list[bytes]:
        """Asks for each (path, offset, size), all at once."""
        columns = zip(*((path.path, at, at + size) for path, at, size in ranges), strict=True)
        chunks = ranges[0][0].fs.cat_ranges(*map(list, columns))
        for (path, _, _), result in zip(ranges, chunks, strict=True):
            if isinstance(result, Exception):
                with path._request("read"):
                    raise result
        return list(chunks)
