"""How much each piece of evidence counts in the search and in the choice of a caption."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

_SPREAD = 0.5  # How much the best weights differ between datasets, as a share of the starting ones.
_LENGTH_SPREAD = 2.0
_MOST_CHANGE = 2.0  # The fit sees only what the first search found, and cannot reach far beyond.


class Evidence(NamedTuple):
    """What is known of a caption. Each is an array, or as a weight a number."""

    fluency: Any  # Its log-probability, a token.
    length: Any  # In words.
    agreement: Any  # Its mean CIDEr-D with the samples, if there are any.
    cosine: Any  # Of its word vectors with the image.
    words: Any  # The cosine that its words can expect with a reference's, by the probe.
    edges: Any  # The summed chances of the edges that it walks, a token.
    word_cosines: Any  # The summed cosines of its words with the image, a token.
    word_lifts: Any  # The summed logarithms of how much likelier than usual they are, a token.


# These suit Flickr8k's validation images. The choice weighs the first six, in points of CIDEr. The
# last two serve the search, in nats.
START = Evidence(40.0, -1.0, 40.0, 230.0, 250.0, 15.0, 14.0, 0.5)


def fit_weights(
    evidence: Sequence[Float[np.ndarray, "captions kinds"]],
    cider: Sequence[Float[np.ndarray, " captions"]],
) -> Evidence:
    """Regresses the CIDEr of each validation image's candidates on their evidence."""

    def regress(**start: float) -> np.ndarray:
        columns = [Evidence._fields.index(name) for name in start]
        first, is_length = np.array([*start.values()]), np.array([*start]) == "length"
        spread = np.where(is_length, _LENGTH_SPREAD, _SPREAD * first)
        fitted = _posterior([own[:, columns] for own in evidence], cider, first, spread)
        return np.where(is_length, fitted, fitted.clip(first / _MOST_CHANGE**2))

    choice = regress(**dict(zip(Evidence._fields[:-2], START, strict=False)))
    # The search adds up a score word by word, so it has a regression of its own.
    cosines, lifts = START.fluency * np.array(START[-2:])
    fluency, _, *words = regress(
        fluency=START.fluency, length=0, word_cosines=cosines, word_lifts=lifts
    )
    nats = np.minimum(np.divide(words, fluency), _MOST_CHANGE * np.array(START[-2:]))
    return Evidence(*np.append(choice, nats).astype(np.float32))


def _posterior(
    inputs: Sequence[Float[np.ndarray, "captions kinds"]],
    targets: Sequence[Float[np.ndarray, " captions"]],
    start: Float[np.ndarray, " kinds"],
    spread: Float[np.ndarray, " kinds"],
) -> Float[np.ndarray, " kinds"]:
    """Bayesian regression within each image, which leaves `start` as far as the images agree.

    One image's captions are too alike to count as separate trials, so the noise is measured by
    how the images' slopes differ.
    """
    centred = [(own - own.mean(axis=0)) * spread for own in inputs]
    errors = (y - x @ start for x, y in zip(inputs, targets, strict=True))
    slopes = np.array([error @ x for error, x in zip(errors, centred, strict=True)])
    gram = np.sum([x.T @ x for x in centred], axis=0)
    solved = np.linalg.lstsq(gram @ gram + slopes.T @ slopes, slopes.sum(axis=0))[0]
    return np.asarray(start + spread * (gram @ solved))
