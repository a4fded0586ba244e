"""Holds one side's job in a process of its own, so that the sides share no memory or threads."""

import importlib
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.speed.workload import Job, Workload
from scp_jax.runtime.machine import keep_freed_memory, repeat_gpu_results

# A shorter step is repeated, so that the clock and the launch do not show in its time.
_LEAST_SECONDS = 0.3

_job: Job


class Worker:
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        self._pool = ProcessPoolExecutor(1, context, initializer=_prepare_process)

    def __enter__(self) -> "Worker":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._pool.submit(function, *arguments).result()


def _prepare_process() -> None:
    # Both sides get the allocator's settings, and both must fit on one GPU.
    keep_freed_memory()
    repeat_gpu_results()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"


def attribute(side: str, name: str) -> Any:
    return getattr(importlib.import_module(f"benchmarks.speed.{side}"), name)


def run(side: str, name: str, work: Workload) -> None:
    attribute(side, name)(work)


def load(side: str, task: str, work: Workload) -> tuple[int, str, float]:
    """Builds and warms up the job. Gives its steps, its precision and the warm-up's seconds."""
    global _job
    _job = attribute(side, task)(work)
    started = time.perf_counter()
    _job.compile()
    for step in _job.steps:
        step()
    return len(_job.steps), _job.precision, time.perf_counter() - started


def time_step(index: int) -> float:
    started, times = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < _LEAST_SECONDS:
        _job.steps[index]()
        times += 1
    return seconds / times


def profile_step(folder: Path) -> None:
    with _job.profiled(folder):
        _job.steps[len(_job.steps) // 2]()


def peak_bytes() -> int:
    """On the accelerator, or else on the host."""
    return _job.peak_device_bytes() or peak_host_bytes()


def peak_host_bytes() -> int:
    # Unlike getrusage, this does not inherit the peak of the parent process.
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return 1024 * int(status["VmHWM"].split()[0])
