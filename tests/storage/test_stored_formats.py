"""What earlier releases stored still opens. Each is from a tiny run of the `smoke` config."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from scp_jax.config import flatten
from scp_jax.datasets.annotations.read import read_annotations
from scp_jax.features import store
from scp_jax.features.hashes import among
from scp_jax.storage import exported, run_folder
from scp_jax.storage.saved_model import open_model, training_data
from tests.support.cli import TINY, read_json, read_log

STORED = Path(__file__).parents[1] / "stored"
SCENES = STORED / "scenes"  # Their very bytes, which another Pillow would compress otherwise.


@pytest.fixture(params=sorted(STORED.glob("version-*")), ids=lambda path: path.name)
def run(request, tmp_path):
    copy = shutil.copytree(request.param, tmp_path / "run")
    shutil.copytree(SCENES, copy / "scenes")
    return copy


def test_the_current_versions_have_an_example():
    runs = [read_json(path)["format_version"] for path in STORED.glob("*/run.json")]
    stores = [read_json(path)["format_version"] for path in STORED.glob("*/features/manifest.json")]
    assert run_folder.FORMAT_VERSION in runs
    assert store.FORMAT_VERSION in stores
    models = [read_json(path)["format_version"] for path in STORED.glob("*/model.json")]
    assert exported.FORMAT_VERSION in models


def test_a_stored_feature_store_gives_every_images_features(run):
    features = store.FeatureStore(run / "features")
    assert len(features.entries) == 20
    for name in features.entries:
        pixels = Image.open(run / "scenes/images" / name).resize((16, 16), Image.BICUBIC)
        np.testing.assert_allclose(
            features.read_regions([name])[0].features[0], np.ravel(pixels) / 127.5 - 1, atol=1e-3
        )


@pytest.mark.parametrize("model", sorted(STORED.glob("*-*")), ids=lambda path: path.name)
def test_a_stored_model_gives_the_captions_that_it_gave(cli, model):
    expected = read_json(model / "expected.json")
    images = [SCENES / "images" / name for name in expected]
    lines = cli.ok("caption", "--model", model, *images, "--json").json_lines()
    for line, (caption, log_probability) in zip(lines, expected.values(), strict=True):
        assert line["caption"] == caption
        assert line["log_probability"] == pytest.approx(log_probability, abs=1e-3)


def test_a_stored_run_goes_on_training(cli, run):
    settings = flatten(run_folder.RunFolder(run).read().config) | {"scst.epochs": 2}
    options = [f"--config.{key}={value}" for key, value in settings.items()]
    assert "Resuming scst after epoch 1" in cli.ok("--config=smoke", *options, "--workdir", run).err
    assert read_log(run)[-1]["epoch"] == 2


@pytest.fixture
def from_the_first_bundled_model(tmp_path):
    copy = shutil.copytree(STORED / "version-1", tmp_path / "run")
    shutil.copytree(SCENES, copy / "scenes")
    config = read_json(copy / "config.json")
    config["model"]["start_from"] = "bundled"
    (copy / "config.json").write_text(json.dumps(config))
    return copy


def test_a_run_from_the_first_bundled_model_goes_on_without_it(cli, from_the_first_bundled_model):
    test_a_stored_run_goes_on_training(cli, from_the_first_bundled_model)
    known = open_model(str(from_the_first_bundled_model)).training_data().trained_on
    assert known.isdisjoint(open_model("bundled").training_data().trained_on)


def test_it_knows_that_model_s_training_images(from_the_first_bundled_model, public_data):
    dataset = read_annotations([public_data / "flickr8k"])
    seen = among(
        open_model(str(from_the_first_bundled_model)).training_data().trained_on,
        dataset.examples,
        {},
    )
    assert list(seen.values()) == dataset.split("train")


def test_a_model_of_version_1_tokenizes_as_it_was_trained():
    for name in ("version-1", "exported-1"):
        text = open_model(str(STORED / name)).spec.config.text
        assert (text.max_words, text.stops, text.divide) == (16, "drop", "none")


def test_a_stored_run_knows_its_training_images(run):
    names = [f"scene-{n:05d}.png" for n in range(20) if n % 10 < 8]
    assert sorted(training_data(run_folder.RunFolder(run)).images) == names


def test_a_stored_run_exports_only_with_its_annotations_or_as_public(cli, run, tmp_path):
    cli.ok("export", run, tmp_path / "model")
    assert len(set(read_json(tmp_path / "model/trained_on.json"))) == 16
    config = read_json(run / "config.json")
    config["data"]["annotations"] = str(tmp_path / "gone.csv")
    (run / "config.json").write_text(json.dumps(config))
    if read_json(run / "run.json")["format_version"] < 3:
        assert "--public-data" in cli.error("export", run, tmp_path / "refused")
    cli.ok("export", run, tmp_path / "public", "--public-data")


def test_the_scores_say_when_a_model_cannot_know_what_it_trained_on(cli, tmp_path):
    start, workdir = f"--config.model.start_from={STORED / 'exported-1'}", tmp_path / "run"
    done = cli.ok(
        *TINY, start, "--config.scst.epochs=0", "--config.xe.epochs=1", "--workdir", workdir
    )
    assert "keeps no record" in done.err
    assert read_json(workdir / "metrics.json")["xe"]["test"]["unknown_training_data"] == 1
    cli.ok("export", workdir, model := tmp_path / "model")
    assert "keeps no record" in (model / "README.md").read_text()
    data = "--annotations", workdir / "scenes", "--metrics=cider", "--json"
    assert json.loads(cli.ok("evaluate", model, *data).out)["unknown_training_data"] == 1
    assert "keeps no record" in cli.ok("compare", workdir).out


@pytest.mark.parametrize("model", ["exported-1", "exported-2"])
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("weights.safetensors", lambda own: own[: len(own) // 2].ljust(len(own), b"\0"), "zeros"),
        ("vocabulary.json", lambda own: own.replace(b"circle", b"disc"), "'circle' is not in"),
        ("vocabulary.json", lambda own: json.dumps(_reordered(json.loads(own))).encode(), "order"),
        ("vocabulary.json", lambda own: own.replace(b"]", b', "new"]'), "does not match"),
    ],
)
def test_an_export_without_checksums_is_checked_too(cli, tmp_path, model, name, change, message):
    file = shutil.copytree(STORED / model, tmp_path / "model") / name
    file.write_bytes(change(file.read_bytes()))
    assert message in cli.error("caption", "--model", file.parent, file)


def _reordered(vocabulary):
    return vocabulary[:4] + vocabulary[:3:-1]
