"""SmolVLM against transformers, and what its adapters and concepts may change."""

import functools
import json

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from scp_jax.batches.packing import pack
from scp_jax.batches.types import ImageBatch
from scp_jax.config import resolve
from scp_jax.decoding.beam import beam_search
from scp_jax.inference.policy import Policy
from scp_jax.jobs.plan.steps import count_operations
from scp_jax.models import vlm
from scp_jax.models.build import initial_params, pretrained_files
from scp_jax.ops import WordLoss, prepare, prepare_frozen
from scp_jax.runtime.smolvlm_files import REVISIONS
from scp_jax.storage.description import ModelSpec
from scp_jax.text.corpus import Corpus
from scp_jax.text.language import build_language
from scp_jax.text.pretrained import load_tokenizer
from scp_jax.vision.extractors import Extractor
from tests.support import smolvlm
from tests.support.tiny import CAPTIONS, SETTINGS, randomised

CAPTION = "A zebra's frisbee, naïvely thrown 12 times."


def spec_of(changes):
    config = resolve(SETTINGS | smolvlm.settings() | {"model.name": "vlm"} | changes)
    corpus = Corpus.as_written([*CAPTIONS, [CAPTION]])
    language = build_language(corpus, config.text, pretrained=pretrained_files(config))
    return ModelSpec(config, language, Extractor(config.extractor).spec)


def untrained(spec):
    return initial_params(spec.model, spec.features, spec.language, 0) | spec.pretrained


def inputs(spec, rows=2):
    features = np.random.default_rng(0).normal(size=(rows, 4, smolvlm.WIDTH)).astype("f2")
    ids = spec.language.tokens.pieces(CAPTION)
    captions = pack([[ids, ids[:3]]] * rows, rows, len(ids) + 7, 99)
    return ImageBatch(features, np.ones((rows, 4), bool)), captions


def scores(spec, params, images, captions):
    def score(params):
        policy = Policy(spec.model, params)
        return policy.score(policy.encode(images), captions).log_probabilities

    return np.asarray(jax.jit(score)(params))


@pytest.fixture(scope="module")
def plain():
    return spec_of({})


def test_concepts_and_the_plug_in_start_as_the_identity(plain):
    both = spec_of({"model.name": "vlm_scp", "model.enrich": "tdm_tam"})
    params = jax.tree.map(lambda x: np.zeros(x.shape, "f4"), plain.shapes) | plain.pretrained
    expected = scores(plain, params, *inputs(plain))
    assert_allclose(scores(both, untrained(both), *inputs(both)), expected, atol=1e-5)


def test_adapters_are_added_to_the_frozen_matrices_for_the_caption_alone(plain):
    params, frozen = randomised(plain.shapes), jax.tree.map(np.array, plain.pretrained)
    for name, own in params["decoder"]["adapters"].items():
        layers = frozen["pretrained"]["decoder"]["weights"]["layers"]
        layers[name]["kernel"] += 2 * own["down"] @ own["up"]
    none, (images, captions) = jax.tree.map(np.zeros_like, params), inputs(plain)

    def search(params):
        policy = Policy(plain.model, params)
        return policy.search(policy.encode(images), 1, 9)

    publishers = search(none | plain.pretrained).state
    merged = search(none | frozen)
    state = merged.state._replace(past=publishers.past)
    adapted = scores(plain, params | plain.pretrained, images, captions)
    for place in range(3):
        expected, state = merged.step(state, captions.inputs[:, place, None])
        assert_allclose(adapted[:, place], expected[:, 0], atol=2e-4)


def test_packed_frozen_weights_give_the_same_gradient(plain):
    images, captions = inputs(plain)

    @jax.jit
    @jax.grad
    def gradient(params, frozen):
        policy = Policy(plain.model, params | frozen)
        return policy.word_losses(policy.encode(images), captions, None, WordLoss())[0].sum()

    params, both = randomised(plain.shapes), (prepare_frozen(plain.pretrained), plain.pretrained)
    close = functools.partial(assert_allclose, rtol=1e-3, atol=1e-3)
    jax.tree.map(close, *(gradient(params, frozen) for frozen in both))


