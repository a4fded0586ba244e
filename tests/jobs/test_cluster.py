"""Real processes: killed, out of disk, and joined over loopback."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from tests.support import kills, servers, smolvlm
from tests.support.bucket import Gateway
from tests.support.cli import TINY, read_json, read_log
from tests.support.towers import RETRIEVING, fake_towers

pytestmark = pytest.mark.cluster


@pytest.fixture(autouse=True)
def _on_a_cpu(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")


@pytest.fixture
def two_hosts(tmp_path):
    started = []

    def start(*arguments, own=((), ()), program="scp_jax.main", variables=({}, {})):
        address = f"127.0.0.1:{servers.free_port()}"
        own_settings = {"JAX_NUM_CPU_DEVICES": "2", "JAX_COORDINATOR_BIND_ADDRESS": address}
        for host in (0, 1):
            joining = (f"--host={host}/2", f"--coordinator={address}")
            command = [sys.executable, "-m", program, *arguments, *own[host], *joining]
            with (tmp_path / f"{host}.txt").open("w") as output:
                streams = {"stdout": output, "stderr": output}
                environment = os.environ | own_settings | variables[host]
                started.append(subprocess.Popen(command, env=environment, **streams))
        return started[-2:]

    yield start
    for process in started:
        process.kill()


def finish(hosts, folder, status):
    statuses = [host.wait(timeout=600) for host in hosts]
    outputs = [(folder / f"{host}.txt").read_text() for host in (0, 1)]
    assert statuses == [status] * 2, "\n".join(outputs)
    assert not any("Traceback" in output for output in outputs)
    return outputs


def test_a_run_that_is_killed_seven_times_ends_bit_for_bit_as_an_undisturbed_one(tmp_path):
    assert kills.differences(tmp_path, rounds=1, seed=1) == []


def test_a_full_disk_is_named_and_the_run_goes_on_once_there_is_room(finished_run, tmp_path):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    probe = f"{' '.join(own_mounts)} mount -t tmpfs tmpfs /tmp"
    if subprocess.run(probe, shell=True).returncode:
        pytest.skip("needs a mount namespace")
    (disk := tmp_path / "disk").mkdir()
    command = [*own_mounts, sys.executable, "-m", "tests.support.full_disk", disk, tmp_path / "run"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
    *failures, (status, _) = map(json.loads, done.stdout.splitlines())
    assert status == 0
    errors = [output.splitlines()[-1] for status, output in failures if status == 1]
    assert len(errors) == len(failures)
    assert all(f"{disk}/run/" in error and "Make room" in error for error in errors), errors
    for part in ("scenes", "features", "checkpoints"):
        assert any(f"/run/{part}/" in error for error in errors), errors
    assert kills.outcome(tmp_path / "run") == kills.outcome(finished_run)


def test_two_hosts_stop_together_resume_and_agree_with_one(cli, two_hosts, tmp_path):
    # 56 images make a last batch that leaves one host empty, and 7 do not divide by 4 devices.
    run = (*TINY, "--config.data.scenes=70", "--config.xe.batch_size=5", "--config.xe.epochs=3")
    run += ("--config.xe.learning_rate=1e-3",)
    one, two = tmp_path / "one", tmp_path / "two"
    hosts = two_hosts(*run, "--workdir", two)
    while not (two / "log.jsonl").exists() and hosts[0].poll() is None:
        time.sleep(0.01)
    hosts[1].send_signal(signal.SIGTERM)
    assert all("with all work saved" in output for output in finish(hosts, tmp_path, 143))
    assert [path.name for path in two.glob("checkpoints/xe/*")] == ["10-midway"]

    first, second = finish(two_hosts(*run, "--workdir", two), tmp_path, 0)
    assert "on 4 cpu" in first
    assert "Resuming xe after epoch 0 and 10 of 12 steps" in first
    assert "scst test" in first
    assert "scst" not in second
    assert len(list(two.glob("features/*.tfrecord"))) == 2

    cli.ok(*run, "--workdir", one, devices=4)
    assert_same_log(one, two)
    assert_same_captions(one, two)


def assert_same_log(one, two):
    for alone, joined in zip(read_log(one), read_log(two), strict=True):
        aside = {"stage": 0, "pictures_per_second": 0}
        assert joined | aside == pytest.approx(alone | aside, rel=1e-4, abs=1e-5)


def assert_same_captions(one, two):
    alone, joined = ({p.name: read_json(p) for p in run.glob("captions/*")} for run in (one, two))
    assert alone
    assert joined == alone


def test_two_hosts_retrieve_and_match_as_one_does(cli, two_hosts, tmp_path):
    run = (*RETRIEVING, "--config.data.scenes=71", "--config.scst.epochs=0")
    run += ("--config.xe.learning_rate=1e-3",)
    one, two = tmp_path / "one", tmp_path / "two"
    finish(two_hosts(*run, "--workdir", two, program="tests.support.towers"), tmp_path, 0)
    assert len(list(two.glob("features/text/*.tfrecord"))) == 2
    with fake_towers():
        cli.ok(*run, "--workdir", one, devices=4)
    assert_same_log(one, two)
    assert_same_captions(one, two)


def test_two_hosts_share_what_the_frozen_detector_found(cli, two_hosts, tmp_path):
    run = (*TINY, "--config.data.scenes=71", "--config.model.name=lstm_a4")
    run += ("--config.xe.epochs=1", "--config.scst.epochs=0", "--config.xe.learning_rate=1e-3")
    first, _ = finish(two_hosts(*run, "--workdir", tmp_path / "two"), tmp_path, 0)
    assert "57 training images" in first  # The hosts' shares differ in size.
    cli.ok(*run, "--workdir", tmp_path / "one", devices=4)
    assert_same_log(tmp_path / "one", tmp_path / "two")


def test_two_hosts_fine_tune_a_pretrained_decoder_as_one_does(cli, two_hosts, tmp_path):
    run = (*smolvlm.flags(), "--config.xe.learning_rate=1e-3")
    finish(two_hosts(*run, "--workdir", tmp_path / "two"), tmp_path, 0)
    cli.ok(*run, "--workdir", tmp_path / "one", devices=4)
    assert_same_log(tmp_path / "one", tmp_path / "two")
    assert_same_captions(tmp_path / "one", tmp_path / "two")


def test_hosts_with_different_settings_all_say_so(two_hosts, tmp_path):
    hosts = two_hosts(*TINY, "--workdir", tmp_path / "run", own=((), ("--config.seed=1",)))
    assert all("different settings" in output for output in finish(hosts, tmp_path, 1))


def test_no_host_keeps_a_compiled_program_that_another_lacks(two_hosts, tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    homes = [tmp_path / "first", tmp_path / "second"]
    variables = [{"XDG_CACHE_HOME": str(home)} for home in homes]
    # They compile their exchanges before they find that they differ.
    differing = {"own": ((), ("--config.seed=1",)), "variables": variables}
    finish(two_hosts(*TINY, "--workdir", tmp_path / "run", **differing), tmp_path, 1)
    first, second = ({path.name for path in home.glob("scp-jax/compiled/*")} for home in homes)
    assert first == second


def test_if_the_bucket_fails_one_host_both_say_so_and_nothing_is_lost(
    cli, two_hosts, bucket, gateway, tmp_path
):
    run = (*TINY, "--config.scst.epochs=0", "--config.xe.learning_rate=1e-3")
    workdir = f"{bucket.address}/run"

    def outputs(status):
        variables = {}, {"STORAGE_EMULATOR_HOST": second.address}
        program = "tests.support.bucket"
        hosts = two_hosts(*run, "--workdir", workdir, program=program, variables=variables)
        return finish(hosts, tmp_path, status)

    def both_say(*parts):
        errors = [output.splitlines()[-1] for output in outputs(1)]
        assert all(part in error for part in ("error: ", *parts) for error in errors), errors
        return errors

    def in_training(request):
        if ".tfrecord?alt=media" in request and "run/log.jsonl" in bucket.names():
            return 503

    with Gateway(bucket) as second:
        second.fault = lambda request: 401
        both_say(f"On host 1: {workdir} could not be reached", "log in")
        # The first host is then in a step, and waits for the second's gradients.
        second.fault = in_training
        told, own = both_say(f"{workdir}/features/", ".tfrecord could not be read", "503")
        assert told == own.replace("error: ", "error: On host 1: ")
        second.fault = lambda request: None
        gateway.fault = lambda request: (
            429 if request.startswith("PUT run/checkpoints/xe/6/") else None
        )
        both_say(f"On host 0: Could not write the checkpoint {workdir}/checkpoints/xe/6", "429")
        gateway.fault = second.fault
        assert "Resuming xe after epoch 1." in outputs(0)[0]
    cli.ok(*run, "--workdir", tmp_path / "one", devices=4)
    assert_same_log(tmp_path / "one", bucket.copy("run", tmp_path / "two"))
    assert_same_captions(tmp_path / "one", tmp_path / "two")
