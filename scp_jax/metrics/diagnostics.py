"""What scores do not show: how good the concepts are, and how varied the captions."""

from collections.abc import Collection, Container, Sequence

import numpy as np

from scp_jax.text.concepts import concepts_at
from scp_jax.text.corpus import Corpus, owners

_EDGE_REACH, _FIRST_EDGES = 3, 5


def concept_diagnostics(
    named: Sequence[Collection[str]],
    references: Sequence[Sequence[str]],
    concepts: Sequence[str],
) -> dict[str, float]:
    """Compares each image's distinct concepts with the concepts in any of its captions."""
    corpus = Corpus.from_captions(references)
    ends = corpus.caption_starts[corpus.image_starts[1:-1]]
    mentioned = np.split(concepts_at(corpus, concepts), ends)
    targets = [{concepts[place] for place in own if place >= 0} for own in mentioned]
    hits = sum(len(wanted.intersection(got)) for wanted, got in zip(targets, named, strict=True))
    names = sum(map(len, named))
    return {
        "distinct_concepts": names / len(named),
        "concept_precision": hits / names,
        "concept_recall": hits / max(sum(map(len, targets)), 1),
    }


def edge_diagnostics(
    edges: Sequence[Sequence[tuple[str, str]]],
    references: Sequence[Sequence[str]],
    concepts: Sequence[str],
) -> dict[str, float]:
    """An edge is right if a reference has its concepts in that order, at most three words apart.

    Precision is of each image's first five edges, and recall of all.
    """
    corpus = Corpus.from_captions(references)
    found, image = concepts_at(corpus, concepts), owners(corpus.caption_starts[corpus.image_starts])
    truth = {
        (image[place], concepts[found[place]], concepts[found[place + gap]])
        for gap in range(1, _EDGE_REACH + 1)
        for place in corpus.pairs(gap)
        if min(found[place], found[place + gap]) >= 0 and found[place] != found[place + gap]
    }
    hits = [[(row, *edge) in truth for edge in own] for row, own in enumerate(edges)]
    return {
        "edge_precision": float(np.mean([hit for own in hits for hit in own[:_FIRST_EDGES]])),
        "edge_recall": sum(map(sum, hits)) / max(len(truth), 1),
    }


def variety(captions: Sequence[str], training_captions: Container[str]) -> dict[str, float]:
    """Measures how varied and how new the captions are. All text is already tokenized."""
    words = [word for caption in captions for word in caption.split()]
    return {
        "caption_length": len(words) / len(captions),
        "distinct_captions": len(set(captions)) / len(captions),
        "words_used": len(set(words)),
        "novel_captions": sum(text not in training_captions for text in captions) / len(captions),
    }
