import json
import shlex
import shutil
import subprocess

import pytest

from tests.support import servers

TPU = ("pod", "--zone", "us-west4-a", "--type=v5litepod-8")
JOB = ("--", "--config", "coco", "--workdir", "gs://bucket/run")
# It ends with the status in $CLOUD/end once that exists, or when its machine is deleted.
PROGRAM = """
printf '%s\\0' "$@" >arguments
if [[ $PWD == */1/scp-jax ]]; then echo "JAX made this worker the first host"; fi
echo started >>"$CLOUD/starts"
trap 'echo saved >saved; exit 143' TERM
until [[ -s $CLOUD/end ]]; do [[ -e arguments && -d $CLOUD ]] || exit 9; sleep 0.02; done
exit "$(<"$CLOUD/end")"
"""


@pytest.fixture
def cloud(shell):
    shell.stand_in("program", PROGRAM)
    shell.stand_in("uv", 'mkdir -p scp-jax/.venv/bin; cp "$CLOUD/bin/program" "$_/scp-jax"')
    shell.stand_in("python3", 'mkdir -p scp-jax/.tools/bin; cp "$CLOUD/bin/uv" "$_"')
    yield shell.folder
    (shell.folder / "end").write_text("0")


def calls(cloud, command):
    lines = (cloud / "calls").read_text().splitlines()
    return [options for name, options in map(json.loads, lines) if name == command]


def starts(cloud):
    return len((cloud / "starts").read_text().split()) if (cloud / "starts").exists() else 0


@pytest.mark.parametrize(
    ("kind", "runtime"),
    [
        ("v4-8", "tpu-ubuntu2204-base"),
        ("v5litepod-16", "v2-alpha-tpuv5-lite"),
        ("v5p-8", "v2-alpha-tpuv5"),
        ("v6e-4", "v2-alpha-tpuv6e"),
    ],
)
def test_machines_are_made_with_their_runtime_and_deleted(shell, cloud, kind, runtime):
    assert shell("tpu_machines.sh", "state", *TPU) == "NONE\n"
    shell("tpu_machines.sh", "create", *TPU, "--type", kind, "--spot", "--project=mine")
    (made,) = calls(cloud, "queued-resources create")
    wanted = {"accelerator_type": kind, "runtime_version": runtime, "spot": True, "project": "mine"}
    assert wanted.items() <= made.items()
    assert shell("tpu_machines.sh", "state", *TPU) == "WAITING_FOR_RESOURCES\n"
    shell("tpu_machines.sh", "delete", *TPU)
    assert shell("tpu_machines.sh", "state", *TPU) == "NONE\n"


def test_a_job_gets_its_arguments_unchanged_on_every_worker_and_can_be_stopped(shell, cloud):
    shell("tpu_machines.sh", "create", *TPU)
    shell("tpu_machines.sh", "state", *TPU)
    assert shell("tpu_job.sh", "status", *TPU) == "job: none\n" * 2
    shell("tpu_job.sh", "setup", *TPU, "--fetch", "gs://bucket/Bob's captions.json")
    shell("tpu_job.sh", "run", *TPU, "--", *shell.awkward)
    shell.wait_until(lambda: starts(cloud) == 2)
    assert shell("tpu_job.sh", "status", *TPU) == "job: running\n" * 2
    assert "A job is running" in shell("tpu_job.sh", "run", *TPU, *JOB, status=2)
    shell("tpu_job.sh", "stop", *TPU)
    assert shell("tpu_job.sh", "status", *TPU) == "job: failed with status 143\n" * 2
    for copy in (cloud / "pod/0/scp-jax", cloud / "pod/1/scp-jax"):
        assert shell.recorded(copy / "arguments") == ["--distributed", *shell.awkward]
        for name in ("saved", "configs/coco.py", "scp_jax/main.py", "data/Bob's captions.json"):
            assert (copy / name).exists()
    shell.stand_in("tail", 'cat "${@: -1}"')
    assert "JAX made this worker the first host" in shell("tpu_job.sh", "logs", *TPU)


