"""Keeps two jobs from writing one folder, on a disk or in a bucket. A dead job holds no lock."""

import contextlib
import errno
import functools
import logging
import random
import re
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from scp_jax.runtime import gcs, stopping
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.shards import Shard

log = logging.getLogger(__name__)

# A job renews its lease this often, and one that is not renewed for so long is dead.
RENEWAL_SECONDS, EXPIRY_SECONDS = 5.0, 30.0

_NAME = re.compile(r"\.lock(?:-(\d+)-of-([1-9]\d*))?(?:\.\w+)?")
# What `flock` says on a disk that has none, such as Lustre or NFS with some mount options.
_NO_FILE_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextlib.contextmanager
def locked(folder: Path, shard: Shard | None, busy: str) -> Iterator[None]:
    """Holds a run folder, or a `shard` of a store. If another job does, the error is `busy`."""
    name = f".lock-{shard.number}-of-{shard.count}" if shard else ".lock"
    lease = _Lease(folder / f"{name}.{uuid.uuid4().hex}", shard)
    with contextlib.ExitStack() as stack:
        try:
            remote = gcs.is_remote(folder)
            stack.enter_context(
                lease.held(busy) if remote else _on_disk(folder / name, shard, busy)
            )
        except OSError as error:
            if error.errno not in _NO_FILE_LOCKS:
                raise
            stack.enter_context(lease.held(busy))
        yield


def _rivals(own: Path, shard: Shard | None) -> list[Path]:
    """Lists the other locks of the same kind that cover any of the same images."""

    def is_rival(name: str) -> bool:
        if name == own.name or not (match := _NAME.fullmatch(name)):
            return False
        if bool(Path(name).suffix) != bool(own.suffix):  # Only a lease's name has one.
            return False
        other = Shard(int(match[1]), int(match[2])) if match[1] else None
        return shard.overlaps(other) if shard and other else shard == other

    return [path for path in own.parent.glob(".lock*") if is_rival(path.name)]


@contextlib.contextmanager
def _on_disk(own: Path, shard: Shard | None, busy: str) -> Iterator[None]:
    """Holds a file lock, which the system lifts when its process ends, however it ends."""
    # filelock's own substitute is a marker, and one from another machine never goes stale.
    lock = functools.partial(filelock.FileLock, fallback_to_soft=False)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock(own, blocking=False))
            for rival in _rivals(own, shard):
                # Jobs with different shards may look at the same idle file at the same moment.
                lock(rival, timeout=1).acquire().lock.release()
        except filelock.Timeout:
            raise UserError(busy) from None
        yield


class _Lease:
    """A lock where there are no file locks. It expires unless its holder keeps renewing it.

    Renewing changes its content. Others watch for that, so no two clocks are compared.
    """

    def __init__(self, path: Path, shard: Shard | None) -> None:
        self._path, self._shard = path, shard
        self._renewing, self._lost, self._renewed = threading.Lock(), False, 0.0

    @contextlib.contextmanager
    def held(self, busy: str) -> Iterator[None]:
        self._claim(busy)
        done = threading.Event()
        thread = threading.Thread(target=self._keep_renewing, args=[done], daemon=True)
        thread.start()
        gcs.FENCES.append(self._fence)
        try:
            yield
        finally:
            gcs.FENCES.remove(self._fence)
            done.set()
            thread.join()
            with contextlib.suppress(Exception):  # If the bucket is out of reach, it expires.
                self._path.unlink()

    def _claim(self, busy: str) -> None:
        while True:
            _outlast(_rivals(self._path, self._shard), busy)
            self._write()
            if not _rivals(self._path, self._shard):
                return
            # Another job came at the same moment. Both step back, and one returns first.
            self._path.unlink(missing_ok=True)
            time.sleep(random.SystemRandom().uniform(0, RENEWAL_SECONDS))

    def _write(self) -> None:
        began = time.time()  # A monotonic clock stands still while the machine is suspended.
        self._path.write_bytes(uuid.uuid4().hex.encode())
        self._renewed = began

    def _keep_renewing(self, done: threading.Event) -> None:
        while not done.wait(RENEWAL_SECONDS):
            with contextlib.suppress(Exception):  # If it keeps failing, `_fence` raises it.
                self._renew()

    def _renew(self) -> None:
        with self._renewing:
            late = self._is_late()
            self._lost = self._lost or not self._path.exists()
            if not self._lost:
                self._write()
                # A successor may have removed the claim between the look and the write.
                self._lost = late and bool(_rivals(self._path, self._shard))

    def _is_late(self) -> bool:
        return time.time() - self._renewed > EXPIRY_SECONDS / 2

    def _fence(self) -> None:
        if self._is_late():
            self._renew()
        if self._lost:
            raise UserError(
                f"This job was suspended or cut off for so long that another took over "
                f"{self._path.parent}. It has stopped writing there. Let the other job go on."
            )


def _outlast(claims: list[Path], busy: str) -> None:
    """Returns once every claim is gone or has expired. Raises if one is renewed."""

    def read() -> dict[Path, bytes]:
        contents = {}
        for claim in claims:
            with contextlib.suppress(FileNotFoundError):
                contents[claim] = claim.read_bytes()
        return contents

    now = first = read()
    if first:
        log.info("%s is locked. Waiting to see whether that job is alive.", claims[0].parent)
    deadline = time.monotonic() + EXPIRY_SECONDS
    while now and time.monotonic() < deadline:
        stopping.check()
        time.sleep(RENEWAL_SECONDS / 5)
        if not (now := read()).items() <= first.items():
            raise UserError(busy)
    for claim in now:
        claim.unlink(missing_ok=True)
