"""Makes batches, reading features from the store as they are needed."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from scp_jax.batches.inputs import Inputs
from scp_jax.batches.types import Batch, ImageBatch
from scp_jax.runtime.prefetching import prefetch
from scp_jax.text.concepts import concepts_at
from scp_jax.text.corpus import Corpus

# From a batch size, a row count and randomness to an epoch's images and their text.
TextBatches = Callable[[int, int, np.random.Generator], Iterator[tuple[np.ndarray, Any]]]


class Loader:
    """Training batches. `names` are the corpus's images, in its order."""

    def __init__(
        self, inputs: Inputs, names: Sequence[str], corpus: Corpus, concepts: Sequence[str]
    ) -> None:
        self._inputs, self._names = inputs, names
        self._concept_count = len(concepts)
        self._token_concepts = concepts_at(corpus, concepts)
        self._token_starts = corpus.caption_starts[corpus.image_starts]
        self._kept: Mapping[str, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self._names)

    def images(
        self, numbers: list[int], rows: int, seeds: Sequence[int] | None = None
    ) -> ImageBatch:
        images = self._inputs([self._names[n] for n in numbers], rows, seeds)
        padding = (0, rows - len(numbers)), (0, 0)
        kept: dict[str, Any] = {name: np.pad(x[numbers], padding) for name, x in self._kept.items()}
        return images._replace(**kept)

    def keep(self, fields: Mapping[str, Shaped[np.ndarray, "images n"]]) -> None:
        """From now on, these fields of `ImageBatch` are looked up."""
        self._kept = {**self._kept, **fields}
        if "retrieved" in fields:
            self._inputs = dataclasses.replace(self._inputs, index=None)

    def epoch(
        self,
        text: TextBatches,
        batch_size: int,
        rows: int,
        seed: Sequence[int],
        *,
        start: int = 0,
        own: slice = slice(None),
        by_number: bool = False,
    ) -> Iterator[tuple[Batch, int]]:
        """Yields the rows `own` of each batch from `start` on, and the whole batch's image count.

        `seed` alone decides the epoch, and rows beyond `batch_size` change nothing in it. With
        `by_number`, a batch has its images' numbers in place of their features.
        """
        rng, own_rows = np.random.default_rng(seed), len(range(rows)[own])
        keys = rng.integers(2**32, size=(len(self), 2), dtype=np.uint32)

        def load(planned: tuple[np.ndarray, Any]) -> tuple[Batch, int]:
            images = planned[0][own]
            concepts = np.zeros((own_rows, self._concept_count), bool)
            for row, image in enumerate(images):
                mentioned = self._token_concepts[slice(*self._token_starts[image : image + 2])]
                concepts[row, mentioned[mentioned >= 0]] = True
            numbers = np.pad(images.astype(np.int32), (0, own_rows - len(images)))
            seeds = keys[images, 1].tolist()
            batch = Batch(
                images=numbers if by_number else self.images(images.tolist(), own_rows, seeds),
                text=jax.tree.map(lambda packed: packed[own], planned[1]),
                concepts=concepts,
                real=np.arange(own_rows) < len(images),
                keys=keys[numbers],
            )
            return batch, len(planned[0])

        return prefetch(load, itertools.islice(text(batch_size, rows, rng), start, None))