@pytest.mark.skipif(not shutil.which("ssh-agent"), reason="needs OpenSSH")
@pytest.mark.parametrize("held", ["another", "google_compute_engine"])
def test_an_ssh_agent_is_used_only_if_it_holds_gclouds_key(shell, cloud, held):
    shell.environment |= {"HOME": str(cloud), "SSH_AUTH_SOCK": "agent"}
    here = {"cwd": cloud, "env": shell.environment}
    (cloud / ".ssh").mkdir()
    for key in ("another", "google_compute_engine"):
        subprocess.run(["ssh-keygen", "-qted25519", "-N", "", "-f", f".ssh/{key}"], **here)
    agent = ["ssh-agent", "-D", "-a", "agent"]
    with servers.serving(agent, cloud / "log", (cloud / "log").read_text, **here):
        subprocess.run(["ssh-add", f".ssh/{held}"], check=True, **here)
        shell("tpu_machines.sh", "create", *TPU)
        shell("tpu_machines.sh", "state", *TPU)
        shell("tpu_job.sh", "setup", *TPU)
    assert (cloud / "used the agent").exists() == (held != "another")


def test_a_preempted_job_goes_on_on_new_machines(shell, cloud):
    watch = shell.start("tpu_watch.sh", *TPU, "--spot", "--delete-when-done", *JOB, *shell.awkward)
    shell.wait_until(lambda: starts(cloud) == 2)
    (cloud / "preempted").write_text("SUSPENDED")
    (cloud / "preempted").replace(cloud / "pod/state")
    shell.wait_until(lambda: starts(cloud) == 4)
    assert shell.recorded(cloud / "pod/1/scp-jax/arguments")[1:] == [*JOB[1:], *shell.awkward]
    (cloud / "end").write_text("0")
    assert "The job has finished" in shell.finish(watch)
    assert [made["spot"] for made in calls(cloud, "queued-resources create")] == [True, True]
    assert not (cloud / "pod").exists()


def test_a_job_that_keeps_failing_is_given_up_and_its_machines_are_kept(shell, cloud):
    (cloud / "end").write_text("1")
    output = shell("tpu_watch.sh", *TPU, *JOB, status=1)
    assert "3 failures" in output
    assert "cost money" in output
    assert len(calls(cloud, "tpu-vm scp")) == 3
    assert (cloud / "pod").exists()


@pytest.mark.parametrize("at_once", ["", "yes"])
def test_a_zone_without_capacity_is_asked_again(shell, cloud, at_once):
    shell.environment["FAILS_AT_ONCE"] = at_once
    (cloud / "failure").write_text("8\tThere is no more capacity in the zone")
    (cloud / "end").write_text("0")
    output = shell("tpu_watch.sh", *TPU, *JOB)
    assert "no more capacity" in output
    assert "The job has finished" in output
    assert len(calls(cloud, "queued-resources create")) == 2


def test_a_faulty_request_ends_the_watch_with_its_reason(shell, cloud):
    (cloud / "failure").write_text("3\tThe runtime version is unknown")
    assert "runtime version is unknown" in shell("tpu_watch.sh", *TPU, *JOB, status=1)
    assert len(calls(cloud, "queued-resources create")) == 1


@pytest.mark.parametrize(
    "command",
    [
        *(f"tpu_machines.sh {action}" for action in ("create", "state", "why", "delete")),
        *(f"tpu_job.sh {action}" for action in ("setup", "run", "logs", "status", "stop")),
        "tpu_watch.sh",
    ],
)
def test_a_dry_run_prints_the_commands_and_runs_none(shell, cloud, command):
    output = shell(*command.split(), *TPU, "--dry-run", *JOB)
    assert shlex.split(output.splitlines()[-1])[:3] == ["gcloud", "compute", "tpus"]
    assert not (cloud / "calls").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("tpu_machines.sh make pod", "Begin with one of: create state why delete"),
        ("tpu_machines.sh create pod", "Give --zone"),
        ("tpu_machines.sh create pod --zone", "--zone needs a value"),
        ("tpu_machines.sh create pod --zone z --type v5e-8", "v5e is v5litepod-N"),
        ("tpu_job.sh run pod --zone z --config coco", "Those of scp-jax go after --"),
        ("tpu_watch.sh pod --zone z --type v4-8 -- --config coco", "Give --workdir gs://"),
    ],
)
def test_a_mistake_is_named_before_anything_is_made(shell, cloud, command, message):
    assert message in shell(*command.split(), status=2)
    assert not (cloud / "calls").exists()
