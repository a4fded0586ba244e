import csv
import io
import shutil
from pathlib import Path

import pytest
from PIL import Image

from scp_jax.inference.trained import TrainedModel
from scp_jax.jobs.evaluate import evaluate_split
from tests.support.cli import read_json


def test_a_raw_picture_gets_the_caption_of_its_stored_features(cli, finished_run):
    stored = evaluate_split([TrainedModel(str(finished_run))], "test", None)
    pictures = [finished_run / "scenes/images" / example.name for example in stored.examples]
    lines = cli.ok("caption", "--model", finished_run, *pictures, "--json").json_lines()
    assert [line["caption"] for line in lines] == [p.caption for p in stored.predictions]
    chances = [prediction.log_probability for prediction in stored.predictions]
    assert [line["log_probability"] for line in lines] == pytest.approx(chances, abs=2e-5)
    assert len(set(chances)) == len(chances)


def test_json_holds_the_concepts_and_edges_between_them(cli, finished_run):
    lines = cli.ok("caption", "--model", finished_run, finished_run / "scenes", "--json")
    assert len(lines.json_lines()) == 60
    for line in lines.json_lines():
        assert list(line) == ["image", "caption", "log_probability", "concepts", "edges"]
        words = [concept["word"] for concept in line["concepts"]]
        assert len(set(words)) == len(words) > 0
        assert all(0 <= concept["probability"] <= 1 for concept in line["concepts"])
        assert all({edge["from"], edge["to"]} <= set(words) for edge in line["edges"])


def test_a_moved_run_folder_captions_without_its_data(cli, run_copy, tmp_path):
    picture = shutil.copy(run_copy / "scenes/images/scene-00009.png", tmp_path)
    shutil.rmtree(run_copy / "scenes")
    shutil.rmtree(run_copy / "features")
    expected = read_json(run_copy / "captions/scst-test.json")[0]["caption"]
    assert cli.ok("caption", "--model", run_copy, picture).out == f"{picture}\t{expected}\n"


def test_a_broken_picture_costs_only_itself(cli, finished_run, tmp_path):
    good = (finished_run / "scenes/images/scene-00001.png").read_bytes()
    for name, data in {"a.png": good[:80], "b.png": good, "c.jpg": b""}.items():
        (tmp_path / name).write_bytes(data)
    outcome = cli("caption", "--model", finished_run, tmp_path, tmp_path / "gone.jpg", "--json")
    assert outcome.status == 1
    found = {Path(line["image"]).name: "caption" in line for line in outcome.json_lines()}
    assert found == {"a.png": False, "b.png": True, "c.jpg": False, "gone.jpg": False}
    assert "gone.jpg does not exist" in outcome.err


def test_csv_keeps_a_file_name_as_text(cli, finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = ["=1+1.png", "@SUM(A1).png", 'a,"b";c\nd.png']
    for name in names:
        shutil.copy(finished_run / "scenes/images/scene-00009.png", name)
    rows = list(
        csv.DictReader(io.StringIO(cli.ok("caption", "--model", finished_run, ".", "--csv").out))
    )
    assert [row["image"] for row in rows] == ["'=1+1.png", "'@SUM(A1).png", names[2]]
    assert rows[0]["caption"] == read_json(finished_run / "captions/scst-test.json")[0]["caption"]


def test_no_picture_in_a_folder_is_passed_over_for_its_suffix(cli, finished_run, tmp_path):
    scene = finished_run / "scenes/images/scene-00009.png"
    shutil.copy(Path(__file__).parents[1] / "data/on_its_side.heic", tmp_path / "IMG_1.HEIC")
    Image.open(scene).save(tmp_path / "b.avif")
    for name in ("download", "photo.jpg_large"):
        shutil.copy(scene, tmp_path / name)
    (tmp_path / "drawing.svg").write_text("<svg/>")
    (tmp_path / "notes.txt").write_text("P1 is no picture")
    outcome = cli("caption", "--model", finished_run, tmp_path, "--json")
    found = {Path(line["image"]).name: "caption" in line for line in outcome.json_lines()}
    read = dict.fromkeys(("IMG_1.HEIC", "b.avif", "download", "photo.jpg_large"), True)
    assert found == read | {"drawing.svg": False}
