"""Reads the captions that a system made, and pairs them with their references."""

import logging
from collections import defaultdict
from pathlib import Path, PurePosixPath

from scp_jax.data.annotations.collect import caption_problem, clean
from scp_jax.data.annotations.columns import Columns
from scp_jax.data.annotations.read import read_file
from scp_jax.data.annotations.rows import Row
from scp_jax.data.dataset import Dataset, Example, Problem
from scp_jax.runtime.errors import UserError

log = logging.getLogger(__name__)


def read_candidates(path: Path, references: Dataset) -> list[tuple[Example, str]]:
    """In the references' order. An empty caption stays: leaving it out would raise the score."""
    if not path.is_file():
        raise UserError(f"{path} is not a file. Give the captions to score, such as COCO results.")
    lookup = _Lookup(references)
    captions: dict[str, tuple[str, str]] = {}
    for row in read_file(path, Columns()):
        if isinstance(row, Problem):
            if row.fatal:
                raise UserError(row.text)
            log.warning("%s", row.text)
            continue
        for caption in row.captions:
            if problem := caption_problem(caption, row.place):
                raise UserError(problem.text)
            name = lookup.find(row).name
            if name in captions:
                raise UserError(
                    f"{row.place}: {row.name} already has a caption ({captions[name][1]}). "
                    "Give one candidate for each picture."
                )
            captions[name] = clean(caption), row.place

    pairs = [(e, captions[e.name][0]) for e in references.examples if e.name in captions]
    if not pairs:
        raise UserError(f"{path} holds no caption of a picture with references. Check both files.")
    if len(pairs) < len(captions):
        log.warning("Left out %d candidate(s) without a reference.", len(captions) - len(pairs))
    if len(pairs) < len(references.examples):
        log.warning(
            "Scoring the %d pictures that have a candidate, of %d with references.",
            len(pairs),
            len(references.examples),
        )
    return pairs


class _Lookup:
    """Finds a picture by its id, its name, the end of a path to it, or its name's stem."""

    def __init__(self, references: Dataset) -> None:
        self._examples = examples = references.examples + references.uncaptioned
        self._exact = {e.name: e for e in examples} | {str(e.image_id): e for e in examples}
        self._loose: dict[str, list[Example]] = defaultdict(list)
        for example in examples:
            path = PurePosixPath(example.name.casefold())
            for key in {path.name, path.stem}:
                self._loose[key].append(example)

    def find(self, row: Row) -> Example:
        parts = PurePosixPath(clean(row.name).replace("\\", "/")).parts or ("",)
        ids = [] if row.image_id is None else [str(row.image_id)]
        for key in (*ids, clean(row.name), *("/".join(parts[i:]) for i in range(len(parts)))):
            if key in self._exact:
                return self._exact[key]
        if len(found := self._loose.get(parts[-1].casefold(), [])) == 1:
            return found[0]
        raise UserError(
            f"{row.place}: the references have {'several pictures' if found else 'no picture'} "
            f"{row.name!r}. Use their ids, such as {self._examples[0].image_id!r}, or remove this."
        )
