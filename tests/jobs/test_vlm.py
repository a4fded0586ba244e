"""The commands with a tiny random SmolVLM."""

import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

from scp_jax import Captioner
from scp_jax.storage.run_folder import RunFolder
from scp_jax.text.words import tokenize
from tests.support import smolvlm
from tests.support.cli import read_json, read_log, stopped_after

WITH_BOTH_PAPERS = "--config.model.name=vlm_scp", "--config.model.enrich=tdm_tam"


def command(workdir, *more):
    return (*smolvlm.flags(), "--workdir", workdir, *more)


def weights(cli, run, target):
    cli.ok("export", run, target, "--stage=scst")
    return safetensors.numpy.load_file(target / "weights.safetensors")


@pytest.fixture(scope="module")
def run(cli, tmp_path_factory):
    cli.ok(*command(workdir := tmp_path_factory.mktemp("vlm") / "run"))
    return workdir


@pytest.fixture
def photo(run):
    return run / "scenes/images/scene-00009.png"


def test_xe_lowers_the_loss_and_scst_follows(run):
    losses = [line["loss"] for line in read_log(run) if line["stage"] == "xe"]
    assert losses[-1] < 0.9 * losses[0]
    assert read_json(run / "metrics.json").keys() == {"xe", "scst"}


def test_an_export_holds_only_the_adapters_and_captions_as_its_run_does(cli, run, photo, tmp_path):
    stored = weights(cli, run, tmp_path / "model")
    assert {name.rsplit("/", 2)[0] for name in stored} == {"decoder/adapters"}
    assert all(own.any() for own in stored.values())
    printed = cli.ok("caption", "--model", run, "--stage=scst", photo).out
    assert printed == cli.ok("caption", "--model", tmp_path / "model", photo).out


def test_steering_counts_a_word_of_several_pieces_as_one(run, photo):
    captioner = Captioner.load(run)
    assert len(RunFolder(run).read().language.tokens.spell("cow")) > 1
    assert "cow" in tokenize(captioner.caption(photo, with_words=["cow"]).text)


@pytest.mark.cluster
def test_a_stopped_run_resumes_exactly(cli, run, tmp_path):
    stopped_after(4, cli, *command(tmp_path / "run"))
    cli.ok(*command(tmp_path / "run"))
    resumed, whole = (
        weights(cli, tmp_path / "run", tmp_path / "a"),
        weights(cli, run, tmp_path / "b"),
    )
    assert all(np.array_equal(resumed[name], whole[name]) for name in whole)


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("extractor.name=pixels", "needs extractor.name=smolvlm"),
        ("extractor.grid=1", "needs extractor.grid=2"),
        ("text.tokens=words", "needs text.tokens=exact"),
        ("extractor.weights=someone/else", "Set extractor.weights to HuggingFaceTB/"),
        ("text.divide=words", "Set scst.epochs=0"),
        ("model.graph=none", "use vlm_scp"),
        ("model.name=scp", "Leave that out, or use vlm"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused(cli, tmp_path, setting, advice):
    assert advice in cli.error(*command(tmp_path / "run", f"--config.{setting}"))


def test_other_pretrained_files_than_it_trained_with_are_refused(cli, run, photo, tmp_path):
    copy, config = shutil.copytree(run, tmp_path / "run"), read_json(run / "config.json")
    config["extractor"]["weights"] = str(other := smolvlm.write_smolvlm(tmp_path / "other", seed=1))
    (copy / "config.json").write_text(json.dumps(config))
    assert "Use the weights that it was trained with" in cli.error(
        "caption", "--model", copy, photo
    )

    shutil.copy(smolvlm.tiny_smolvlm() / "model.safetensors", other)
    tokenizer = read_json(other / "tokenizer.json")
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "vocabulary is not that of" in cli.error("caption", "--model", copy, photo)


@pytest.mark.cluster
def test_both_papers_train_alike_on_two_devices_and_can_be_compared(cli, run, tmp_path):
    for devices in (1, 2):
        more = *WITH_BOTH_PAPERS, "--config.decode.samples=4"
        cli.ok(*command(tmp_path / str(devices), *more), devices=devices)
    one, two = ([line["loss"] for line in read_log(tmp_path / n)] for n in "12")
    np.testing.assert_allclose(one, two, rtol=1e-2, atol=1e-3)
    assert "CIDEr" in cli.ok("compare", run, tmp_path / "1").out
    cli.ok("report", tmp_path / "1")
    assert "scene-" in (tmp_path / "1/report.html").read_text()


@pytest.mark.cluster
def test_a_trained_one_goes_on_to_a_caption_of_200_words(cli, run, photo, tmp_path):
    words = np.random.default_rng(0).choice(smolvlm.WHOLE.split()[:20], 200)
    caption, table = " ".join(words), tmp_path / "long.csv"
    # A name decides which images are held out, so it must be the same everywhere.
    table.write_text(f"image,caption,split\nscene-00000.png,{caption},train\n")
    settings = (
        "data.scenes=0", f"data.annotations={table}", f"model.start_from={run}", "scst.epochs=0",
        "xe.epochs=1", "xe.batch_size=1", "decode.beam_size=1", f"data.images={photo.parent}",
    )  # fmt: skip
    cli.ok(*command(tmp_path / "run", *(f"--config.{own}" for own in settings)))
    assert read_json(tmp_path / "run/config.json")["text"]["max_words"] == 200
    assert np.isfinite(read_log(tmp_path / "run")[0]["loss"])
    assert cli.ok("caption", "--model", tmp_path / "run", photo).out.startswith(f"{photo}\t")


@pytest.mark.cluster
def test_its_plan_counts_the_frozen_weights_as_memory_and_not_as_parameters(cli, run):
    (plan,) = cli.ok("plan", *smolvlm.flags(), "--config.scst.epochs=0", "--json").json_lines()
    spec = RunFolder(run).read()
    assert plan["parameters"] == spec.parameters
    frozen = sum(own.nbytes for own in jax.tree.leaves(spec.pretrained))
    assert all(step["fits"] and step["memory"] > frozen for step in plan["steps"].values())
