import os

import pytest

from scp_jax.runtime.machine import repeat_gpu_results

OURS = "--xla_gpu_deterministic_ops=true --xla_gpu_enable_triton_gemm=false"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", OURS),
        ("--other", f"{OURS} --other"),
        ("--xla_gpu_deterministic_ops=false", "--xla_gpu_deterministic_ops=false"),
    ],
)
def test_a_gpu_repeats_its_results_unless_the_user_says_otherwise(flags, expected, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", flags)
    repeat_gpu_results()
    assert os.environ["XLA_FLAGS"] == expected
