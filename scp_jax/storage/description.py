"""The JSON files that describe a model, in a run folder and in an exported one."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from scp_jax.config import Config, resolve
from scp_jax.data.store import FeatureSpec
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError
from scp_jax.text.language import Language
from scp_jax.text.lexicon import Pair
from scp_jax.text.objects import ObjectClass

PARTS = ("config", "vocabulary", "concepts", "lexicon")


@dataclasses.dataclass(frozen=True)
class Run:
    """What a run was set up with."""

    config: Config
    language: Language
    features: FeatureSpec


def read_description(folder: Path, header: Mapping[str, Any], fix: str) -> Run:
    settings, vocabulary, concepts, lexicon = (
        files.read_json(folder / f"{name}.json", fix) for name in PARTS
    )
    try:
        pairs = tuple(Pair(*pair) for pair in lexicon)
        objects = tuple(
            ObjectClass(label, tuple((one, many) for one, many in names))
            for label, names in header.get("objects", ())
        )
        if not all(isinstance(word, str) for word in (*vocabulary, *concepts)):
            raise ValueError("a word is not text")
        if unknown := {word for pair in pairs for word in pair[:2]} - set(concepts):
            raise ValueError(f"{min(unknown)!r} is in the lexicon and is no concept")
        language = Language(tuple(vocabulary), tuple(concepts), pairs, objects)
        return Run(resolve(settings), language, FeatureSpec(**header["features"]))
    except (UserError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"A JSON file in {folder} is damaged ({error}). {fix}") from None


def write_description(header_file: Path, header: Mapping[str, Any], run: Run) -> None:
    """The header comes last, and the other files go beside it."""
    language = run.language
    parts = dataclasses.asdict(run.config), language.vocabulary, language.concepts, language.lexicon
    for name, value in zip(PARTS, parts, strict=True):
        files.write_json(
            header_file.parent / f"{name}.json", value, 1 if name == "config" else None
        )
    objects = {"objects": language.objects} if language.objects else {}
    files.write_json(
        header_file, {**header, "features": dataclasses.asdict(run.features), **objects}
    )
