"""One metric's result, for a whole set of images and for each of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

# What each image adds to the numerator and to the denominator of a score.
Ratios = Float[np.ndarray, "*runs images 2"]
Scores = dict[str, float]


class Score(NamedTuple):
    total: float
    each: Sequence[float | None]  # None where the metric says nothing of an image.

    @classmethod
    def from_ratios(cls, ratios: Ratios) -> "Score":
        return cls(float(quotient(ratios.sum(axis=0))), quotient(ratios).tolist())

    def in_percent(self) -> "Score":
        each = [None if own is None else 100 * float(own) for own in self.each]
        return Score(100 * float(self.total), each)


def quotient(sums: Float[np.ndarray, "*shape 2"]) -> Float[np.ndarray, "*shape"]:
    return sums[..., 0] / np.maximum(sums[..., 1], 1e-12)
