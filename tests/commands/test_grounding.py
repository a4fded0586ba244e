"""CHAIR and the judges, in each command that scores."""

import csv
import json
import shutil

import numpy as np
import pytest

from scp_jax import Captioner
from scp_jax.config import ExtractorConfig
from scp_jax.vision.extractors import Extractor
from scp_jax.vision.judges import Judge
from tests.support.cli import read_json


@pytest.fixture
def small_judge(monkeypatch, finished_run):
    """The run's own pixels stand in for the image tower, and letter counts for the text tower."""
    grid = read_json(finished_run / "config.json")["extractor"]["grid"]

    def text_tower(texts, _):
        counts = [np.bincount([*text.encode()], minlength=768) for text in texts]
        return np.array(counts, np.float32)

    def build(self, name, batch_size):
        self._extractor = Extractor(ExtractorConfig("pixels", grid=grid, pooled_vector=True))
        self.title, self.batch_size = "SmallScore", min(batch_size, 4)
        self.preprocessing = self._extractor.preprocessing
        self._text = lambda texts, rows: -text_tower(texts, rows)  # The scenes are dark.

    monkeypatch.setattr(Judge, "__init__", build)


def write_instances(file, labels):
    document = {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(labels)],
        "categories": [{"id": 1, "name": "person"}, {"id": 18, "name": "dog"}],
        "annotations": [
            {"image_id": n, "category_id": category}
            for n, own in enumerate(labels.values())
            for category in own
        ],
    }
    file.write_text(json.dumps(document))
    return file


@pytest.fixture
def doggy(run_copy, tmp_path):
    """A run that says "a dog" of each of its six test images, and a file where two have one."""
    results = [r | {"caption": "a dog"} for r in read_json(run_copy / "captions/scst-test.json")]
    for stage in ("xe", "scst"):
        (run_copy / f"captions/{stage}-test.json").write_text(json.dumps(results))
    labels = {r["image_id"]: [18, 1] if n < 2 else [] for n, r in enumerate(results)}
    return run_copy, write_instances(tmp_path / "instances.json", labels)


def test_score_gives_chair_and_each_images_scores(cli, doggy, tmp_path):
    (run, instances), table = doggy, tmp_path / "each.csv"
    (scores,) = cli.ok(
        *("score", "--references", run / "scenes", "--candidates", run / "captions/xe-test.json"),
        *("--instances", instances, "--metrics=bleu,cider,chair", "--json", "--per-image", table),
    ).json_lines()
    assert (scores["CHAIRs"], scores["CHAIRi"]) == pytest.approx((400 / 6, 400 / 6))
    rows = list(csv.DictReader(table.open(encoding="utf-8-sig")))
    assert sorted(row["hallucinated"] for row in rows) == ["", "", "dog", "dog", "dog", "dog"]
    assert np.mean([float(row["CIDEr"]) for row in rows]) == pytest.approx(scores["CIDEr"])


def test_compare_and_the_report_give_chair(cli, doggy, finished_run):
    run, instances = doggy
    asked = "compare", finished_run, run, "--instances", instances
    difference = json.loads(cli.ok(*asked, "--json").out)["differences"][0]["scores"]["CHAIRs"]
    assert difference["low"] < difference["value"] == pytest.approx(400 / 6)
    assert "CHAIRi" in cli.ok(*asked).out
    cli.ok("report", run, "--instances", instances)
    html = (run / "report.html").read_text(encoding="utf-8")
    assert (html.count("Not in the image: dog"), html.count("<td>66.7</td>")) == (4, 4)


def test_an_image_that_the_instances_lack_is_not_taken_for_empty(cli, finished_run, tmp_path):
    instances = write_instances(tmp_path / "instances.json", {"scene-00009.png": [18]})
    assert "instances.json lacks" in cli.error("evaluate", finished_run, "--instances", instances)
    assert "--instances FILE" in cli.error("evaluate", finished_run, "--metrics=chair")


def test_instances_may_be_in_several_files(cli, finished_run, tmp_path):
    names = [r["image_id"] for r in read_json(finished_run / "captions/xe-test.json")]
    for n, name in enumerate(names):
        write_instances(tmp_path / f"part-{n}.json", {name: []})
    asked = "--instances", tmp_path / "part-*.json", "--metrics=cider", "--json"
    assert cli.ok("evaluate", finished_run, *asked).json_lines()[0]["CHAIRs"] == 0


@pytest.mark.usefixtures("small_judge")
def test_every_command_gives_the_judges_same_score_and_names_its_bias(cli, run_copy, tmp_path):
    judge, photos, each = ("--judge=siglip", "--json"), tmp_path / "photos", tmp_path / "each.json"
    photos.mkdir()
    for result in read_json(run_copy / "captions/scst-test.json"):
        shutil.copy(run_copy / "scenes/images" / result["image_id"], photos)
    captioned = cli.ok("caption", "--model", run_copy, photos, *judge)
    assert all(line["judge_is_extractor"] for line in captioned.json_lines())
    assert [own.scores for own in Captioner.load(run_copy, judge="siglip").caption(photos)] == [
        {"SmallScore": pytest.approx(line["SmallScore"])} for line in captioned.json_lines()
    ]
    scores = [line["SmallScore"] for line in captioned.json_lines()]
    assert len(set(scores)) == 6
    mean = pytest.approx(np.mean(scores), abs=0.01)

    (candidates := tmp_path / "captions.jsonl").write_text(captioned.out)
    alone = "--candidates", candidates, "--images", photos, "--per-image", each
    assert cli.ok("score", *alone, *judge).json_lines() == [{"SmallScore": mean, "images": 6}]
    assert [row["SmallScore"] for row in read_json(each)] == pytest.approx(scores, abs=0.01)
    evaluated = cli.ok("evaluate", run_copy, "--metrics=cider", *judge)
    assert evaluated.json_lines()[0]["SmallScore"] == mean
    assert "The judge is the extractor" in evaluated.err
    (group,) = json.loads(cli.ok("compare", run_copy, *judge).out)["groups"]
    assert (group["scores"]["SmallScore"]["value"], group["judge_is_extractor"]) == (mean, True)
    cli.ok("report", run_copy, judge[0])
    html = (run_copy / "report.html").read_text(encoding="utf-8")
    assert html.count("· SmallScore") == 6
    assert "The judge is the extractor" in html


@pytest.mark.usefixtures("small_judge")
def test_a_judge_refuses_missing_images(cli, run_copy, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    asked = "--references", run_copy / "scenes", "--candidates", run_copy / "captions/xe-test.json"
    assert "6 of 6 are missing" in cli.error("score", *asked, "--images", empty, "--judge=clip")


def test_the_scores_never_replace_the_candidates(cli, run_copy):
    file = run_copy / "captions/xe-test.json"
    asked = "--references", run_copy / "scenes", "--candidates", file, "--per-image", file
    assert "would be lost" in cli.error("score", *asked)
