"""The file that holds a model's matcher, in a run folder and in an exported one."""

from pathlib import Path

import jax
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from scp_jax.concepts.edges import Odds
from scp_jax.concepts.matcher import Matcher
from scp_jax.concepts.probe import Probe
from scp_jax.concepts.weights import START, Evidence
from scp_jax.concepts.word_vectors import WordVectors
from scp_jax.config import needs_matcher
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError
from scp_jax.storage import migrations
from scp_jax.storage.description import ModelSpec

FILE = "matcher.safetensors"
_WEIGHTS = "weights."  # Then a stage's name.


def write_matcher(folder: Path, matcher: Matcher, stage: str | None = None) -> None:
    """With a `stage`, its weights join those of the other stages that the file has."""
    named = matcher.word_vectors._asdict() | matcher.probe._asdict() | matcher.odds._asdict()
    named["from_text"] = matcher.from_text
    if stage:
        named |= _fitted(folder) | {_WEIGHTS + stage: np.array(matcher.weights, np.float32)}
    arrays = {name: np.array(values, order="C") for name, values in named.items()}
    with files.atomic_writer(folder / FILE) as file:
        file.write(safetensors.numpy.save(arrays))


def is_fitted(folder: Path, stage: str) -> bool:
    return _WEIGHTS + stage in _fitted(folder)


def read_matcher(folder: Path, spec: ModelSpec, stage: str | None = None) -> Matcher | None:
    """With the weights of `stage`, if they have been fitted. None if the settings need none."""
    if not needs_matcher(spec.config):
        return None
    try:
        arrays = safetensors.numpy.load((folder / FILE).read_bytes())
        arrays = migrations.with_edges(arrays, spec.language, _WEIGHTS + str(stage))
        matcher = Matcher(
            WordVectors(*(arrays[name] for name in WordVectors._fields)),
            Probe(*(arrays[name] for name in Probe._fields)),
            Odds(*(arrays[name] for name in Odds._fields)),
            bool(arrays["from_text"]),
            Evidence(*arrays.get(_WEIGHTS + str(stage), np.array(START, np.float32))),
        )
        if not _fits(matcher, spec):
            raise ValueError("it does not match the model's JSON files")
    except FileNotFoundError:
        raise UserError(
            f"{folder} has no {FILE}, which matching and predicted edges need. Repeat the run's "
            "training command with --config.decode.match_weight=1. That makes the file, if the "
            "model reads SigLIP's pooled vectors."
        ) from None
    except (SafetensorError, LookupError, TypeError, ValueError) as error:
        raise UserError(
            f"{folder / FILE} is damaged ({error}). Restore it from a copy, or export the model "
            "again. In a run folder, delete it and repeat the training command."
        ) from None
    return matcher


def _fitted(folder: Path) -> dict[str, np.ndarray]:
    arrays = (
        safetensors.numpy.load((folder / FILE).read_bytes()) if (folder / FILE).exists() else {}
    )
    return {name: own for name, own in arrays.items() if name.startswith(_WEIGHTS)}


def _fits(matcher: Matcher, spec: ModelSpec) -> bool:
    vectors, probe, odds, *_ = matcher
    words, ngrams, width = vectors.words.size, probe.ngrams.size, spec.features.channels
    shapes = [(words,), (words, width), (width,), (width,), (width, width)]
    shapes += [(ngrams,), (ngrams, width), (ngrams,), (ngrams - probe.words,), (2,)]
    return (
        [own.shape for own in jax.tree.leaves((vectors, probe, odds))] == shapes
        and bool(np.isin(vectors.words, spec.language.concept_word_ids()).all())
        and bool((probe.ngrams[: probe.words] < len(spec.language.vocabulary)).all())
    )
