"""The accelerators' forms: that they equal the plain ones, and that every step lowers with them."""

import functools
import re
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo
from numpy.testing import assert_allclose

from scp_jax.batches.packing import pack
from scp_jax.config import resolve
from scp_jax.decoding.beam import beam_search
from scp_jax.inference.policy import Policy
from scp_jax.jobs.plan.steps import Planner
from scp_jax.jobs.plan.targets import Target
from scp_jax.ops import WordLoss, for_platform, fused_attention, prepare
from scp_jax.ops.attention import KeyValuesByHead, RoundedKeyValues
from scp_jax.runtime.devices import Devices
from tests.support import smolvlm
from tests.support.tiny import RETRIEVING, SETTINGS, tiny

ONE_LAYER = {f"model.{part}_layers": 1 for part in ("encoder", "concept", "graph", "decoder")}
WORDS = RETRIEVING | {"model.tied_embeddings": True, "extractor.pooled_vector": True}
MATCHING = {"extractor.name": "siglip", "decode": {"match_weight": 1, "samples": 4}}
MATCHING |= {"model.graph": "predicted"}
# A GPU that must repeat its results does these one row at a time.
SLOW_SCATTER = r'stablehlo\.scatter"(?!.*unique_indices = true)'


def relative_error(found, expected):
    found, expected = (np.hstack([*map(np.ravel, jax.tree.leaves(x))]) for x in (found, expected))
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def cudnn_by_xla(queries, keys, values, mask, implementation, real=jax.nn.dot_product_attention):
    assert mask is None or mask.shape == (len(keys), 1, queries.shape[1], keys.shape[1])
    return real(queries, keys, values, mask=mask)


@pytest.mark.parametrize("masks", [None, 1, 21])
@pytest.mark.parametrize("cudnn", [False, True])
def test_fused_attention_has_the_plain_values_and_gradients(masks, cudnn, monkeypatch):
    if cudnn and jax.default_backend() == "gpu":
        assert fused_attention.cudnn_works(8)
    else:
        monkeypatch.setattr(fused_attention, "cudnn_works", lambda depth: cudnn)
        if cudnn:  # This still tests the padding to even lengths.
            monkeypatch.setattr(jax.nn, "dot_product_attention", cudnn_by_xla)
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=(3, n, 16)).astype("f4") for n in (21, 9, 9)]
    mask = masks and (rng.random((3, masks, 9)) < 0.5) | (np.arange(9) == 3)

    def results(layout):
        found, backward = jax.vjp(lambda q, k, v: layout(k, v).read(q, mask, 2), *arrays)
        return *found, *backward((arrays[0], jnp.zeros_like(found[1])))

    with for_platform("gpu"):
        found = jax.jit(lambda: results(RoundedKeyValues))()
    expected = jax.jit(lambda: results(functools.partial(KeyValuesByHead.split, heads=2)))()
    assert max(map(relative_error, found, expected)) < 0.02


def test_a_gpu_whose_cudnn_fails_or_differs_does_without(monkeypatch, caplog):
    def wrong(queries, keys, values, mask):
        return fused_attention.by_xla(queries, keys, values, None)

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    refusing = mock.Mock(side_effect=NotImplementedError("needs Ampere"))
    for cudnn, works in ((fused_attention.by_xla, True), (wrong, False), (refusing, False)):
        monkeypatch.setattr(fused_attention, "by_cudnn", cudnn)
        assert fused_attention.cudnn_works.__wrapped__(8) == works
    assert "differs from XLA's" in caplog.text
    assert "needs Ampere" in caplog.text


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
@pytest.mark.parametrize("settings", [WORDS, {"model.name": "vlm_scp"}], ids=["words", "vlm"])
def test_a_model_learns_and_searches_alike_in_an_accelerators_forms(settings, platform):
    rounded = tiny(ONE_LAYER | settings | {"precision": "bfloat16"})
    images, frozen = rounded.images(3), rounded.spec.pretrained
    captions = pack([[rounded.ids("a dog runs"), rounded.ids("a man")]] * 3, 3, 8, 7)

    def results():
        def loss(params):
            policy = Policy(rounded.model, params | frozen)
            return policy.word_losses(policy.encode(images), captions, None, WordLoss(0.1))[0].sum()

        policy = Policy(rounded.model, prepare(rounded.params, rounded.spec.matrices))
        best = beam_search(policy.search(policy.encode(images), 3, rounded.max_length))
        return *jax.value_and_grad(loss)(rounded.params), best.log_probabilities

    with for_platform(platform):
        found = jax.jit(results)()
    with for_platform("cpu"), jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(results)()
    errors = list(map(relative_error, found, expected))
    assert_allclose(errors, 0, atol=0.05)
    assert errors[1] > 0