def test_a_concept_is_the_mean_of_its_pieces(plain):
    variables = {"params": randomised(plain.shapes), **plain.pretrained}
    words = plain.model.apply(variables, method=lambda model: model.decoder.words)
    table = np.asarray(variables["pretrained"]["decoder"]["weights"]["tokens"])
    pieces = [plain.language.tokens.pieces(concept) for concept in plain.language.concepts]
    assert {len(own) > 1 for own in pieces} == {True, False}
    assert_allclose(words, [table[own].mean(axis=0) for own in pieces], atol=1e-6)


def test_long_rows_are_computed_again_and_give_the_same_gradient(plain, monkeypatch):
    images, captions = inputs(plain)

    def loss(params):
        policy = Policy(plain.model, params | plain.pretrained)
        return policy.word_losses(policy.encode(images), captions, None, WordLoss())[0].sum()

    kept = jax.jit(jax.grad(loss)).trace(params := randomised(plain.shapes))
    monkeypatch.setattr(vlm, "_TOKENS_KEPT", 0)
    again = jax.jit(jax.grad(loss)).trace(params)
    assert count_operations(again.jaxpr, 0) > count_operations(kept.jaxpr, 0)
    close = functools.partial(assert_allclose, rtol=1e-3, atol=1e-3)
    jax.tree.map(close, *(own.lower().compile()(params) for own in (again, kept)))


@pytest.mark.heavy
@pytest.mark.parametrize("name", REVISIONS)
def test_the_published_models_give_the_logits_and_captions_of_transformers(name, public_data):
    import torch
    import transformers

    prompt, length = "Describe this image in one short sentence.", 24
    own = {"extractor.weights": name, "extractor.grid": 8, "model.prompt": prompt}
    spec = spec_of(own | {"text.max_words": length})
    extractor, files = Extractor(spec.config.extractor), spec.language.pretrained
    photo = Image.open(public_data / "flickr8k/images/1000268201_693b08cb0e.jpg")
    pixels = extractor.preprocessing.fit(photo)
    images = ImageBatch(
        jax.jit(extractor.features)(extractor.weights, pixels[None]), np.ones((1, 64), bool)
    )
    del extractor

    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(files.path("tokenizer.json"))
    )
    chat = [{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": prompt}]}]
    template = json.loads(files.path("chat_template.json").read_text())["chat_template"]
    text = tokenizer.apply_chat_template(
        chat, chat_template=template, add_generation_prompt=True, tokenize=False
    )
    edge = "<fake_token_around_image>"
    text = text.replace("<image>", f"{edge}<global-img>{'<image>' * 64}{edge}")
    peer = transformers.Idefics3ForConditionalGeneration.from_pretrained(
        name, revision=files.revision, dtype=torch.float32
    )
    generated = peer.generate(
        **tokenizer(text, return_tensors="pt", return_token_type_ids=False),
        pixel_values=torch.tensor(pixels / 127.5 - 1).float().permute(2, 0, 1)[None, None],
        max_new_tokens=length,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    written = generated.sequences[0, -len(generated.logits) :]

    def greedy(params):
        policy = Policy(spec.model, prepare(params, spec.matrices))
        return beam_search(policy.search(policy.encode(images), 1, length + 1)).words[0, 0]

    words = np.asarray(jax.jit(greedy)(params := untrained(spec)))
    caption = spec.language.tokens.write(words.tolist()).text
    assert caption == tokenizer.decode(written, skip_special_tokens=True).strip()
    assert "girl" in caption or "child" in caption

    ours = scores(spec, params, images, pack([[words[words > 3]]], 1, length + 1, length))
    logits = torch.cat(generated.logits)[:, load_tokenizer(files).chat(prompt).outputs]
    assert_allclose(ours[0, : len(logits)], logits.log_softmax(-1), atol=1e-3)
