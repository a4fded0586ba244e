"""A run records what made it, and its card repeats that."""

import importlib.metadata
import shutil
import subprocess
from pathlib import Path

import pytest

import scp_jax
from scp_jax.runtime.commit import commit
from tests.support.cli import TINY, read_json

STORED = Path(__file__).parents[1] / "stored"


def card(cli, run, *options):
    cli.ok("export", run, model := run.parent / "model", *options)
    text = (model / "README.md").read_text(encoding="utf-8")
    shutil.rmtree(model)
    return text


def test_a_run_and_its_card_name_the_code_the_devices_and_the_command(cli, finished_run, run_copy):
    (made,) = read_json(run_copy / "made_by.json")
    assert made["command"] == ["scp-jax", *TINY, "--workdir", str(finished_run)]
    assert (made["stage"], made["step"], made["devices"], made["hosts"]) == ("xe", 0, 1, 1)
    assert (made["scp_jax"], made["commit"]) == (scp_jax.__version__, commit())
    assert all(made[name] == importlib.metadata.version(name) for name in ("jax", "jaxlib"))
    text = card(cli, run_copy)
    assert f"scp-jax {' '.join(TINY)} --workdir .../run\n" in text
    assert all(fact in text for fact in (commit() or "unknown", f"JAX {made['jax']}", "1 cpu"))


def test_a_job_that_goes_on_differently_is_added_and_the_card_hides_its_paths(cli, run_copy):
    (first,), steps = read_json(run_copy / "made_by.json"), 3
    scp_jax.train("smoke", run_copy, settings := dict(w[9:].split("=") for w in TINY[1:]))
    assert read_json(run_copy / "made_by.json") == [first]
    store = shutil.copytree(run_copy / "features", run_copy.parent / "Quist, Annabel/features")
    scp_jax.train("smoke", run_copy, settings | {"scst.epochs": 2, "data.features": str(store)})
    kept, second = read_json(run_copy / "made_by.json")
    assert (kept, second["stage"], second["step"]) == (first, "scst", steps)
    assert "nothing to do" in cli.ok(*second["command"][1:]).err
    text = card(cli, run_copy, "--stage=scst")
    assert f"From step {steps} of SCST" in text
    assert "--config.scst.epochs=2 --config.data.features=.../features" in text
    assert "Quist" not in text
    assert "scst.epochs" not in card(cli, run_copy, "--stage=xe")
    shutil.rmtree(run_copy / "checkpoints/scst")
    cli.ok(*first["command"][1:-1], run_copy)
    assert [made["step"] for made in read_json(run_copy / "made_by.json")] == [0, 0]


def test_the_card_hides_the_coordinators_address(cli, run_copy):
    file = run_copy / "made_by.json"
    words = '"--coordinator", "node7:1234", "--coordinator=node7:1234", "--workdir"'
    file.write_text(file.read_text().replace('"--workdir"', words))
    assert "--coordinator ... --coordinator=... --workdir" in card(cli, run_copy)


def test_the_card_of_an_earlier_run_says_that_there_is_no_record(cli, tmp_path):
    run = shutil.copytree(STORED / "version-2", tmp_path / "run")
    assert "The run has no record" in card(cli, run, "--public-data")


@pytest.mark.parametrize("content", ["[{", '[{"stage": "xe"}]', "7"])
def test_a_damaged_record_is_named(cli, run_copy, tmp_path, content):
    (run_copy / "made_by.json").write_text(content)
    error = cli.error("export", run_copy, tmp_path / "model")
    assert all(fact in error for fact in ("made_by.json", "damaged", "delete it"))


def test_the_commit_is_that_of_our_checkout_and_of_no_project_around_it(tmp_path):
    def git(*words):
        who = "-c", "user.name=a", "-c", "user.email=a@example.org"
        return subprocess.check_output(["git", *who, *words], cwd=tmp_path, text=True).strip()

    ours, installed, look = tmp_path / "scp_jax", tmp_path / ".venv/scp_jax", commit.__wrapped__
    for package in (ours, installed):
        package.mkdir(parents=True)
        (package / "main.py").touch()
    git("init", "--quiet")
    assert look(ours) is None
    git("add", "scp_jax")
    git("commit", "--quiet", "--message=first")
    assert (look(ours), look(installed)) == (head := git("rev-parse", "HEAD"), None)
    (ours / "main.py").write_text("changed")
    assert look(ours) == f"{head}-dirty"
