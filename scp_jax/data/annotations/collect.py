"""Gathers a reader's rows into a data set, and checks them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from scp_jax.data.annotations.rows import Row, Rows, as_text, split_named
from scp_jax.data.dataset import Dataset, Example, Problem, split_by_name
from scp_jax.data.pictures import PictureSource
from scp_jax.runtime.errors import some_of

MAX_CAPTION_CHARACTERS = 20_000
MAX_PICTURE_CAPTIONS = 500
MAX_PICTURE_CHARACTERS = 100_000

_WORD = re.compile(r"[^\W_]")
# A terminal's colour codes, padding, and halves of characters, which UTF-8 cannot hold.
_INVISIBLE = re.compile("\x1b\\[[0-9;]*m|[\x00\ufeff\ud800-\udfff]")


@dataclass(slots=True)
class _Picture:
    first: Row
    split: str = ""
    captions: list[str] = field(default_factory=list)


def collect(rows: Rows, source: PictureSource) -> Dataset:
    pictures: dict[str, _Picture] = {}
    problems: list[Problem] = []
    for row in rows:
        problems += [row] if isinstance(row, Problem) else _add(row, pictures)

    examples: list[Example] = []
    uncaptioned: list[Example] = []
    for name, picture in pictures.items():
        first, split = picture.first, picture.split or split_by_name(name)
        image_id = name if first.image_id is None else first.image_id
        example = Example(
            name, image_id, split, tuple(picture.captions), first.folder, not picture.split
        )
        (examples if picture.captions else uncaptioned).append(example)
    problems += _problems_across(pictures, examples, uncaptioned)
    has_splits = any(picture.split for picture in pictures.values())
    return Dataset(tuple(examples), source, has_splits, tuple(uncaptioned), tuple(problems))


def clean(value: Any) -> str:
    """Strips outer spaces and invisible characters, and composes accents."""
    text = as_text(value)
    if text.isascii() and text.isprintable():
        return text
    return unicodedata.normalize("NFC", _INVISIBLE.sub("", text).replace("\xa0", " ")).strip()


def caption_problem(caption: Any, place: str) -> Problem | None:
    if isinstance(caption, dict | list):
        return Problem(f"{place}: a caption must be text, not {str(caption)[:60]}.", fatal=True)
    if isinstance(caption, str) and len(caption) > MAX_CAPTION_CHARACTERS:
        return Problem(
            f"{place}: a caption has {len(caption):,} characters, and the limit is "
            f"{MAX_CAPTION_CHARACTERS:,}. Shorten it.",
            fatal=True,
        )
    return None


def _add(row: Row, pictures: dict[str, _Picture]) -> Iterator[Problem]:
    name = clean(row.name)
    if not name:
        yield Problem(f"{row.place}: no image is named. Fill it in, or remove this.", fatal=True)
        return
    picture = pictures.get(name) or pictures.setdefault(name, _Picture(row))
    split = split_named(row.split) if row.split else ""
    if row.split and not split:
        yield Problem(
            f"{row.place}: {row.split[:40]!r} is not a split. Write train, val or test.", fatal=True
        )
    elif split and picture.split not in ("", split):
        yield Problem(
            f"{row.place}: {name} is in {split}, but also in {picture.split} "
            f"({picture.first.place}). Keep each image in one split.",
            fatal=True,
        )
    picture.split = picture.split or split
    for caption in row.captions:
        if problem := caption_problem(caption, row.place):
            yield problem
        elif _WORD.search(text := clean(caption)):
            picture.captions.append(text)
        else:
            yield Problem(f"{row.place}: skipped a caption of {name} that has no words.")


def _problems_across(
    pictures: dict[str, _Picture], examples: list[Example], uncaptioned: list[Example]
) -> Iterator[Problem]:
    if uncaptioned:
        names = some_of(example.name for example in uncaptioned)
        yield Problem(f"{len(uncaptioned):,} image(s) have no caption: {names}.")
    unsplit = [e.name for e in examples if not pictures[e.name].split]
    if 0 < len(unsplit) < len(examples):
        yield Problem(
            f"{len(unsplit):,} image(s) have no split, and were given one by their names: "
            f"{some_of(unsplit)}."
        )
    spellings = Counter(name.casefold() for name in pictures)
    if twins := [name for name in pictures if spellings[name.casefold()] > 1]:
        yield Problem(
            f"Names that differ only in letter case count as different images: {some_of(twins)}."
        )
    if repeats := [e.name for e in examples if len(set(e.captions)) < len(e.captions)]:
        yield Problem(f"{len(repeats):,} image(s) have a caption twice: {some_of(repeats)}.")

    owners: dict[int | str, str] = {}
    for example in examples:
        name, captions, place = example.name, example.captions, pictures[example.name].first.place
        if (owner := owners.setdefault(example.image_id, name)) != name:
            yield Problem(
                f"{place}: {name} has the id {example.image_id}, and so has {owner}. "
                "Give each image an id of its own.",
                fatal=True,
            )
        characters = sum(map(len, captions))
        if len(captions) > MAX_PICTURE_CAPTIONS or characters > MAX_PICTURE_CHARACTERS:
            yield Problem(
                f"{place}: {name} has {len(captions):,} captions of {characters:,} characters in "
                f"all. The limits are {MAX_PICTURE_CAPTIONS} and {MAX_PICTURE_CHARACTERS:,}. "
                "Remove some.",
                fatal=True,
            )
