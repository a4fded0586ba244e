"""Markdown in which users' text stays text."""

import re
from collections.abc import Sequence


def escaped(text: str) -> str:
    return re.sub(r"[|<\[`\\&]|\*(?!$)", r"\\\g<0>", " ".join(text.split()))


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns a Markdown table whose columns line up, so that it reads well in a terminal too."""
    cells = [list(map(escaped, row)) for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells)
