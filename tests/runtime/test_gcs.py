"""The real gcsfs, against an emulator."""

import itertools
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

from scp_jax.runtime import gcs, locks
from scp_jax.storage.checkpoints import Checkpoints, Progress
from scp_jax.storage.results import Results
from tests.support import kills, servers
from tests.support.bucket import MESSAGES
from tests.support.cli import TINY, read_json

WEIGHTS = {"w": np.arange(300, dtype=np.float32)}
# With the tests' own settings of JAX, it rounds as this process does.
PROGRAM = """
import os, sys, tests.conftest, tests.support.cli
os.environ["STORAGE_EMULATOR_HOST"] = sys.argv[1]
tests.support.cli.Cli().ok(*sys.argv[2:])
"""


def failing_once():
    """Every request fails the first time that it is made."""
    seen, statuses, lock = set(), itertools.cycle((429, 503, 401)), threading.Lock()

    def fault(request):
        with lock:
            if request not in seen:
                seen.add(request)
                return next(statuses)

    return fault


@pytest.mark.cluster
def test_a_run_that_is_killed_in_an_unsteady_bucket_ends_as_on_a_disk(
    cli, bucket, gateway, finished_run, monkeypatch, tmp_path
):
    workdir = f"{bucket.address}/runs/first [1]"
    run = (*TINY, f"--config.data.features={bucket.address}/my features/", f"--workdir={workdir}")
    gateway.fault = failing_once()
    for shard in ("0/2", "1/2"):
        cli.ok("extract", *run, f"--shard={shard}")
    shards = [name for name in bucket.names() if name.endswith(".tfrecord")]
    assert len(shards) == 2

    sealing, killed = threading.Event(), threading.Event()

    def hold_the_second_seal(request):
        if request.startswith("PUT") and request.endswith("xe/6/seal.json"):
            sealing.set()
            killed.wait()
            return 429

    gateway.fault = hold_the_second_seal
    with subprocess.Popen([sys.executable, "-c", PROGRAM, gateway.address, *run]) as job:
        try:
            servers.wait_until(lambda: sealing.is_set() or job.poll() is not None)
            assert "Another process is training" in cli.error(*run)
        finally:
            job.kill()
            killed.set()
    assert job.returncode == -signal.SIGKILL

    gateway.fault = failing_once()
    monkeypatch.setattr(locks, "EXPIRY_SECONDS", 1.0)
    assert "Resuming xe after epoch 1." in cli.ok(*run).err
    assert [name for name in bucket.names() if name.endswith(".tfrecord")] == shards
    assert not any(".lock" in name for name in bucket.names())
    copy = bucket.copy("runs/first [1]", tmp_path / "copy")
    assert kills.outcome(copy) == kills.outcome(finished_run)

    (scores,) = cli.ok("evaluate", workdir, "--json", "--metrics=cider").json_lines()
    wanted = read_json(finished_run / "metrics.json")["scst"]["test"]["CIDEr"]
    assert scores["CIDEr"] == pytest.approx(wanted)
    cli.ok("export", workdir, tmp_path / "model", "--public-data")
    for file in (tmp_path / "model").iterdir():
        bucket[f"model/{file.name}"] = file.read_bytes()
    image = finished_run / "scenes/images/scene-00009.png"
    models = finished_run, workdir, f"{bucket.address}/model"
    assert len({cli.ok("caption", "--model", model, image).out for model in models}) == 1


@pytest.mark.cluster
@pytest.mark.parametrize("status", MESSAGES)
def test_a_bucket_that_keeps_failing_is_named_and_not_taken_for_damage(
    cli, bucket, gateway, status, caplog
):
    run = gcs.location(f"{bucket.address}/run")
    checkpoints = Checkpoints(run / "xe")
    checkpoints.save(Progress(1, 1, 1.0), WEIGHTS, WEIGHTS)
    before = bucket.names()
    for when, work in (
        ("seal.json?alt=media", checkpoints.set_aside_damaged),
        ("_METADATA?alt=media", checkpoints.set_aside_damaged),
        ("GET", checkpoints.latest),
        ("GET", (run / "run.json").exists),
        ("GET", lambda: Results(run).scores("xe")),
        ("GET", lambda: gcs.read_ranges([(run / "xe/1/seal.json", 0, 1)])),
    ):
        gateway.fault = lambda request, when=when: status if when in request else None
        with pytest.raises(OSError, match=f"^{bucket.address}/run/.* could not be"):
            work()
    assert bucket.names() == before

    error = cli.error(*TINY, f"--workdir={run}")
    assert error.startswith(f"error: {run} could not be reached")
    assert ("log in" in error) == (status in (401, 403))
    assert not any(record.exc_info for record in caplog.records)


@pytest.mark.cluster
def test_half_an_upload_does_not_count_and_damage_is_set_aside_without_copying(bucket, gateway):
    # A zonal bucket cannot copy.
    gateway.fault = lambda request: 400 if "/rewriteTo/" in request else None
    large = {"w": np.random.default_rng(0).random(2**20)}  # It is uploaded in a session.
    checkpoints = Checkpoints(gcs.location(f"{bucket.address}/xe"))
    for step in (1, 2):
        checkpoints.save(Progress(step, step, 1.0), large, WEIGHTS)
    bucket["xe/3/params/_METADATA"] = b"{}"
    assert checkpoints.latest().step == 2
    bucket["xe/2/moments/_METADATA"] = b"damaged"
    checkpoints.set_aside_damaged()
    assert {name.split("/")[1] for name in bucket.names()} == {"1", "2.damaged"}
    assert bucket["xe/2.damaged/moments/_METADATA"] == b"damaged"
    np.testing.assert_array_equal(checkpoints.best_params(large)["w"], large["w"])


@pytest.mark.cluster
def test_a_mistyped_bucket_is_named_and_an_empty_one_is_taken(cli, bucket):
    for flag in ("--workdir", "--config.data.features"):
        error = cli.error(*TINY, f"--workdir={bucket.address}", f"{flag}=gs://mistyped/run")
        assert "there is no bucket mistyped. Check its name" in error
    assert not list(gcs.location(bucket.address).glob("*"))
    bucket["a"] = b""
    assert [path.name for path in gcs.location(bucket.address).glob("*")] == ["a"]


def test_other_addresses_are_named(cli):
    assert "neither a local folder nor on gs://" in cli.error(*TINY, "--workdir=s3://b/run")
    assert "names no bucket" in cli.error(*TINY, "--workdir=gs://")
    assert "must be on this machine" in cli.error(*TINY, "--config.data.annotations=gs://b/a.csv")
