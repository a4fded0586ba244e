"""SmolVLM as an encoder and a decoder, which `Transformer` and `WordScp` take in place of ours.

The adapters act on the caption alone, as in activated LoRA (Greenewald et al., 2025).
All that is trained starts by adding nothing, so the first captions are the publisher's model's.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from scp_jax.batches.types import Captions, ImageBatch
from scp_jax.models.decoder import Source, block_causal_mask
from scp_jax.models.detector import ConceptDetector, RetrievedConcepts
from scp_jax.models.enrich import PlugIn
from scp_jax.models.interface import PRETRAINED, ConceptEdits, Memory, Seeds
from scp_jax.models.layers import Blocks
from scp_jax.models.llama import PRODUCTS, Llama, LlamaLayer, View
from scp_jax.ops import Dense, KeyValues, Logits, Pointer, log_softmax, scan_layers
from scp_jax.text.vocabulary import PAD

# The backward pass computes a layer again, but for its products if a step has at most so many
# tokens. Those take half a megabyte for each.
_TOKENS_KEPT = 2048


class ImageTokens(nn.Module):
    """The tower's output is the decoder's input already, so only the plug-in is left to do."""

    width: int
    pooled_vector: bool
    detector: ConceptDetector | None
    retrieved: RetrievedConcepts | None
    plug_in: PlugIn | None

    def __call__(
        self,
        images: ImageBatch,
        embeddings: Float[Array, "concepts width"],
        seeds: Seeds = None,
        edits: ConceptEdits | None = None,
    ) -> Memory:
        count = images.mask.shape[1] - self.pooled_vector
        x = images.features[:, :count, : self.width].astype(jnp.float32)
        source = self.detector or self.retrieved
        detected = source.detect(images, edits) if source else None
        if self.plug_in and detected:
            size = jnp.sqrt(jnp.square(x).mean(axis=-1, keepdims=True) + 1e-6)
            concepts = nn.standardize(embeddings[detected.words])
            x = size * self.plug_in(x / size, concepts, detected.confidence)
        return Memory(x, images.mask[:, :count], detected=detected)


class Prefix(NamedTuple):
    """What all of an image's captions follow: the image inside the prompt, then any nodes."""

    key_values: KeyValues  # Of all layers, stacked.
    seen: Bool[Array, "batch slots"]  # Not the nodes, which are read through the gates alone.
    length: int  # Without the nodes.

    def gated(self, room: int) -> Bool[Array, "batch 1 slots+room"] | None:
        nodes = jnp.broadcast_to(jnp.arange(self.seen.shape[1]) >= self.length, self.seen.shape)
        return _widened(nodes[:, None], room) if nodes.shape[1] > self.length else None


class VlmCache(NamedTuple):
    """As `DecoderCache`, with the prefix in the first slots."""

    layers: list[Any]  # Apart from one another, or each step would copy them out of their stack.
    nodes: list[Source]
    past: list[KeyValues]
    ancestry: Bool[Array, "batch beams slots"]
    gated: Bool[Array, "batch 1 slots"] | None
    position: Int[Array, ""]
    slot: Int[Array, ""]

    def reorder(self, parents: Int[Array, "batch beams"]) -> "VlmCache":
        return self._replace(ancestry=jnp.take_along_axis(self.ancestry, parents[..., None], 1))


