"""Runs the manual's examples, and checks the commands that need data or machines."""

import argparse
import re
import shlex
import shutil
from pathlib import Path

import openpyxl
import pytest

from scp_jax.commands import train
from scp_jax.commands.options import read_config
from scp_jax.config_files import read_grid
from scp_jax.datasets.annotations.read import read_annotations
from scp_jax.main import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page, language):
    text = (ROOT / page).read_text(encoding="utf-8").replace("\\\n", "")
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def commands(blocks):
    lines = re.findall(r"(?m)^ *(?:scp-jax|python -m scp_jax\.main) ([^>\n]*)", "".join(blocks))
    return [shlex.split(line.removesuffix("..."), comments=True) for line in lines]


@pytest.mark.usefixtures("own_registries")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_commands_have_real_options_and_its_links_lead_somewhere(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    for words in commands(examples(page, "sh")):
        command, words = (COMMANDS[words[0]], words[1:]) if words[0] in COMMANDS else (train, words)
        command.add_options(parser := argparse.ArgumentParser(allow_abbrev=False), words)
        parser.add_argument("--import")
        if "config" in (options := parser.parse_intermixed_args(words)):
            read_config(options)
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_its_grid_has_six_runs(tmp_path):
    (tmp_path / "grid.py").write_text(examples("docs/experiments.md", "python")[0])
    assert len(read_grid(str(tmp_path / "grid.py"), {})) == 6


@pytest.fixture
def beside_a_photo(finished_run, tmp_path, monkeypatch):
    shutil.copy(finished_run / "scenes/images/scene-00009.png", tmp_path / "photo.jpg")
    monkeypatch.chdir(tmp_path)


@pytest.mark.heavy
@pytest.mark.usefixtures("beside_a_photo")
def test_the_commands_for_using_a_model_run(cli):
    printed = [cli.ok(*words).out for words in commands(examples("docs/using.md", "sh")[:2])]
    assert "snow" in printed[2].split()
    assert re.fullmatch(r"(photo.jpg\t[A-Z].*\.\t[\d.e-]+\n){3}", printed[3])
    assert printed[-1].startswith("photo.jpg\t")


@pytest.mark.heavy
@pytest.mark.usefixtures("beside_a_photo")
def test_the_apis_example_runs(capsys):
    exec(examples("docs/api.md", "python")[0])
    assert "red" in capsys.readouterr().out.split()


@pytest.mark.heavy
def test_the_tutorial_leads_from_a_spreadsheet_to_captioned_photos(
    cli, finished_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished_run / "scenes/images", "photos")
    Path("new-photos").mkdir()
    new, *known = read_annotations([finished_run / "scenes"]).examples[:25]
    shutil.move(f"photos/{new.name}", "new-photos/photo.jpg")
    book = openpyxl.Workbook()
    for row in [("image", "caption"), *((e.name, e.captions[0]) for e in known)]:
        book.active.append(row)
    book.save("captions.xlsx")

    printed = [cli.ok(*words).out for words in commands(examples("docs/tutorial.md", "sh"))]
    caption = Path("new-photos/photo.txt").read_text()
    assert re.fullmatch(r"[A-Z].*(circle|square|triangle|cross).*\.\n", caption)
    assert printed[-2] == printed[-1] == f"new-photos/photo.jpg\t{caption}"
    assert Path("runs/vlm/report.html").exists()
