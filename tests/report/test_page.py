import base64
import io
import json
import re
import shutil

import pytest
from PIL import Image

from tests.support.browser import chromium_page
from tests.support.cli import read_json

HOSTILE = "<img src=x onerror=alert(1)>\"'&amp;{{7}}"


def test_a_run_that_is_still_training_gets_its_curves(cli, run_copy):
    shutil.rmtree(run_copy / "results")
    with (run_copy / "log.jsonl").open("a") as log:
        log.write('{"stage": "scst", "st')
    assert "not been scored" in cli.ok("report", run_copy).err
    html = (run_copy / "report.html").read_text(encoding="utf-8")
    assert "XE: Loss" in html
    assert "<article" not in html


def test_the_gallery_has_the_runs_captions_and_ranks_them(cli, run_copy):
    cli.ok("report", run_copy)
    html = (run_copy / "report.html").read_text(encoding="utf-8")
    for result in read_json(run_copy / "captions/scst-test.json"):
        assert html.count(f'data-text="{result["image_id"]} {result["caption"]} ') == 1
    drawn, best, worst = (
        [int(score) for score in re.findall(r"· CIDEr (\d+)", section)]
        for section in html.split("<section>")[1:]
    )
    assert min(best) >= max(drawn) >= min(drawn) >= max(worst)
    cider = read_json(run_copy / "metrics.json")["scst"]["test"]["CIDEr"]
    assert sum(drawn + best + worst) / 6 == pytest.approx(cider, abs=0.5)


def test_a_report_never_replaces_an_image(cli, run_copy):
    images = sorted((run_copy / "scenes/images").iterdir())
    assert ".html" in cli.error("caption", "--model", run_copy, "--report", *images[:2])


@pytest.fixture
def open_page():
    """Opens a file in Chromium. Any error, dialog or request for more fails the test."""
    with chromium_page() as (page, events):
        yield lambda file: page.goto(file.as_uri()) and page
        assert events == [page.url]


@pytest.mark.heavy
def test_search_and_attention_work_in_a_browser(cli, run_copy, open_page):
    (tokens,) = (run_copy / "scenes").glob("*token*")
    marked = re.sub(r"(?m)^(scene-00009.png#0\t).*", lambda m: m[1] + HOSTILE, tokens.read_text())
    tokens.write_text(marked)
    config = read_json(run_copy / "config.json")
    config["data"]["annotations"] = str(run_copy / "scenes")
    (run_copy / "config.json").write_text(json.dumps(config))
    cli.ok("report", run_copy)
    page = open_page(run_copy / "report.html")
    cards = page.locator("article:visible")
    assert cards.count() == 6
    page.fill("input", "ONERROR scene")
    assert (cards.count(), cards.locator("li").first.inner_text()) == (1, HOSTILE)

    def darkness():
        """At the middle of each of the nine regions."""
        url = cards.locator("canvas").evaluate("canvas => canvas.toDataURL()")
        shade = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        return [shade.getpixel((x, y))[3] / 255 for y in (21, 64, 107) for x in (21, 64, 107)]

    assert darkness() == [0] * 9
    (word := cards.locator("button").first).hover()
    weights = map(int, word.get_attribute("data-attention").split(","))
    assert darkness() == pytest.approx([0.8 * (1 - weight / 100) for weight in weights], abs=0.02)


@pytest.mark.heavy
def test_a_file_name_stays_text_in_a_browser(cli, finished_run, tmp_path, open_page):
    shutil.copy(finished_run / "scenes/images/scene-00009.png", tmp_path / f"{HOSTILE}.png")
    (tmp_path / "<h1>broken.png").touch()
    report = tmp_path / "report.html"
    assert cli("caption", "--model", finished_run, tmp_path, "--report", report).status == 1
    page = open_page(report)
    assert page.locator(".name").all_inner_texts() == sorted(map(str, tmp_path.glob("*.png")))
    assert "<h1>broken.png cannot be read" in page.locator(".problem").inner_text()
    assert page.locator("img").count() == page.locator("h1").count() == 1