class VlmDecoder(nn.Module):
    """It has `Decoder`'s methods. Its sources are the image's tokens, and maybe the nodes."""

    blocks: Blocks
    llama: Llama
    rank: int
    vocabulary: int
    prompt: tuple[int, int]  # How many tokens come before the image, and after it.
    concepts: Int[np.ndarray, "concepts pieces"]  # Their tokens, then PAD.
    reads_nodes: bool
    max_length: int

    def setup(self) -> None:
        llama = self.llama
        self.frozen = self.variable(PRETRAINED, "weights", self._blank).value
        self.adapters = self.param("adapters", llama.initial_adapters, self.rank, self.reads_nodes)
        self.pointer = Dense(llama.width, llama.dtype, initial_kernel=nn.initializers.zeros)

    @property
    def words(self) -> Float[Array, "concepts width"]:
        """Each concept's embedding: the mean of its pieces'."""
        return self._embed(self.concepts).mean(axis=1, where=self.concepts[..., None] != PAD)

    def __call__(
        self, sources: Sequence[Source], captions: Captions, seeds: Seeds = None
    ) -> tuple[Float[Array, "batch length vocabulary"], Float[Array, "batch length n"]]:
        x, weights = self._read(sources, captions)
        on_image = weights[..., self.prompt[0] :][..., : sources[0].states.shape[1]]
        return self._predict(x, sources[1:]), on_image / on_image.sum(axis=-1, keepdims=True)

    def deferred(
        self, sources: Sequence[Source], captions: Captions, seeds: Seeds, parts: int
    ) -> Logits:
        x, kernel = self._final(self._read(sources, captions)[0]), self.frozen["head"]["kernel"]
        return Logits(x, kernel, jnp.zeros(self.vocabulary), self._pointers(x, sources[1:]))

    def start(self, sources: Sequence[Source], beams: int) -> VlmCache:
        prefix, room = self._prefix(sources), self.max_length * beams
        slots = prefix.seen.shape[1]
        stacked = (self.frozen["layers"], self.adapters), prefix.key_values
        each = [jax.tree.map(lambda x, n=n: x[n], stacked) for n in range(self.llama.layers)]
        return VlmCache(
            layers=[weights for weights, _ in each],
            nodes=[*sources[1:]],
            past=[own.blank(slots + room).write(own, 0) for _, own in each],
            ancestry=_widened(prefix.seen[:, None].repeat(beams, axis=1), room),
            gated=prefix.gated(room),
            position=jnp.array(prefix.length),
            slot=jnp.array(slots),
        )

    def step(
        self, cache: VlmCache, words: Int[Array, "batch beams"]
    ) -> tuple[Float[Array, "batch beams vocabulary"], VlmCache]:
        _, beams, slots = cache.ancestry.shape
        ancestry = cache.ancestry | (jnp.arange(slots) == cache.slot + jnp.arange(beams)[:, None])
        view = View(cache.position[None, None], ancestry, cache.gated)
        x, past = self._embed(words), []
        layer = jax.jit(functools.partial(_layer, self.llama))  # One trace serves all layers.
        for weights, old in zip(cache.layers, cache.past, strict=True):
            x, new, _ = layer(weights, x, view, old, cache.slot)
            past.append(new)
        return self._predict(x, cache.nodes), cache._replace(
            past=past, ancestry=ancestry, position=cache.position + 1, slot=cache.slot + beams
        )

    def _blank(self) -> dict[str, Any]:
        width, dtype = self.llama.width, self.llama.dtype
        return {
            "tokens": jnp.zeros((self.vocabulary, width)),
            "before": jnp.zeros((self.prompt[0], width)),
            "after": jnp.zeros((self.prompt[1], width)),
            "layers": self.llama.blank_layers(),
            "norm": {"scale": jnp.zeros(width)},
            "head": {"kernel": jnp.zeros((width, self.vocabulary), dtype)},
        }

    def _embed(self, tokens: Int[Any, "*shape"]) -> Float[Array, "*shape width"]:
        return jnp.asarray(self.frozen["tokens"])[tokens]

    def _prefix(self, sources: Sequence[Source]) -> Prefix:
        """It passes the publisher's layers without adapters, so it needs no backward pass."""
        image, *nodes = (source.states for source in sources)
        before, after = (jnp.tile(self.frozen[n], (len(image), 1, 1)) for n in ("before", "after"))
        seen = jnp.pad(jnp.asarray(sources[0].mask), [(0, 0), self.prompt], constant_values=True)
        places = jnp.arange(length := seen.shape[1])
        causal = ((places < places[:, None]) & seen[:, None]) | (places == places[:, None])
        view = View(places[None], causal, None)
        prefix = Prefix(self._layers(jnp.hstack([before, image, after]), view)[1], seen, length)
        for own in nodes:
            alone = jnp.tile(jnp.eye(own.shape[1], dtype=bool), (len(own), 1, 1))
            view = View(jnp.array([[length]]), _after(prefix, alone), None)
            key_values = self._layers(own, view, prefix)[1]
            prefix = Prefix(key_values, _widened(prefix.seen, own.shape[1]), length)
        return prefix

    def _read(
        self, sources: Sequence[Source], captions: Captions
    ) -> tuple[Float[Array, "batch length width"], Float[Array, "batch length slots"]]:
        prefix, x = self._prefix(sources), self._embed(captions.inputs)
        mask = _after(prefix, block_causal_mask(captions.segments))
        view = View(prefix.length + captions.positions, mask, prefix.gated(x.shape[1]))
        x, _, weights = self._layers(x, view, prefix, self.adapters)
        return x, weights

    def _layers(
        self,
        x: Float[Array, "batch n width"],
        view: View,
        prefix: Prefix | None = None,
        adapters: Any = None,
    ) -> tuple[Float[Array, "batch n width"], KeyValues, Float[Array, "batch n slots"]]:
        """The last states, all layers' keys and values, and the sum of their attention."""
        slots = view.mask.shape[-1]

        def advance(so_far: tuple[Array, Array], own: Any) -> tuple[Any, KeyValues]:
            weights, past = own
            past = past and past.blank(slots).write(past, 0)
            x, new, attention = _layer(
                self.llama, weights, so_far[0], view, past, slots - so_far[0].shape[1]
            )
            return (x, so_far[1] + attention), new

        kept = [PRODUCTS] if x.shape[0] * slots <= _TOKENS_KEPT else []
        stacked = (self.frozen["layers"], adapters or {}), prefix and prefix.key_values
        (x, attention), own = scan_layers(advance, (x, jnp.zeros(view.mask.shape)), stacked, *kept)
        return x, own, attention

    def _final(self, x: Float[Array, "batch n width"]) -> Float[Array, "batch n width"]:
        norm = nn.RMSNorm(self.llama.epsilon, parent=None)
        return jnp.asarray(norm.apply({"params": self.frozen["norm"]}, x))

    def _predict(
        self, x: Float[Array, "batch n width"], nodes: Sequence[Source]
    ) -> Float[Array, "batch n vocabulary"]:
        head = Dense(self.vocabulary, self.llama.dtype, biased=False, parent=None)
        head = head.bind({"params": self.frozen["head"]})
        logits = head(x := self._final(x))
        for pointer in self._pointers(x, nodes):
            logits = jax.vmap(Pointer.add_to)(pointer, logits)
        return log_softmax(logits, head)

    def _pointers(self, x: Float[Array, "batch n width"], nodes: Sequence[Source]) -> list[Pointer]:
        """A node can raise the logit of its concept's first piece."""
        firsts = jnp.asarray(self.concepts[:, 0])
        return [
            Pointer(self.pointer(x) @ own.states.mT / self.llama.width, firsts[own.words])
            for own in nodes
        ]


def _layer(llama: Llama, weights: Any, *arguments: Any) -> Any:
    frozen, adapters = weights
    return LlamaLayer(llama, parent=None).apply({"params": frozen}, adapters, *arguments)


def _after(prefix: Prefix, own: Bool[Array, "batch n n"]) -> Bool[Array, "batch n slots+n"]:
    """The mask of tokens that see the prefix, and one another as in `own`."""
    return jnp.concatenate([prefix.seen[:, None].repeat(own.shape[1], axis=1), own], axis=-1)


def _widened(mask: Bool[Array, "batch ..."], slots: int) -> Bool[Array, "batch ..."]:
    """With so many more keys, which are not seen."""
    return jnp.pad(mask, [*[(0, 0)] * (mask.ndim - 1), (0, slots)])
