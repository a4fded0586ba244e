"""The peer: the same captioner from transformers' BART, as fast as we could make it in PyTorch."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import (
    BartConfig,
    BartForConditionalGeneration,
    GenerationConfig,
    SiglipVisionConfig,
    SiglipVisionModel,
    logging,
)
from transformers.modeling_outputs import BaseModelOutput

from benchmarks.speed.host_cider import HostCider
from benchmarks.speed.workload import CHANNELS, REGIONS, STEPS, WORDS, Job, Workload, matrix_side
from scp_jax.config import ModelConfig
from scp_jax.runtime.machine import cpu_has_bfloat16
from scp_jax.text.vocabulary import END, PAD, START

logging.set_verbosity_error()
logging.disable_progress_bar()

ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"
# A CPU without bfloat16 instructions emulates them, many times slower than float32.
DTYPE = torch.bfloat16 if ON_GPU or cpu_has_bfloat16() else torch.float32

autocast = functools.partial(torch.autocast, DEVICE, torch.bfloat16, torch.bfloat16 == DTYPE)
compiled = functools.partial(torch.compile, disable=not ON_GPU)


class Captioner(nn.Module):
    def __init__(self, size: ModelConfig) -> None:
        super().__init__()
        settings: dict[str, Any] = {
            "vocab_size": WORDS,
            "d_model": size.width,
            "encoder_layers": size.encoder_layers,
            "decoder_layers": size.decoder_layers,
            "max_position_embeddings": REGIONS,
            "activation_function": "relu",
            "dropout": size.dropout,
            "tie_word_embeddings": False,
            "attn_implementation": "sdpa",
        }
        for stack in ("encoder", "decoder"):
            settings[f"{stack}_attention_heads"] = size.heads
            settings[f"{stack}_ffn_dim"] = size.feed_forward
        torch.manual_seed(0)
        self.project = nn.Linear(CHANNELS, size.width)
        self.bart: Any = BartForConditionalGeneration(BartConfig(**settings))
        self.bart.generation_config = GenerationConfig(
            decoder_start_token_id=START, eos_token_id=END, pad_token_id=PAD
        )
        self.to(DEVICE)

    def encode(self, features: Tensor) -> Tensor:
        projected = self.project(features.to(DEVICE, non_blocking=True).to(DTYPE))
        return self.bart.model.encoder(inputs_embeds=projected).last_hidden_state

    def losses(self, memory: Tensor, targets: Tensor, real: Tensor, smoothing: float) -> Tensor:
        """The cross-entropy of the tokens at the flat places `real`: padding gets no logits."""
        states = self.bart.model.decoder(
            input_ids=F.pad(targets[:, :-1], (1, 0), value=START),
            encoder_hidden_states=memory.to(DTYPE).repeat_interleave(
                len(targets) // len(memory), 0
            ),
            use_cache=False,
        ).last_hidden_state
        logits = self.bart.lm_head(states.flatten(0, 1)[real])
        wanted = targets.flatten()[real]
        return F.cross_entropy(logits, wanted, reduction="none", label_smoothing=smoothing)

    def generate(self, memory: Tensor, **search: Any) -> Tensor:
        return self.bart.generate(
            encoder_outputs=BaseModelOutput(memory.to(DTYPE)),
            min_new_tokens=STEPS,
            max_new_tokens=STEPS,
            use_cache=True,
            **search,
        )[:, 1:]


def xe(work: Workload) -> Job:
    model, config, features = Captioner(work.config.model), work.config, _pinned(work.features())
    update = _optimizer(model, config.xe.gradient_clip)

    @compiled(dynamic=True)
    def loss(features: Tensor, targets: Tensor, real: Tensor) -> Tensor:
        return model.losses(model.encode(features), targets, real, config.xe.label_smoothing).mean()

    def step(targets: Tensor, real: Tensor) -> None:
        with autocast():
            value = loss(*(x.to(DEVICE, non_blocking=True) for x in (features, targets, real)))
        update(value)

    def padded(pictures: Any) -> tuple[Tensor, Tensor]:
        most = config.text.max_words
        captions = [caption for picture in pictures for caption in work.captions(picture)]
        rows = [torch.tensor([*c, END] if len(c) <= most else c[:most]) for c in captions]
        targets = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=PAD)
        return _pinned(targets), _pinned((targets.flatten() != PAD).nonzero()[:, 0])

    return _job([functools.partial(step, *padded(pictures)) for pictures, _ in work.xe_batches()])


def scst(work: Workload) -> Job:
    model, config, features = (
        Captioner(work.config.model),
        work.config.scst,
        _pinned(work.features()),
    )
    # As on our side, the decoder that samples is the one that is differentiated: it has no dropout.
    model.bart.model.decoder.eval()
    update = _optimizer(model, config.gradient_clip)
    truth = [[[*c, END] for c in work.captions(p)] for p in range(work.corpus.pictures)]
    cider = HostCider(truth)
    references = [
        [cider.weigh(caption) for caption in captions] for captions in truth[: work.batch]
    ]
    every = torch.arange(work.batch * config.samples * STEPS, device=DEVICE)
    encode, losses = compiled(model.encode), compiled(model.losses)

    def step() -> None:
        with autocast():
            memory = encode(features)
            words = model.generate(
                memory.detach(), do_sample=True, top_k=0, num_return_sequences=config.samples
            )
        drawn = words.tolist()
        # A scope of its own: weights that were cast and cached while sampling have no gradient.
        with autocast():
            surprise = losses(memory, words, every, 0.0).view(work.batch, config.samples, STEPS)
        scores = [cider(row, references[n // config.samples]) for n, row in enumerate(drawn)]
        rewards = torch.tensor(scores, device=DEVICE).view(work.batch, -1)
        baseline = (rewards.sum(1, keepdim=True) - rewards) / (config.samples - 1)
        update(((rewards - baseline)[..., None] * surprise).mean())

    return _job([step])


def beam(work: Workload) -> Job:
    model, features = Captioner(work.config.model).eval().to(DTYPE), _pinned(work.features())
    encode = compiled(model.encode)

    @torch.inference_mode()
    def step() -> None:
        words = model.generate(encode(features), num_beams=work.config.decode.beam_size).tolist()
        assert all(len(row) == STEPS for row in words)

    return _job([step])


def write_siglip(work: Workload) -> None:
    """Random weights, which both sides load."""
    torch.manual_seed(0)
    SiglipVisionModel(SiglipVisionConfig()).save_pretrained(work.scratch / "siglip")


def extract(work: Workload) -> Job:
    tower: Any = SiglipVisionModel.from_pretrained(work.scratch / "siglip", dtype=DTYPE)
    tower, pixels = tower.eval().to(DEVICE), _pinned(work.pixels())
    # Neither side makes the pooled vector.
    getattr(tower, "vision_model", tower).use_head = False

    @compiled
    def features(pixels: Tensor) -> Tensor:
        states = tower((pixels.permute(0, 3, 1, 2) / 127.5 - 1).to(DTYPE)).last_hidden_state
        return F.avg_pool2d(states.mT.unflatten(2, (14, 14)), 2).flatten(2).mT.half()

    return _job([torch.inference_mode()(lambda: features(pixels.to(DEVICE)).cpu())])


def matmul(work: Workload) -> Job:
    square = torch.randn((matrix_side(ON_GPU),) * 2, device=DEVICE, dtype=DTYPE)
    return _job([lambda: F.linear(square, square)[0, 0].item()])


def _optimizer(model: nn.Module, clip: float) -> Any:
    adam = torch.optim.Adam(model.parameters(), 5e-5, fused=True)

    def update(loss: Tensor) -> None:
        loss.backward()
        nn.utils.clip_grad_value_(model.parameters(), clip)
        adam.step()
        adam.zero_grad()
        assert loss.isfinite()

    return update


def _pinned(array: Any) -> Tensor:
    tensor = torch.as_tensor(array)
    return tensor.pin_memory() if ON_GPU else tensor


def _job(steps: Sequence[Any]) -> Job:
    peak = torch.cuda.max_memory_allocated if ON_GPU else int
    return Job(steps, peak, str(DTYPE).removeprefix("torch."))
