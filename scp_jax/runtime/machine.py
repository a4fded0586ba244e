"""What this machine's processor offers, how its memory is handed out, and its cache folder."""

import ctypes
import functools
import gc
import os
import platform
from pathlib import Path

import platformdirs

from scp_jax.runtime.errors import UserError

CACHE = platformdirs.user_cache_path("scp-jax")
COMPILED = CACHE / "compiled"
_DETERMINISTIC = "--xla_gpu_deterministic_ops"

# glibc's names for the settings of `mallopt`.
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Makes malloc keep freed memory for reuse. Call this before any thread starts.

    On a CPU, XLA allocates a step's scratch memory anew for each step. glibc would return so large
    a block to the kernel each time, and faulting it in again takes a third of the step.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)


def keep_compiled_programs() -> None:
    """Turns on JAX's compilation cache. Call this before JAX is imported.

    JAX runs what it finds in this folder, so it is the user's own and never in a run folder.
    """
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(COMPILED))


def repeat_gpu_results() -> None:
    """Makes a GPU give the same bits in every run, as exact resuming needs.

    Call this before JAX is imported. If the user has set the flag, that holds.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if _DETERMINISTIC not in flags:
        # That mode tunes no kernel, and untuned Triton products are slower than cuBLAS's.
        ours = f"{_DETERMINISTIC}=true --xla_gpu_enable_triton_gemm=false"
        os.environ["XLA_FLAGS"] = f"{ours} {flags}".strip()  # Of two flags, the later holds.


def collect_garbage_rarely() -> None:
    """Makes Python's garbage collector run less often.

    Importing JAX and tracing make many objects that stay, and each collection visits them.
    """
    gc.set_threshold(50_000)


def refuse_after_fork() -> None:
    """A forked process lacks the threads that JAX has started, and would wait for them for ever."""
    if _first_process() != os.getpid():
        raise UserError(
            "This process was forked from one that had used scp-jax, and JAX cannot run in it. "
            'Load models only after the fork, or use multiprocessing.get_context("spawn").'
        )


@functools.cache
def _first_process() -> int:
    return os.getpid()


@functools.cache
def cpu_features() -> frozenset[str]:
    """Returns the processor's flags from Linux, which include its instruction sets."""
    description = Path("/proc/cpuinfo")
    return frozenset(description.read_text("latin-1").split() if description.exists() else ())


def cpu_has_bfloat16() -> bool:
    return "avx512_bf16" in cpu_features()
