"""Finds where a table starts: below its title, at its header or its first picture."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from scp_jax.data.annotations.columns import (
    HOW_TO_NAME,
    PICTURE_NAME,
    Columns,
    Layout,
    layout_from_names,
    layout_from_values,
)
from scp_jax.data.annotations.rows import as_text
from scp_jax.runtime.errors import UserError

HEAD_ROWS = 100


class Line(NamedTuple):
    number: int
    cells: Sequence[Any]
    text: str = ""  # As it stands in a text file.


class Start(NamedTuple):
    layout: Layout
    first_line: int


def start_at_header(head: Sequence[Line], columns: Columns, place: str) -> Start | None:
    for line in head:
        if layout := layout_from_names(line.cells, columns, f"{place} {line.number}"):
            return Start(layout, line.number + 1)
    return None


def start_at_first_picture(head: Sequence[Line], columns: Columns) -> Start | None:
    data = [line for line in head if any(PICTURE_NAME.search(as_text(c)) for c in line.cells)]
    if not data or columns != Columns():
        return None
    layout = layout_from_values([line.cells for line in data])
    if layout is None:
        return None
    # A header in words that we do not know may hide a split column, or a second caption.
    above = [line for line in head if line.number < data[0].number]
    if above and sum(bool(as_text(cell)) for cell in above[-1].cells) > layout.width:
        return None
    return Start(layout, data[0].number)


def no_table(path: object, head: Sequence[Line]) -> UserError:
    if not head:
        return UserError(f"{path} is empty. Give a file with images' names and their captions.")
    shown = head[0].text or ", ".join(as_text(cell) for cell in head[0].cells)
    return UserError(
        f"{path}: found no image column with a caption column. The file starts with "
        f"{shown[:120]!r}. {HOW_TO_NAME}"
    )
