"""Runs that retrieve, on drawn scenes."""

import json
import shutil
from functools import partial

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from scp_jax.batches.inputs import Inputs, stack_images
from scp_jax.concepts.probe import Captioned, count_ngrams, fit_probe
from scp_jax.concepts.weights import START
from scp_jax.concepts.word_vectors import fit_word_vectors
from scp_jax.config import changed
from scp_jax.datasets.annotations.read import read_annotations
from scp_jax.datasets.image_files import ImageFile
from scp_jax.features.store import FeatureStore
from scp_jax.features.vectors import unit
from scp_jax.inference.captioning import ImageCaptioner
from scp_jax.jobs.embed import read_embeddings
from scp_jax.jobs.evaluate import evaluate_split
from scp_jax.jobs.index import matching_if_possible
from scp_jax.storage.saved_model import open_model
from scp_jax.storage.training_data import TrainingData
from scp_jax.text.corpus import Corpus
from scp_jax.text.words import tokenize
from tests.support.cli import TINY, read_json, read_log, snapshot
from tests.support.towers import RETRIEVING, fake_towers, vector


@pytest.fixture(scope="module", autouse=True)
def _towers():
    with fake_towers():
        yield


@pytest.fixture(scope="module")
def run(cli, _towers, tmp_path_factory):
    cli.ok(*RETRIEVING, "--workdir", workdir := tmp_path_factory.mktemp("retrieving") / "run")
    return workdir


def assert_indexes(model, examples):
    found = open_model(str(model)).index().expanded().vectors
    expected = unit(np.array([vector(text) for e in examples for text in e.captions]))
    assert_allclose(np.sort(found, axis=0), np.sort(expected, axis=0), atol=2e-4)


def test_the_index_has_the_training_captions_and_no_others(run):
    dataset = read_annotations([run / "scenes"])
    assert dataset.split("val")
    assert dataset.split("test")
    assert_indexes(run, dataset.split("train"))


def test_an_image_retrieves_the_nearest_training_captions_but_its_own(run):
    saved, dataset = open_model(str(run)), read_annotations([run / "scenes"])
    store, names = FeatureStore(run / "features"), [e.name for e in dataset.examples]
    batch = Inputs(store, index=saved.index())(names, len(names))
    fresh = [*zip(names, store.read_regions(names), strict=True)]
    captioned = stack_images(fresh, len(names), store.spec, index=saved.index())
    assert (captioned.retrieved == batch.retrieved).all()
    centre = unit(np.array([vector(t) for e in dataset.split("train") for t in e.captions])).mean(0)
    rows = zip(dataset.examples, batch.retrieved, batch.features[:, -1].astype(float), strict=True)
    for example, shares, pooled in rows:
        texts = [text for e in dataset.split("train") if e != example for text in e.captions]
        texts.sort(
            key=lambda text: -unit(vector(text)).astype("f2") @ (unit(pooled) - 0.5 * centre)
        )
        others = map(tokenize, texts[:15])  # The root of the 240 in the index.
        has = [[concept in words for concept in saved.spec.language.concepts] for words in others]
        assert_allclose(shares, np.mean(has, axis=0), atol=3e-4)


def test_the_matcher_knows_the_training_split_alone(run):
    saved, training = open_model(str(run)), read_annotations([run / "scenes"]).split("train")
    stored = FeatureStore(run / "features").read_regions([e.name for e in training])
    images, language = unit(np.array([own.features[-1] for own in stored])), saved.spec.language
    corpus, ngrams = (
        Corpus.from_captions(e.captions for e in training),
        saved.matcher().probe.ngrams,
    )
    counts = count_ngrams(corpus, language.vocabulary, ngrams, 3)
    probe = fit_probe(Captioned(images, corpus), ngrams, counts)
    vectors, concepts, *_ = saved.index().captions
    expected = fit_word_vectors(vectors, concepts, len(vectors), images.mean(axis=0), language)
    assert len(probe.edges)
    matcher = saved.matcher()
    jax.tree.map(partial(assert_allclose, atol=1e-4), matcher.word_vectors, expected)
    jax.tree.map(partial(assert_allclose, atol=3e-4), matcher.probe, probe)


def test_each_stage_has_weights_of_its_own(run):
    xe, scst = (open_model(str(run), stage).matcher().weights for stage in ("xe", "scst"))
    assert len({xe, scst, START}) == 3


