"""A real Slurm on 127.0.0.1: one node with two make-believe GPUs, and no need for root."""

import contextlib
import os
import re
import socket
import subprocess
import tempfile
from pathlib import Path

from tests.support import servers

# Slurm would change groups if it took itself for root, which our namespace forbids.
AS_USER = ("unshare", "--map-user=daemon", "--map-group=daemon")
_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldDebug=error
SlurmdDebug=error
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser=daemon
SlurmdUser=daemon
AuthInfo=socket={state}/munge
PluginDir={plugins}
StateSaveLocation={state}/controller
SlurmdSpoolDir={state}/node
SlurmctldPidFile={state}/slurmctld.pid
SlurmdPidFile={state}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/{tracking}
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait={patience}
MessageTimeout=100
GresTypes=gpu
NodeName=127.0.0.1 CPUs=8 Gres=gpu:h100:2
PartitionName=usual Nodes=ALL Default=YES
PartitionName=gentle Nodes=ALL GraceTime={patience}
PartitionName=urgent Nodes=ALL PriorityTier=2 PreemptMode=OFF
"""
_GPUS = "Name=gpu Type=h100 File=/dev/null\nName=gpu Type=h100 File=/dev/zero\n"


class Slurm:
    def __init__(self, environment):
        self.environment = environment

    def __call__(self, *command):
        done = subprocess.run(
            [*AS_USER, *command], env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def job(self, number):
        return dict(re.findall(r"(\w+)=(\S*)", self("scontrol", "show", "job", number)))

    def settled(self, number):
        """Waits until the job has ended or is back in the queue. Gives its state and restarts."""
        busy = ("squeue", "--noheader", "--states=RUNNING,COMPLETING", f"--jobs={number}")
        servers.wait_until(lambda: not self(*busy), pause=0.3)
        job = self.job(number)
        return job["JobState"], int(job["Restarts"])

    def preempt(self):
        self("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")

    def hurry(self, number):
        """A requeued job would wait two minutes. Slurm refuses it in the second that it ended."""
        self("scontrol", "update", f"JobId={number}", "StartTime=now+3", "TimeLimit=240")


@contextlib.contextmanager
def cluster(environment, tracking):
    """Starts Slurm, and adds to `environment` what its commands need."""
    root = servers.installed("slurm") / "usr"
    (plugins,) = root.glob("lib/*/slurm-wlm")
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as at, contextlib.ExitStack() as stack:
        state, ports = Path(at), (servers.free_port(), servers.free_port())
        values = {"state": state, "plugins": plugins, "ports": ports, "tracking": tracking}
        values["host"] = socket.gethostname().partition(".")[0]
        (state / "slurm.conf").write_text(_CONFIG.format(**values, patience=servers.PATIENCE))
        (state / "gres.conf").write_text(_GPUS)
        (state / "key").write_bytes(os.urandom(32))
        for name in ("controller", "node"):
            (state / name).mkdir()
        for program in root.glob("sbin/*"):  # A daemon knows its role by its name.
            (state / program.name.removesuffix("-wlm")).symlink_to(program)
        for name in [name for name in environment if name.startswith(("SLURM", "SBATCH"))]:
            del environment[name]
        environment["SLURM_CONF"] = str(state / "slurm.conf")
        environment["LD_LIBRARY_PATH"] = f"{plugins}:{plugins.parent}"
        environment["PATH"] = f"{root}/bin:{environment['PATH']}"
        slurm = Slurm(environment)

        def start(name, options, is_ready):
            command = [*AS_USER, state / name, *options]
            server = servers.serving(command, state / f"{name}.log", is_ready, env=environment)
            stack.enter_context(server)
            # pytest shows this if the test fails.
            stack.callback(lambda: print((state / f"{name}.log").read_text()))

        own = [f"--{name}-file={state / name}" for name in ("key", "pid", "seed")]
        munge = ["--foreground", "--force", f"--socket={state}/munge", *own]
        start("munged", munge, (state / "munge").exists)
        start("slurmctld", ["-D"], lambda: servers.listens(ports[0]))
        node = ["-D", "-N", "127.0.0.1", "-d", state / "slurmstepd"]
        start("slurmd", node, lambda: slurm("sinfo", "--noheader", "--format=%t") == "idle\n")
        try:
            yield slurm
        finally:
            slurm("scancel", "--signal=KILL", "--user=daemon")
            servers.wait_until(lambda: not slurm("squeue", "--noheader"), pause=0.3)
