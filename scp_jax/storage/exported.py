"""An exported model: safetensors weights and JSON, with nothing of the machine that trained it."""

import dataclasses
import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from flax.traverse_util import flatten_dict, unflatten_dict
from safetensors import SafetensorError

from scp_jax.concepts.index import CaptionIndex
from scp_jax.concepts.matcher import Matcher
from scp_jax.config import Config, DataConfig, changed, flatten
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError, some_of
from scp_jax.storage import consistency, index_file, matcher_file, migrations
from scp_jax.storage.description import PARTS, ModelSpec, read_description, write_description
from scp_jax.storage.training_data import TrainingData
from scp_jax.text.common import near

FORMAT_VERSION = 3
HEADER, WEIGHTS, TRAINED_ON = "model.json", "weights.safetensors", "trained_on.json"
_OPTIONAL = index_file.FILE, matcher_file.FILE
FILES = (HEADER, WEIGHTS, TRAINED_ON, *_OPTIONAL, *(f"{name}.json" for name in PARTS))
# Users may edit these keys of config.json. The first is the header's own.
_UNSEALED = "checksums.", "decode.", "precision", "extractor.weights", "extractor.batch_size"
_RESTORE = "Copy, download or export the model again."


@dataclasses.dataclass(frozen=True)
class Contents:
    spec: ModelSpec
    params: Any
    index: CaptionIndex | None
    matcher: Matcher | None
    trained_on: frozenset[str]


class ExportedModel:
    """Opening one checks that its files are whole, and are of one model."""

    def __init__(self, path: Path) -> None:
        self.path = path
        header = files.read_versioned_json(path / HEADER, FORMAT_VERSION, _RESTORE)
        self.stage, self._version = str(header.get("stage")), header["format_version"]
        if "checksums" in header or self._version >= 3:
            _verify(path, header)
        self.spec = read_description(path, header, _RESTORE)
        if self._version < 3:
            if fault := consistency.words_fault(self.spec.language):
                raise UserError(
                    f"vocabulary.json and concepts.json in {path} do not match: {fault}. {_RESTORE}"
                )
            index = index_file.read_index(path, self.spec)
            if index and (
                fault := consistency.index_fault(
                    index, self.spec.language, self.spec.config.model.indexed_captions
                )
            ):
                raise UserError(
                    f"{path / index_file.FILE} is damaged or another model's: {fault}. {_RESTORE}"
                )

    def training_data(self) -> TrainingData:
        if self._version < 3:
            return migrations.exported_data(self._hashes, self._version)
        language, hashes = self.spec.language, self._hashes()
        phrases = (concept for concept in language.concepts if " " in concept)
        common = frozenset([*phrases, *(near(*pair[:2]) for pair in language.lexicon)])
        return TrainingData(trained_on=hashes, exportable=hashes, common=common)

    def _hashes(self) -> frozenset[str]:
        hashes = files.read_json(self.path / TRAINED_ON, _RESTORE)
        if not (isinstance(hashes, list) and all(isinstance(own, str) for own in hashes)):
            raise UserError(f"{self.path / TRAINED_ON} is damaged. {_RESTORE}")
        return frozenset(hashes)

    def params(self, like: Any) -> dict[str, Any]:
        file, wanted = self.path / WEIGHTS, flatten_dict(like, sep="/")
        try:
            stored = safetensors.numpy.load(file.read_bytes())
        except (FileNotFoundError, SafetensorError) as error:
            raise UserError(f"{file} is missing or damaged ({error}). {_RESTORE}") from None
        shapes, needed = ({(k, x.shape) for k, x in own.items()} for own in (stored, wanted))
        if odd := sorted({name for name, _ in shapes ^ needed}):
            raise UserError(
                f"{file} does not match the model's JSON files: {some_of(odd)}. {_RESTORE}"
            )
        if (
            self._version < 3
            and not self.spec.extensions
            and (fault := consistency.weights_fault(stored))
        ):
            raise UserError(f"{file} is damaged: {fault}. {_RESTORE}")
        return dict(unflatten_dict({k: x.astype(np.float32) for k, x in stored.items()}, sep="/"))


def check_target(target: Path) -> None:
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise UserError(f"{target} is already there. Give a new folder, or delete that first.")


def write_exported(
    target: Path,
    contents: Contents,
    notes: Mapping[str, Any],
    card: str,
    half: bool,
) -> None:
    """Writes an exported model. `target` appears whole, or not at all."""
    target = Path(os.path.abspath(target))
    target.parent.mkdir(parents=True, exist_ok=True)
    leaves = flatten_dict(contents.params, sep="/").items()
    weights = {name: np.array(x, "f2" if half else "f4", order="C") for name, x in leaves}
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
        draft = Path(scratch) / target.name
        with files.atomic_writer(draft / WEIGHTS) as file:
            file.write(safetensors.numpy.save(weights))
        if contents.index:
            index_file.write_index(draft, contents.index, compressed=half)
        if contents.matcher:
            matcher_file.write_matcher(draft, contents.matcher, notes["stage"])
        files.write_text(draft / "README.md", card)
        files.write_json(draft / TRAINED_ON, sorted(contents.trained_on), indent=None)
        portable = dataclasses.replace(contents.spec, config=_without_paths(contents.spec.config))
        write_description(draft / HEADER, {"format_version": FORMAT_VERSION, **notes}, portable)
        seal(draft)
        draft.replace(target)


def seal(folder: Path) -> None:
    """Adds the files' checksums to the header."""
    header = files.read_json(folder / HEADER, _RESTORE)
    sums = {name: _checksum(folder / name) for name in FILES if (folder / name).exists()}
    files.write_text(folder / HEADER, json.dumps(header | {"checksums": sums}, ensure_ascii=False))


def _verify(folder: Path, header: Mapping[str, Any]) -> None:
    sums = header.get("checksums")
    if not (isinstance(sums, dict) and HEADER in sums):
        raise UserError(f"{folder / HEADER} is damaged: it has no checksums. {_RESTORE}")
    for name in FILES:
        exists = (folder / name).exists()
        if sums.get(name) != (_checksum(folder / name) if exists else None):
            fault = "is damaged, or belongs to another model" if exists else "is missing"
            raise UserError(f"{folder / name} {fault}. {_RESTORE}")


def _checksum(file: Path) -> str:
    """Of a JSON file, only the value counts, so that git may change its line ends."""
    if file.suffix != ".json":
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").hexdigest()
    value = files.read_json(file, _RESTORE)
    if isinstance(value, dict):
        value = {key: own for key, own in flatten(value).items() if not key.startswith(_UNSEALED)}
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _without_paths(config: Config) -> Config:
    weights = Path(config.extractor.weights)
    if weights.is_relative_to(Path.home()):  # The path is needed, but not the user's name in it.
        own = str("~" / weights.relative_to(Path.home()))
        config = changed(config, {"extractor.weights": own})
    return dataclasses.replace(
        config,
        data=DataConfig(min_detection_score=config.data.min_detection_score),
        model=dataclasses.replace(config.model, start_from=""),
        detector=dataclasses.replace(config.detector, copy_from=""),
    )