def test_users_see_the_edges_that_validation_has_measured(cli, run):
    examples = read_annotations([run / "scenes"]).split("val")
    images = [run / "scenes/images" / example.name for example in examples]
    right = []
    lines = cli.ok("caption", "--model", run, *images, "--json").json_lines()
    for example, line in zip(examples, lines, strict=True):
        chances = [edge["weight"] for edge in line["edges"]]
        assert 0 < len(chances) <= 10
        assert chances == sorted(chances, reverse=True)
        pairs = [(edge["from"], edge["to"]) for edge in line["edges"]]
        assert {*sum(pairs, ())} <= {concept["word"] for concept in line["concepts"]}
        texts = map(tokenize, example.captions)
        said = {(a, b) for own in texts for n, a in enumerate(own) for b in own[n + 1 : n + 4]}
        right += [pair in said for pair in pairs[:5]]
    logged = [row for row in read_log(run) if "val/edge_precision" in row][-1]
    assert logged["val/edge_precision"] == pytest.approx(np.mean(right))
    assert 0 < logged["val/edge_recall"] < 1


def test_every_way_to_caption_matches(run):
    dataset = read_annotations([run / "scenes"])
    plain, model = (open_model(str(run), changes={"decode.match_weight": w}) for w in (0, 3))
    before, alone, together = (
        evaluate_split(models, "test", dataset, is_own=True)
        for models in ([plain], [model], [model, model])
    )
    captions = [p.caption for p in alone.predictions]
    assert captions != [p.caption for p in before.predictions]
    assert captions == [p.caption for p in together.predictions]
    stored = read_json(run / "captions" / f"{model.stage}-test.json")
    assert captions == [row["caption"] for row in stored]

    files = [ImageFile(run / "scenes/images" / example.name) for example in alone.examples]
    unsaid = next(w for w in model.spec.language.vocabulary[::-1] if w not in " ".join(captions))
    captioner = ImageCaptioner(model)
    assert [p.caption for p in captioner(files)] == captions
    steered, unmatched = (
        [p.caption for p in own(files, unwanted=[unsaid])]
        for own in (captioner, ImageCaptioner(plain))
    )
    assert steered != unmatched


def test_a_model_that_does_not_retrieve_can_match_after_its_training(cli, run, tmp_path):
    plain = (
        *(flag for flag in RETRIEVING if "nodes" not in flag and "graph" not in flag),
        "--config.model.neighbours=0", "--config.model.name=transformer", "--config.scst.epochs=0",
        "--workdir", own := tmp_path / "run",
    )  # fmt: skip
    cli.ok(*plain, "--config.decode.match_weight=0")
    before = read_json(own / "captions/xe-test.json")
    assert "--config.decode.match_weight=1" in cli.error("evaluate", own, "--match-weight=3")

    assert "nothing to do" in cli.ok(*plain).err
    after = read_json(own / "captions/xe-test.json")
    assert after != before
    cli.ok("export", own, model := tmp_path / "model", "--public-data")
    assert not [*tmp_path.glob("*/index.safetensors")]
    exported, stored, retrieving = (open_model(str(m)).matcher() for m in (model, own, run))
    jax.tree.map(assert_array_equal, exported, stored)
    jax.tree.map(assert_array_equal, exported[:3], retrieving[:3])
    for options, expected in (((), after), (("--match-weight=0",), before)):
        output = tmp_path / f"{len(options)}.json"
        data = "--annotations", own / "scenes", "--metrics=cider"
        cli.ok("evaluate", model, *data, "--output", output, *options)
        assert read_json(output) == expected


@pytest.mark.parametrize(
    "settings", [{"extractor.name": "clip_vit"}, {"extractor.pooled_vector": False}]
)
def test_matching_is_off_where_there_is_nothing_to_match_with(run, settings, caplog):
    config = open_model(str(run)).spec.config
    caplog.set_level("INFO", "scp_jax")
    assert matching_if_possible(config).decode.match_weight == 3
    off = matching_if_possible(changed(config, settings))
    assert (off.decode.match_weight, off.model.graph) == (0, "pmi")
    assert matching_if_possible(off) == off
    assert caplog.text.count("decode.match_weight is 0") == 1


def test_a_model_credits_coco_if_any_forebear_is_the_bundled_one(cli, run, tmp_path):
    def credits(workdir, model):
        cli.ok("export", workdir, model)
        return "COCO Consortium" in (model / "README.md").read_text("utf-8")

    assert not credits(run, tmp_path / "plain")
    first = shutil.copytree(run, tmp_path / "first")
    TrainingData.read(first).inheriting(open_model("bundled").training_data()).write(first)
    assert credits(first, tmp_path / "child")
    start = f"--config.model.start_from={tmp_path / 'child'}", "--config.scst.epochs=0"
    cli.ok(*RETRIEVING, *start, "--workdir", tmp_path / "second")
    assert credits(tmp_path / "second", tmp_path / "grandchild")


