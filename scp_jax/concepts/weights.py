"""How much each piece of evidence counts in the search and in the choice of a caption."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

_START_CAPTIONS = 100  # The starting weights count as much as so many validation captions.
_MOST_GROWTH = 2.0  # The fit sees only what the first search found, and cannot reach far beyond.


class Evidence(NamedTuple):
    """What is known of a caption. Each is an array, or as a weight a number."""

    fluency: Any  # Its log-probability, a token.
    length: Any  # In words.
    agreement: Any  # Its mean CIDEr-D with the samples, if there are any.
    cosine: Any  # Of its word vectors with the image.
    words: Any  # The cosine that its words can expect with a reference's, by the probe.
    edges: Any  # The summed chances of the edges that it walks, a token.
    word_cosines: Any  # The summed cosines of its words with the image, a token.


# In points of CIDEr, as regression on Flickr8k's validation images gives them. The choice weighs
# all but `word_cosines`, whose weight is in nats and serves the search.
START = Evidence(40.0, -1.0, 40.0, 230.0, 250.0, 15.0, 24.0)


def fit_weights(
    evidence: Sequence[Float[np.ndarray, "captions kinds"]],
    cider: Sequence[Float[np.ndarray, " captions"]],
    references: int,
) -> Evidence:
    """Regresses the CIDEr of each validation image's candidates on their evidence."""
    x, y = (np.concatenate([own - own.mean(axis=0) for own in each]) for each in (evidence, cider))
    columns, share = Evidence(*x.T), references / (references + _START_CAPTIONS)

    def regress(inputs: Sequence[np.ndarray], start: Sequence[float], least: Any) -> np.ndarray:
        # The least change that fits, so that evidence which never varies keeps its weight.
        change = np.linalg.lstsq(np.transpose(inputs), y - np.dot(start, inputs), rcond=1e-6)[0]
        return np.array(start) + share * np.maximum(change, np.subtract(least, start))

    least = Evidence(*[0] * len(START))._replace(length=-np.inf)
    choice = regress(columns[:-1], START[:-1], least[:-1])
    # The search adds up a score word by word, so it has a regression of its own.
    additive = columns.fluency, columns.word_cosines, columns.length
    start = START.fluency, START.fluency * START.word_cosines, 0.0
    fluency, cosines, _ = regress(additive, start, (0, 0, -np.inf))
    nats = min(cosines / fluency, _MOST_GROWTH * START.word_cosines)
    return Evidence(*np.append(choice, nats).astype(np.float32))
