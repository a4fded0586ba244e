import json
import shutil

import pytest

from tests.support.cli import read_json

needs_java = pytest.mark.skipif(shutil.which("java") is None, reason="needs Java")


@pytest.fixture
def score(cli, tmp_path):
    references = tmp_path / "references.csv"
    references.write_text(
        "image_id,file_name,caption\n1,a.jpg,a dog runs on grass\n1,a.jpg,the dog is fast\n"
        "2,b.jpg,a red car stands here\n3,c.jpg,two men play chess outside\n"
    )

    def run(candidates, *options):
        file = tmp_path / "candidates.json"
        file.write_text(json.dumps([{"image_id": i, "caption": text} for i, text in candidates]))
        return cli("score", "--references", references, "--candidates", file, "--json", *options)

    return run


@pytest.mark.parametrize(
    "options",
    [
        ["--metrics=bleu,rouge,cider"],
        pytest.param(["--metrics=bleu,rouge,cider,meteor"], marks=needs_java),
        pytest.param(["--metrics=bleu,rouge,cider,meteor", "--official"], marks=needs_java),
    ],
    ids=["without Java", "our tokenizer", "Stanford's tokenizer"],
)
def test_it_gives_the_published_scores(cli, public_data, options):
    folder = public_data / "scoring"
    (scores,) = cli.ok(
        *("score", "--references", folder / "references_raw_coco_layout.json", "--json"),
        *("--candidates", folder / "captions_val2014_fakecap_results.json", *options),
    ).json_lines()
    *_, published = read_json(folder / "expected_scores.json").values()
    expected = {name.upper().replace("_", "-"): 100 * value for name, value in published.items()}
    assert scores.pop("images") == 1000
    assert len(scores) == 6 + ("meteor" in options[0])
    assert scores == pytest.approx({name: expected[name.upper()] for name in scores}, abs=0.02)


def test_some_of_the_images_are_scored_as_such_by_id_name_or_path(score):
    outcome = score(
        [("1", "A dog runs on grass."), ("/x/B.JPG", "a red car stands here")], "--metrics=rouge"
    )
    (scores,) = outcome.json_lines()
    assert (scores["images"], scores["ROUGE-L"]) == (2, pytest.approx(100))
    assert "the 2 images that have a candidate, of 3" in outcome.err


def test_an_empty_candidate_counts_against_the_system(score):
    (scores,) = score([(1, "the dog is fast"), (2, "")], "--metrics=ROUGE-L").json_lines()
    assert scores == {"ROUGE-L": pytest.approx(50), "images": 2}


def test_a_metric_that_cannot_be_had_is_absent_with_its_reason(score, monkeypatch):
    monkeypatch.setenv("PATH", "")
    outcome = score([(1, "a dog")])
    assert outcome.status == 0
    assert not {"METEOR", "SPICE", "CIDEr"} & set(outcome.json_lines()[0])
    for reason in ("No METEOR: Java is not", "No SPICE: Java is not", "No CIDEr: it weighs"):
        assert reason in outcome.err
    assert "Java is not on the PATH" in score([(1, "a dog")], "--official").err


@pytest.mark.parametrize(
    ("candidates", "options", "message"),
    [
        ([(1, "a"), (9, "b")], [], "entry 2: the references have no image '9'"),
        ([(1, "a"), ("a.jpg", "b")], [], "entry 2: a.jpg already has a caption"),
        ([(1, "a " * 20_000)], [], "the limit is 20,000"),
        ([], [], "holds no caption"),
        ([(1, "a")], ["--metrics=cidr"], "Did you mean 'cider'"),
    ],
)
def test_a_mistake_is_named(score, candidates, options, message):
    outcome = score(candidates, *options)
    assert (outcome.status, outcome.out) == (1, "")
    assert message in outcome.err


@pytest.mark.parametrize("options", [(), pytest.param(("--official",), marks=needs_java)])
def test_chinese_is_scored_by_its_words(cli, tmp_path, options):
    rows = {
        "references": "1.jpg,一只狗在草地上奔跑。\n2.jpg,两个男人在公园下棋。\n",
        "candidates": "1.jpg,一只猫在草地上奔跑。\n2.jpg,两个男人在公园下棋\n",
    }
    for name, text in rows.items():
        (tmp_path / f"{name}.csv").write_text(f"image,caption\n{text}", encoding="utf-8")
    files = (f"--{name}={tmp_path}/{name}.csv" for name in rows)
    (scores,) = cli.ok("score", *files, "--metrics=bleu", "--json", *options).json_lines()
    assert scores["BLEU-1"] == pytest.approx(100 * 10 / 11)


def test_candidates_for_part_of_a_named_split_say_how_many_they_lack(cli, finished_run, tmp_path):
    part = tmp_path / "part.json"
    part.write_text(json.dumps(read_json(finished_run / "captions/xe-test.json")[2:]))
    files = "--references", finished_run / "scenes", "--candidates", part
    (scores,) = cli.ok("score", *files, "--metrics=cider", "--json").json_lines()
    assert (scores["images"], scores["missing_images"]) == (4, 2)


def test_each_images_scores_are_the_published_ones(cli, public_data, tmp_path):
    folder, each = public_data / "scoring", tmp_path / "each.jsonl"
    cli.ok(
        *("score", "--references", folder / "references_raw_coco_layout.json", "--per-image", each),
        *("--candidates", folder / "captions_val2014_fakecap_results.json"),
        "--metrics=bleu,rouge,cider",
    )
    ours = {row["image_id"]: row for row in map(json.loads, each.read_text().splitlines())}
    published = read_json(folder / "per_image_scores.json")
    for name, theirs in {"BLEU-2": "Bleu_2", "ROUGE-L": "ROUGE_L", "CIDEr": "CIDEr"}.items():
        near = [abs(ours[row["image_id"]][name] - 100 * row[theirs]) < 0.1 for row in published]
        assert sum(near) >= 0.99 * len(ours)