def test_a_plain_lookups_gradient_is_the_scatter_that_steps_must_not_have():
    gradient = jax.jit(jax.grad(lambda table, ids: table[ids].sum()))
    text = jax.export.export(gradient, platforms=["cuda"])(jnp.ones((3, 2)), jnp.zeros(4, int))
    assert re.search(SLOW_SCATTER, text.mlir_module())


@pytest.fixture
def as_if_with_cudnn(monkeypatch):
    monkeypatch.setattr(fused_attention, "cudnn_works", lambda depth: True)
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91500)


@pytest.mark.usefixtures("as_if_with_cudnn")
@pytest.mark.parametrize("lengths", [(21, 49), (21, 48), (20, 49), (20, 48)])
def test_jax_accepts_and_differentiates_cudnns_attention_at_any_length(lengths):
    queries, keys = (jnp.zeros((2, n, 2, 8), jnp.bfloat16) for n in lengths)
    trial = functools.partial(fused_attention.trial, fused_attention.by_cudnn)
    found = jax.eval_shape(trial, [queries, keys, keys])
    assert [x.shape for x in found] == 2 * [*3 * [queries.shape], *2 * [keys.shape]]


def exported(settings, platform):
    """The text of each step, as `jax.export` lowers it for "cuda" or "tpu"."""
    config = resolve(SETTINGS | ONE_LAYER | {"extractor.grid": 5} | settings)
    target = Target("", Devices(jax.devices()[:1]), 0, platform.replace("cuda", "gpu"))
    allow = jax.export.DisabledSafetyCheck.custom_call
    cudnn = [
        f"__cudnn$fmha{bias}Softmax{way}" for bias in ("", "ScaleBias") for way in ("", "Backward")
    ]
    texts = {}
    with for_platform(target.platform):
        planner = Planner(config, target, 60)
        for name in ("xe", "scst", "search"):
            step = planner.step(name)
            checks = [*map(allow, [*cudnn, "CustomSPMDPartitioning"])]
            export = jax.export.export(
                step.program.function, platforms=[platform], disabled_checks=checks
            )
            texts[name] = export(*step.arguments).mlir_module()
    return texts


@pytest.mark.usefixtures("as_if_with_cudnn")
@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        WORDS | MATCHING | {"model.region_dropout": 0.5, "scst.candidates": "beam"},
        {"model.name": "up_down", "model.enrich": "tdm_tam"},
        smolvlm.settings() | {"model.name": "vlm_scp", "model.enrich": "tdm_tam"},
    ],
    ids=["scp", "words", "recurrent", "vlm"],
)
def test_every_step_is_exported_for_an_accelerator_and_never_needs_the_host(settings, platform):
    texts = exported(settings | {"precision": "bfloat16"}, platform)
    for text in texts.values():
        assert not re.search(
            r"callback|scp_jax_(dense|attend)|stablehlo\.(send|recv|\w+feed)", text
        )
    recurrent = settings.get("model.name") == "up_down"
    assert ("__cudnn$fmha" in texts["xe"]) == (platform == "cuda" and not recurrent)
    assert not re.search(SLOW_SCATTER, texts["xe"] + texts["scst"])
    # On a GPU, the host would be asked after each word whether all captions have ended.
    conditions = re.findall(r"\bcond \{(.*?)\} do", texts["scst"], re.DOTALL)
    ends_early = any(re.search(r"reduce|call", condition) for condition in conditions)
    assert ends_early == (platform == "tpu")
