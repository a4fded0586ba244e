"""A model with its weights, as the objectives and the searches use it."""

import functools
from dataclasses import dataclass
from typing import Any

from jaxtyping import Array, Bool

from scp_jax.data.batch import Captions, Pictures
from scp_jax.decoding.search import Search
from scp_jax.models.build import Params
from scp_jax.models.interface import CaptionModel, ConceptEdits, Memory, Noise, Scored
from scp_jax.ops.dense import round_kernels


@dataclass(frozen=True)
class Policy:
    model: CaptionModel
    params: Params

    def encode(
        self, pictures: Pictures, noise: Noise = None, edits: ConceptEdits | None = None
    ) -> Memory:
        return Memory(*self._call("encode", pictures, noise, edits))

    def score(
        self,
        memory: Memory,
        captions: Captions,
        concepts: Bool[Array, "batch concepts"] | None = None,
        noise: Noise = None,
    ) -> Scored:
        return Scored(*self._call("score", memory, captions, concepts, noise))

    def search(self, memory: Memory, beams: int, max_length: int) -> Search:
        # Every step reads every kernel, so they are rounded once.
        rounded = Policy(self.model, round_kernels(self.params, self.model.product_type))
        return Search(
            step=functools.partial(rounded._call, "step", memory),
            reorder=functools.partial(self._call, "reorder"),
            state=self._call("start", memory, beams),
            batch=len(memory.states),
            beams=beams,
            max_length=max_length,
        )

    def _call(self, method: str, *arguments: Any) -> Any:
        return self.model.apply({"params": self.params}, *arguments, method=method)