def test_an_export_needs_no_text_tower_and_has_no_caption(cli, run, tmp_path, monkeypatch):
    monkeypatch.setattr("scp_jax.jobs.embed.TextTower", None)
    cli.ok("export", run, model := tmp_path / "model", "--public-data")
    image = run / "scenes/images/scene-00009.png"
    first, second = (cli.ok("caption", "--model", m, image, "--json").out for m in (run, model))
    assert first == second
    data = "--annotations", run / "scenes", "--metrics=cider", "--json"
    scored = json.loads(cli.ok("evaluate", model, *data).out)["CIDEr"]
    assert scored == read_json(model / "model.json")["scores"]["test"]["CIDEr"]

    stored = b"".join(snapshot(model).values())
    captions = {text for e in read_annotations([run / "scenes"]).examples for text in e.captions}
    assert not [text for text in captions if text.encode() in stored]
    for ids in open_model(str(model)).index().captions.concepts:  # Nor the order of its words.
        assert_array_equal(ids[ids >= 0], np.unique(ids[ids >= 0]))

    (model / "index.safetensors").write_bytes(b"cut")
    assert "index.safetensors is damaged" in cli.error("evaluate", model, *data)


def test_a_private_models_export_is_its_run_without_the_hashes(cli, run, tmp_path):
    data = shutil.copytree(run / "scenes", tmp_path / "data")
    (tokens,) = data.glob("*token*")
    tokens.write_text(tokens.read_text().replace("There is", "Annabel Quist has", 2))
    flags = "--config.model.private=true", f"--config.data.annotations={data}"
    cli.ok(*RETRIEVING, *flags, "--config.scst.epochs=0", "--workdir", own := tmp_path / "run")
    cli.ok("export", own, model := tmp_path / "model")
    cli.ok(
        "evaluate", model, "--annotations", data, "--metrics=cider", "--output", tmp_path / "out"
    )
    assert read_json(tmp_path / "out") == read_json(own / "captions/xe-test.json")

    saved = open_model(str(model))
    vectors, concepts, sketches, marks = saved.index().captions
    assert np.unique(vectors, axis=0, return_counts=True)[1].min() >= 5
    assert not sketches.any()
    assert not marks.any()
    assert saved.spec.language.concepts.index("quist") not in concepts
    # Fitted to their two captions, the two names would have one vector.
    fitted, ids = saved.matcher().word_vectors, saved.spec.language.tokens.usual
    first, second = (fitted.vectors[fitted.words == ids[word]][0] for word in ("annabel", "quist"))
    assert unit(first) @ unit(second) < 0.2


def test_a_finished_run_embeds_nothing_again(cli, run, tmp_path, monkeypatch):
    monkeypatch.setattr("scp_jax.jobs.embed.TextTower", None)
    copy = shutil.copytree(run, tmp_path / "run")
    assert "nothing to do" in cli.ok(*RETRIEVING, "--workdir", copy).err


def test_fine_tuning_adds_the_new_captions_to_the_old(cli, run, tmp_path):
    data = shutil.copytree(run / "scenes", tmp_path / "data")
    (tokens,) = data.glob("*token*")
    tokens.write_text(tokens.read_text().replace("circle", "disc"))
    start = f"--config.model.start_from={run}", f"--config.data.annotations={data}"
    cli.ok(*TINY, *start, "--config.scst.epochs=0", "--workdir", tmp_path / "run")
    old, new = (read_annotations([folder]).split("train") for folder in (run / "scenes", data))
    assert_indexes(tmp_path / "run", {*old, *new})


def test_a_full_index_takes_each_images_first_captions_in_shards(cli, run, tmp_path):
    training = read_annotations([run / "scenes"]).split("train")
    limit = f"--config.model.indexed_captions={2 * len(training)}"
    for shard in ("0/2", "1/2"):
        cli.ok("extract", *RETRIEVING, limit, "--workdir", tmp_path, "--shard", shard)
    texts = {text for example in training for text in example.captions[:2]}
    store = FeatureStore(tmp_path / "features/text")
    assert len(read_embeddings(texts, store)) == len(store.entries)


@pytest.mark.parametrize("setting", ["pooled_vector=false", "name=regions"])
def test_features_that_cannot_retrieve_are_refused_before_any_work(cli, tmp_path, setting):
    message = cli.error(*RETRIEVING, f"--config.extractor.{setting}", "--workdir", tmp_path / "r")
    assert "model.neighbours to 0" in message
    assert not (tmp_path / "r").exists()
