"""Takes out of a model what could tell of one caption or one file. See docs/formats.md."""

from collections.abc import Container
from dataclasses import replace

import numpy as np
from jaxtyping import Bool

from scp_jax.concepts.groups import in_groups
from scp_jax.concepts.index import CaptionIndex, Indexed
from scp_jax.concepts.matcher import Matcher
from scp_jax.concepts.probe import Probe
from scp_jax.storage.exported import Contents
from scp_jax.storage.saved_model import SavedModel
from scp_jax.storage.training_data import UNKNOWN, TrainingData
from scp_jax.text.common import near
from scp_jax.text.language import Language
from scp_jax.text.vocabulary import MAX_SIZE


def without_records(contents: Contents, data: TrainingData, public: SavedModel | None) -> Contents:
    """What the contents have of a `public` model, which they descend from, stays as it is."""
    assert data.common is not None
    known = data.inheriting(public.training_data()) if public else data
    common = known.common or frozenset()
    hashes = contents.trained_on & known.exportable | known.exportable & {UNKNOWN}
    language = _language(contents.spec.language, common)
    return replace(
        contents,
        spec=replace(contents.spec, language=language),
        index=contents.index and _index(contents.index, public.index() if public else None),
        matcher=contents.matcher
        and _matcher(contents.matcher, language, common, contents.spec.config.model.private),
        trained_on=hashes,
    )


def _language(language: Language, common: Container[str]) -> Language:
    # A rare phrase keeps its id, and its last word, by which the model embeds it.
    concepts = tuple(
        name if " " not in name or name in common else f"\u2026 {name.split(' ')[-1]}"
        for name in language.concepts
    )
    named = set(concepts)
    pairs = (p for p in language.lexicon if near(*p[:2]) in common and named.issuperset(p[:2]))
    return replace(language, concepts=concepts, lexicon=tuple(pairs))


def private_rows(captions: Indexed, public: CaptionIndex | None) -> Bool[np.ndarray, " captions"]:
    """A row without a hash is from an export, and has been merged already."""
    return (captions.marks != 0) & ~np.isin(captions.marks, public.captions.marks if public else 0)


def _index(index: CaptionIndex, public: CaptionIndex | None) -> CaptionIndex:
    captions = index.expanded()
    if not index.grouped:
        captions = in_groups(captions, private_rows(captions, public))
    kept = ~private_rows(captions, public)
    captions = captions._replace(
        sketches=np.where(kept[:, None], captions.sketches, 0), marks=captions.marks * kept
    )
    return replace(index, captions=captions, basis=None)


def _matcher(
    matcher: Matcher, language: Language, common: Container[str], private: bool
) -> Matcher:
    """A `private` model's rare words have vectors that were fitted to no caption."""
    words = language.tokens.words

    def is_common(keys: np.ndarray) -> np.ndarray:
        pairs = (divmod(key, MAX_SIZE) for key in keys.tolist())
        names = (near(words[a], words[b]) if a else words[b] for a, b in pairs)
        return np.array([name in common for name in names], bool)

    own, probe, odds, *_ = matcher
    kept = (private | is_common(own.words)) & np.isin(own.words, language.concept_word_ids())
    listed = is_common(probe.ngrams)
    return matcher._replace(
        word_vectors=own._replace(words=own.words[kept], vectors=own.vectors[kept]),
        probe=Probe(*(column[listed] for column in probe)),
        odds=odds._replace(priors=odds.priors[listed[probe.words :]]),
    )
