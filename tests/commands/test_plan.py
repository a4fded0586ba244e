import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from scp_jax.jobs.plan.steps import count_operations
from scp_jax.jobs.plan.targets import Target
from scp_jax.runtime.devices import Devices
from scp_jax.storage.run_folder import RunFolder
from tests.support.cli import TINY


def test_operations_are_counted_through_loops_and_gradients():
    product = 2 * 3 * 5 * 5

    def program(x, w):
        x = jax.lax.scan(lambda x, _: (x @ w, None), x, length=4)[0]
        x = jax.lax.while_loop(lambda x: x.sum() < 9, jax.jit(lambda x: x @ w), x)
        return jax.grad(lambda w: ((x @ w) ** 2).sum())(w)

    jaxpr = jax.make_jaxpr(program)(jnp.ones((3, 5)), jnp.ones((5, 5)))
    assert count_operations(jaxpr, loop_steps=7) == (4 + 7 + 2) * product


@pytest.mark.cluster
def test_the_plan_has_the_runs_parameters_and_needs_no_data(cli, finished_run):
    run = RunFolder(finished_run).read()
    words, settings = len(run.language.vocabulary), ["--config.data.annotations=absent"]
    settings += [f"--config.text.concepts={len(run.language.concepts)}"]
    settings += [f"--config.text.max_words={run.config.text.max_words}"]
    (plan,) = cli.ok("plan", *TINY, *settings, "--words", words, "--json").json_lines()
    assert f"{plan['parameters']:,} parameters" in cli.ok(*TINY, "--workdir", finished_run).err
    assert list(plan["steps"]) == ["xe", "scst", "search"]
    assert all(step["fits"] and not step["calls_host"] for step in plan["steps"].values())
    assert plan["steps"]["xe"]["memory"] > 3 * 4 * plan["parameters"]


@pytest.mark.cluster
def test_a_step_that_does_not_fit_fails_with_the_way_out(cli):
    small = Target("small", Devices(jax.devices()[:1]), 2**20, jax.default_backend())
    with mock.patch("scp_jax.jobs.plan.targets.this_machine", return_value=small):
        error = cli.error("plan", *TINY, "--config.xe.epochs=0", "--config.scst.epochs=0")
    assert "search step does not fit. Lower --config.decode.batch_size" in error


def test_a_wrong_topology_is_explained(cli):
    assert "such as v5e:2x2" in cli.error("plan", *TINY, "--topology", "v5litepod-4")


@pytest.mark.cluster
def test_the_coco_steps_compile_for_a_v5e_and_fit_without_calling_the_host():
    libtpu = Path(sys.prefix, "libtpu")
    if not libtpu.exists():
        pytest.skip("needs libtpu, which `make test-cluster` installs where pip offers it")
    settings = {"PYTHONPATH": str(libtpu), "TPU_SKIP_MDS_QUERY": "1", "JAX_PLATFORMS": "cpu"}
    options = ["plan", "--config=coco", "--topology=v5e:2x2", "--json"]
    command = [sys.executable, "-m", "scp_jax.main", *options]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    plan = json.loads(done.stdout)
    assert (plan["devices"], list(plan["steps"])) == (4, ["xe", "scst", "search"])
    assert all(step["fits"] and not step["calls_host"] for step in plan["steps"].values())
