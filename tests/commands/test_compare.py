import json
import shutil

import pytest

from tests.support.cli import TINY, read_json, read_log, snapshot

GRID = """
from scp_jax.config_files import shipped_config

def get_config():
    return shipped_config("smoke")

def get_grid():
    return {"scp": {"seed": [0, 1]}, "phrases": ROW}
"""


def altered(run, folder, settings, caption=None):
    shutil.copytree(run, folder)
    (folder / "config.json").write_text(json.dumps(read_json(run / "config.json") | settings))
    if caption:
        results = [r | {"caption": caption} for r in read_json(run / "captions/scst-test.json")]
        (folder / "captions/scst-test.json").write_text(json.dumps(results))
    return folder


def test_a_run_compared_with_itself_shows_its_scores_and_no_difference(cli, finished_run):
    both = json.loads(cli.ok("compare", finished_run, finished_run, "--split=val", "--json").out)
    (difference,), (group, _) = both["differences"], both["groups"]
    assert list(difference["scores"].values()) == [{"value": 0, "low": 0, "high": 0}] * 6
    scores = {metric: score["value"] for metric, score in group["scores"].items()}
    assert scores == pytest.approx(
        read_json(finished_run / "metrics.json")["scst"]["val"], abs=0.01
    )
    logged = read_log(finished_run)[-1]["val/concept_recall"]
    assert group["measures"]["concept_recall"] == pytest.approx(logged)


def test_seeds_of_one_config_are_one_row_and_a_real_difference_is_marked(
    cli, finished_run, tmp_path
):
    runs = [altered(finished_run, tmp_path / f"scp-{n}", {"seed": n}) for n in range(3)]
    runs.insert(1, altered(finished_run, tmp_path / "a|b", {"xe": {"epochs": 9}}, "zebra"))
    groups = json.loads(cli.ok("compare", *runs, "--json").out)["groups"]
    assert [(group["name"], len(group["runs"])) for group in groups] == [("scp", 3), ("a|b", 1)]
    assert groups[1]["measures"]["words_used"] == groups[1]["measures"]["novel_captions"] == 1
    row = [line for line in cli.ok("compare", *runs).out.splitlines() if r"a\|b" in line][1]
    rouge = row.split(" | ")[2].strip()
    assert (rouge[0], rouge[-1]) == ("-", "*")


def test_runs_that_cannot_be_compared_are_named(cli, finished_run, run_copy):
    captions = run_copy / "captions/scst-test.json"
    captions.write_text(json.dumps(read_json(captions)[1:]))
    assert "1 more are left out" in cli.ok("compare", finished_run, run_copy).out
    other = shutil.copytree(run_copy, run_copy.with_name("other"))
    config = read_json(other / "config.json")
    (other / "config.json").write_text(json.dumps(config | {"data": {"scenes": 70}}))
    assert "different test images" in cli.error("compare", finished_run, other)
    captions.unlink()
    assert "scst-test.json is missing" in cli.error("compare", finished_run, run_copy)


def grid(tmp_path, row):
    (tmp_path / "grid.py").write_text(GRID.replace("ROW", repr(row)))
    settings = *TINY[1:], "--config.scst.epochs=0"
    return "grid", "--config", tmp_path / "grid.py", *settings, "--workdir", tmp_path / "runs"


def test_a_grid_shares_one_store_resumes_and_writes_its_table(cli, tmp_path):
    row = {"text.phrases": 3, "model": {"naming": "distinct", "graph": "mlp"}}
    command, runs = grid(tmp_path, row), tmp_path / "runs"
    cli.ok(*command, "--only=scp")
    before = snapshot(runs / "scp/seed-1/checkpoints")
    table = cli.ok(*command).out
    assert snapshot(runs / "scp/seed-1/checkpoints") == before
    assert table == (runs / "comparison-test.md").read_text()
    assert [path.parent for path in runs.rglob("manifest.json")] == [runs / "features"]
    scp, phrases = read_json(runs / "comparison-test.json")["groups"]
    assert [run["seed"] for run in scp["runs"]] == [0, 1]
    assert (phrases["name"], phrases["measures"]["distinct_concepts"]) == ("phrases", 6)
    assert " " in read_json(runs / "phrases/seed-0/concepts.json")[-1]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"model.graph": "mpl"}, "Did you mean 'mlp'"),
        ({"model.name": "spc"}, "Did you mean 'scp'"),
        ({"extractor.grid": 2}, "data.features"),
    ],
)
def test_a_mistake_in_a_grids_last_row_shows_before_any_work(cli, tmp_path, row, message):
    error = cli.error(*grid(tmp_path, row))
    assert "phrases" in error
    assert message in error
    assert not (tmp_path / "runs").exists()
