import shlex
import shutil
from pathlib import Path

import jax
import pytest

from scp_jax.ops.kernels import build, check
from scp_jax.runtime.machine import cpu_features


@pytest.fixture
def pretend_processor(monkeypatch):
    """Makes the kernels load anew, for a processor with no more than the given features."""

    def pretend(features):
        if not (cpu_features().issuperset(features) and shutil.which("c++")):
            pytest.skip(f"needs a C++ compiler and a processor with {features}")
        monkeypatch.setattr(build, "cpu_features", lambda: frozenset(features))
        build.load_kernels.cache_clear()
        check._passes.cache_clear()

    if jax.default_backend() != "cpu":
        pytest.skip("our kernels are for a CPU")
    yield pretend
    check._passes.cache_clear()
    build.load_kernels.cache_clear()


@pytest.fixture
def emulate_amx(pretend_processor, monkeypatch, tmp_path_factory):
    """Makes the kernels load anew, with AVX2 for the vectors and plain C++ for the tiles."""

    def emulate(permitted=True):
        amx, avx2 = build.INSTRUCTION_SETS[0], build.INSTRUCTION_SETS[-1]
        emulated = amx._replace(name="emulated_amx", lanes=avx2.lanes)
        header = shlex.quote(str(Path(__file__).with_name("emulated_tiles.h")))
        # The last of a compiler's options wins.
        options = f"-mno-avx512f -DPERMISSION={0 if permitted else -1} -include {header}"
        pretend_processor(avx2.features)
        monkeypatch.setenv("CXX", shlex.join(["sh", "-c", f'c++ "$@" {options}', "sh"]))
        monkeypatch.setattr(build, "CACHE", tmp_path_factory.getbasetemp())
        monkeypatch.setattr(build, "INSTRUCTION_SETS", [emulated])
        monkeypatch.setattr(build, "cpu_features", lambda: frozenset(amx.features))
        return emulated

    return emulate
