"""The package as users install it, away from the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from scp_jax.ops.kernels.build import load_kernels
from scp_jax.runtime.commit import commit
from tests.support.cli import read_json, read_log

ROOT = Path(__file__).parents[1]
PIP = sys.executable, "-m", "pip", "--quiet"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """Runs scp-jax from a wheel, where TensorFlow and PyTorch cannot be imported."""
    folder = tmp_path_factory.mktemp("installed")
    run(*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    run(*PIP, "install", "--no-deps", "--target", folder / "site", *folder.glob("*.whl"))
    for name in ("torch", "tensorflow"):
        (folder / "site" / f"{name}.py").write_text("raise ImportError")
    hub = os.environ.get("HF_HOME", Path.home() / ".cache/huggingface")
    environment = os.environ | {"PYTHONPATH": str(folder / "site"), "HF_HOME": str(hub)}
    for for_tests_only in ("JAX_COMPILATION_CACHE_DIR", "JAX_DISABLE_MOST_OPTIMIZATIONS"):
        del environment[for_tests_only]
    environment.pop("XLA_FLAGS", None)

    def program(workdir, *arguments):
        own = environment | {"XDG_CACHE_HOME": str(workdir)}
        return run(folder / "site/bin/scp-jax", *arguments, cwd=workdir, env=own)

    return program


@pytest.mark.heavy
def test_it_trains_smoke_and_reports_on_it(program, tmp_path):
    printed = program(tmp_path, "--config", "smoke")
    assert all(text in printed for text in ("CIDEr", "caption:", "concepts:", "has passed"))
    assert list(read_json(tmp_path / "runs/smoke/metrics.json")) == ["xe", "scst"]
    assert read_json(tmp_path / "runs/smoke/made_by.json")[0]["commit"] == commit()
    assert list(tmp_path.glob("scp-jax/compiled/*step*"))
    assert len(list(tmp_path.glob("scp-jax/kernels/*.so"))) == (load_kernels() is not None)
    page = tmp_path / program(tmp_path, "report", "runs/smoke").strip()
    assert "<article" in page.read_text(encoding="utf-8")


@pytest.mark.heavy
def test_it_captions_a_photo_with_the_bundled_model(program, public_data, tmp_path):
    dogs = public_data / "flickr8k/images/3385593926_d3e9c21170.jpg"
    assert "dogs" in program(tmp_path, "caption", dogs).split()


@pytest.mark.heavy
def test_the_example_model_runs_from_any_folder(program, tmp_path):
    example = ROOT / "examples/model.py"
    program(tmp_path, "--config", example)
    assert read_json(tmp_path / "runs/model/metrics.json")["xe"]["test"]["CIDEr"] > 30
    image = "runs/model/scenes/images/scene-00009.png"
    printed = program(tmp_path, "caption", "--import", example, "--model=runs/model", image)
    assert len(printed.partition("\t")[2].split()) > 3


@pytest.mark.heavy
def test_the_example_reward_shortens_the_captions(program, tmp_path):
    command = "--config", ROOT / "examples/reward.py"
    program(tmp_path, *command)
    program(tmp_path, *command, "--config.scst.reward=cider", "--workdir=runs/plain")
    own, plain = (read_log(tmp_path / "runs" / name)[-1]["words"] for name in ("reward", "plain"))
    assert own < plain - 0.5


@pytest.mark.heavy
def test_the_slim_install_captions_and_names_what_else_it_lacks(public_data, tmp_path):
    run(sys.executable, "-m", "venv", venv := tmp_path / "venv")
    pip, program = (venv / "bin/pip", "install", "--quiet", "--no-compile"), venv / "bin/scp-jax"
    run(*pip, "-r", ROOT / "requirements-caption.txt", "fastapi", "uvicorn")
    run(*pip, "--no-deps", ROOT)
    dogs = public_data / "flickr8k/images/3385593926_d3e9c21170.jpg"
    own = {"cwd": tmp_path, "env": os.environ | {"XLA_FLAGS": ""}}
    assert "dogs" in run(program, "caption", dogs, **own).split()
    run(venv / "bin/python", "-c", "import scp_jax.captioner, scp_jax.server.app", **own)
    done = subprocess.run([program, "--config=smoke"], capture_output=True, text=True, **own)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("error: No module named")
