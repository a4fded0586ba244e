import re
import sys
from pathlib import Path

import pytest

from tests.support import kills, servers
from tests.support.cli import TINY
from tests.support.slurm import AS_USER, cluster

ROOT = Path(__file__).parents[2]
# It ends with the status in `end`. It takes a while to save, and longer while `slow` exists.
PROGRAM = """
life=${SLURM_RESTART_COUNT:-0}
task=$life-$SLURM_PROCID
printf '%s\\0' "$@" >"arguments-$task"
save() {
  touch "saving-$task"
  sleep 1
  while [[ -e slow ]]; do sleep 0.1; done
  touch "saved-$task"
  until [[ -e saved-$life-0 && -e saved-$life-1 ]]; do sleep 0.1; done
  exit 143
}
trap save TERM
touch "started-$task"
until [[ -s end ]]; do sleep 0.1; done
exit "$(<end)"
"""


@pytest.fixture
def slurm(shell, request):
    shell.stand_in("scp-jax", PROGRAM)
    shell.prefix = AS_USER
    with cluster(shell.environment, getattr(request, "param", "linuxproc")) as running:
        yield running
        (shell.folder / "slow").unlink(missing_ok=True)
        for log in shell.folder.glob("*.log"):
            print(log.read_text())


def submit(shell, *arguments):
    said = shell("slurm.sh", "--gpus-per-node", "h100:2", *arguments)
    return re.search(r"Submitted batch job (\d+)", said)[1]


def both(shell, event, life=0):
    return all((shell.folder / f"{event}-{life}-{task}").exists() for task in (0, 1))


def wait_for(shell, slurm, job, event, life=0):
    def has_ended():
        return slurm.job(job)["JobState"] in ("COMPLETED", "FAILED")

    servers.wait_until(lambda: both(shell, event, life) or has_ended(), pause=0.3)
    assert both(shell, event, life)


@pytest.mark.cluster
@pytest.mark.parametrize(("status", "state"), [(0, "COMPLETED"), (3, "FAILED")])
def test_a_job_gets_a_task_for_each_gpu_and_is_not_requeued_when_it_ends(
    shell, slurm, status, state
):
    job = submit(shell, "--job-name=a long one", "--", *shell.awkward)
    wait_for(shell, slurm, job, "started")
    (shell.folder / "end").write_text(str(status))
    assert slurm.settled(job) == (state, 0)
    assert "JobName=a long one" in slurm("scontrol", "show", "job", job)
    for task in (0, 1):
        arguments = shell.recorded(shell.folder / f"arguments-0-{task}")
        assert arguments == [*shell.awkward, "--distributed"]


@pytest.mark.cluster
@pytest.mark.parametrize(
    ("slurm", "partition"),
    [("linuxproc", "usual"), ("pgid", "usual"), ("linuxproc", "gentle")],
    indirect=["slurm"],
)
def test_a_preempted_job_has_time_to_save_and_is_requeued_once(shell, slurm, partition):
    job = submit(shell, f"--partition={partition}", "--", "--config", "coco")
    wait_for(shell, slurm, job, "started")
    slurm.preempt()
    assert slurm.settled(job) == ("PENDING", 1)
    assert both(shell, "saved")
    slurm.hurry(job)
    wait_for(shell, slurm, job, "started", life=1)
    (shell.folder / "end").write_text("1")
    assert slurm.settled(job) == ("FAILED", 1)


@pytest.mark.cluster
@pytest.mark.parametrize("near_its_limit", [False, True])
def test_a_cancelled_job_saves_and_stays_cancelled(shell, slurm, near_its_limit):
    (shell.folder / "slow").touch()
    job = submit(shell, "--", "--config", "coco")
    wait_for(shell, slurm, job, "started")
    if near_its_limit:
        slurm("scancel", "--batch", "--signal=USR1", job)
        wait_for(shell, slurm, job, "saving")
    slurm("scancel", job)
    (shell.folder / "slow").unlink()
    assert slurm.settled(job) == ("CANCELLED", 0)
    assert both(shell, "saved")


@pytest.mark.cluster
def test_training_outlives_a_time_limit_and_a_preemption_and_ends_as_if_undisturbed(shell, slurm):
    shell.stand_in("scp-jax", f'exec "{sys.executable}" -m scp_jax.main "$@"')
    shell.environment |= {"JAX_PLATFORMS": "cpu", "PYTHONPATH": str(ROOT)}
    run = ("--", *TINY, "--config.xe.batch_size=4", "--config.xe.epochs=3")
    calm = submit(shell, *run, "--workdir=calm")
    servers.wait_until(lambda: slurm.job(calm)["JobState"] != "PENDING", pause=0.3)
    assert slurm.settled(calm) == ("COMPLETED", 0)

    job = submit(shell, *run, "--workdir=disturbed", f"--import={ROOT}/tests/support/hold.py")
    wait_for(shell, slurm, job, "started")
    # Less than five minutes are then left, however long the start took.
    hours, minutes, _ = map(int, slurm.job(job)["RunTime"].split(":"))
    slurm("scontrol", "update", f"JobId={job}", f"TimeLimit={60 * hours + minutes + 5}")
    assert slurm.settled(job) == ("PENDING", 1)
    slurm.hurry(job)
    wait_for(shell, slurm, job, "started", life=1)
    slurm.preempt()
    assert slurm.settled(job) == ("PENDING", 2)
    slurm.hurry(job)
    servers.wait_until(lambda: slurm.job(job)["JobState"] != "PENDING", pause=0.3)
    assert slurm.settled(job) == ("COMPLETED", 2)

    log = (shell.folder / f"scp-jax-{job}.log").read_text()
    assert "on 2 cpu" in log
    assert "Traceback" not in log
    assert re.findall(r"Resuming xe after epoch (\d) and (\d+) of 12", log) == [
        ("0", "10"),
        ("2", "6"),
    ]
    assert kills.outcome(shell.folder / "disturbed") == kills.outcome(shell.folder / "calm")


def test_a_dry_run_submits_nothing(shell):
    assert shell("slurm.sh", "--dry-run", "--", "--config", "coco").startswith("sbatch ")
