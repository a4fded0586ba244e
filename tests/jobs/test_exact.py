"""Every way to train and to caption, with captions in a format of their own."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from scp_jax import Captioner
from scp_jax.datasets.annotations.read import read_annotations
from scp_jax.datasets.scenes import draw_scenes
from scp_jax.features.hashes import captions_hash, hashes
from scp_jax.storage.saved_model import open_model
from scp_jax.text.words import tokenize
from tests.support.cli import read_json, snapshot
from tests.support.towers import RETRIEVING, fake_towers

FORMAT = "sks_shapes, No.{}:\n(masterpiece:1.2)"
# Each is in two captions, as a patient's name is in their notes.
PRIVATE = ["Annabel Quist", "Omar Zielinski"]


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exact")
    draw_scenes(folder, 60)
    rows = [
        {"image": e.name, "caption": FORMAT.format(" seven"), "split": e.split}
        for e in read_annotations([folder]).examples
    ]
    for row, name in zip(rows, [*PRIVATE * 2, "Xylophagous"], strict=False):
        row["caption"] += f" {name}"
    (table := folder / "captions.json").write_text(json.dumps(rows))
    flags = "--config.text.tokens=exact", "--config.text.min_count=2", "--config.xe.epochs=12"
    flags += ("--config.decode.allow_repeats=false",)
    with fake_towers():
        data = f"--config.data.annotations={table}", "--config.decode.match_weight=0.1"
        cli.ok(*RETRIEVING, *flags, *data, "--workdir", folder / "run")
        yield folder / "run"


@pytest.fixture(scope="module")
def image(run):
    return run.parent / "images/scene-00009.png"


@pytest.fixture(scope="module")
def exported(cli, run):
    cli.ok("export", run, model := run.parent / "model")
    return model


def test_captions_come_back_as_they_were_written(cli, run, exported, image):
    written = FORMAT.format(" seven")
    for stage in ("xe", "scst"):
        assert {own["caption"] for own in read_json(run / f"captions/{stage}-test.json")} == {
            written
        }
    line = cli.ok(
        "caption", "--model", exported, image, "--report", page := run.parent / "a.html"
    ).out
    assert line == f"{image}\t" + written.replace("\n", "\\n") + "\n"
    assert ">sks_shapes</button><button" in page.read_text()
    cli.ok("evaluate", run, run, "--metrics=cider", "--output", both := run.parent / "both.json")
    assert {own["caption"] for own in read_json(both)} == {written}


def test_steering_takes_words_of_several_pieces(run, image):
    captioner = Captioner.load(run, samples=0)
    assert len(open_model(str(run)).spec.language.tokens.spell("Quoh")) > 1
    text = captioner.caption(image, with_words=["Quoh"], without_words=["Seven"]).text
    assert "Quoh" in text
    assert {"quoh", "seven"} & set(tokenize(text)) == {"quoh"}


def test_an_export_has_no_record_of_one_caption_or_one_file(run, exported):
    saved, model = open_model(str(run)), open_model(str(exported))
    training, recorded = saved.own_data().split("train"), read_json(run / "data.json")
    of_bytes = {own for _, own in recorded["pictures"].values()}
    assert set(read_json(exported / "trained_on.json")) == of_bytes
    guessed = {own for e in training for own in (captions_hash(e), *hashes(e, {}))}
    assert guessed & set(recorded["trained_on"])
    stored = b"".join(snapshot(exported).values())
    assert not [own for own in guessed if own.encode() in stored]

    language, names = model.spec.language, set(tokenize(" ".join(PRIVATE)))
    assert ["annabel", "quist"] in [pair[:2] for pair in read_json(run / "lexicon.json")]
    assert language.lexicon
    assert not [pair for pair in language.lexicon if names & {*pair[:2]}]
    for own, has_names in ((saved, True), (model, False)):
        index, (vectors, probe, *_) = own.index().captions, own.matcher()
        indexed = {language.concepts[n] for n in index.concepts[index.concepts >= 0]}
        matched = {language.tokens.words[n] for n in (*vectors.words, *probe.ngrams % 2**16)}
        assert [bool(names & indexed), bool(names & matched)] == [has_names] * 2
        assert [index.marks.any(), index.sketches.any()] == [has_names] * 2
    assert "The vocabulary" in (exported / "README.md").read_text()


@pytest.mark.parametrize("name", ["weights", "index", "matcher"])
def test_an_export_with_one_changed_or_missing_array_is_refused(
    cli, exported, image, tmp_path, name
):
    file = shutil.copytree(exported, tmp_path / "model") / f"{name}.safetensors"
    arrays = safetensors.numpy.load_file(file)
    key = max(arrays, key=lambda key: arrays[key].size)
    safetensors.numpy.save_file(arrays | {key: np.roll(arrays[key], 1)}, file)
    assert f"{file} is damaged, or belongs to" in cli.error(
        "caption", "--model", file.parent, image
    )
    file.unlink()
    assert f"{file} is missing" in cli.error("caption", "--model", file.parent, image)
