import errno
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scp_jax.runtime import files, gcs, locks
from scp_jax.runtime.errors import UserError
from scp_jax.runtime.shards import Shard

SHARDS = st.integers(1, 12).flatmap(lambda n: st.builds(Shard, st.integers(0, n - 1), st.just(n)))


LEASED = ["no flock", pytest.param("bucket", marks=pytest.mark.cluster)]


def refusal(number):
    return mock.Mock(side_effect=OSError(number, os.strerror(number)))


@pytest.fixture(params=["disk", *LEASED])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.2)
    if request.param == "bucket":
        return gcs.location(f"{request.getfixturevalue('bucket').address}/run")
    if request.param == "no flock":
        monkeypatch.setattr("fcntl.flock", refusal(errno.ENOSYS))
    return tmp_path / "run"


def leases(folder):
    return list(folder.glob(".lock*.*"))


def is_free(folder, shard=None):
    try:
        with locks.locked(folder, shard, "busy"):
            return True
    except UserError as error:
        return str(error) != "busy"


@given(SHARDS, SHARDS)
def test_shards_overlap_if_any_number_is_in_both(a, b):
    both = [
        n for n in range(a.count * b.count) if (n % a.count, n % b.count) == (a.number, b.number)
    ]
    assert a.overlaps(b) == bool(both)


def test_a_folder_has_one_writer_at_a_time(folder):
    with locks.locked(folder, None, "busy"):
        assert not is_free(folder)
        assert is_free(folder, Shard())  # A store in the run folder itself.
    assert is_free(folder)
    assert not leases(folder)


def test_jobs_share_a_store_only_for_different_images(folder):
    with locks.locked(folder, Shard(1, 4), "busy"):
        others = Shard(0, 4), Shard(0, 2), Shard(1, 4), Shard(1, 2), Shard()
        assert [is_free(folder, shard) for shard in others] == [True, True, False, False, False]


def test_of_jobs_that_start_together_exactly_one_goes_on(folder):
    start, tried = threading.Barrier(4), threading.Barrier(4, timeout=60)

    def job(_):
        start.wait()
        try:
            with locks.locked(folder, None, "busy"):
                tried.wait()
                return True
        except UserError:
            tried.wait()
            return False

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(job, range(4))) == 1


@pytest.mark.parametrize("number", [0, errno.ENOSYS, errno.ENOLCK])
def test_a_job_that_is_killed_on_another_machine_leaves_a_disk_free(tmp_path, monkeypatch, number):
    program = f"""
import fcntl, pathlib, socket, sys
from unittest import mock
socket.gethostname = lambda: "another"
if {number}:
    fcntl.flock = mock.Mock(side_effect=OSError({number}, ""))
from scp_jax.runtime import locks
locks.RENEWAL_SECONDS = 0.05
with locks.locked(pathlib.Path(sys.argv[1]), None, ""):
    print(flush=True)
    input()
"""
    if number:
        monkeypatch.setattr("fcntl.flock", refusal(number))
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 0.2)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], **pipes) as job:
        job.stdout.readline()
        assert not is_free(tmp_path)
        job.kill()
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 0.2)
    assert is_free(tmp_path)
    assert not leases(tmp_path)


@pytest.mark.parametrize("folder", LEASED, indirect=True)
def test_a_job_that_stood_still_and_was_replaced_writes_no_more(folder, monkeypatch):
    monkeypatch.setattr(locks, "RENEWAL_SECONDS", 1000)
    with locks.locked(folder, None, "busy"):
        files.write_text(folder / "a", "in time")
        (lease,) = leases(folder)
        lease.unlink()  # As its successor does.
        monkeypatch.setattr(time, "time", mock.Mock(return_value=time.time() + 60))
        with pytest.raises(UserError, match="another took over"):
            files.write_text(folder / "b", "too late")
    assert (folder / "a").exists()
    assert not (folder / "b").exists()
