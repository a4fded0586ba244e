"""Tables, for people and for spreadsheets."""

import json
import re
from collections.abc import Mapping

from scp_jax.metrics.counts import cell


def score_table(rows: Mapping[str, Mapping[str, float]]) -> str:
    metrics = list(dict.fromkeys(metric for scores in rows.values() for metric in scores))
    margin = max(map(len, rows), default=0)
    lines = [" " * margin + "".join(f"  {metric:>7}" for metric in metrics)]
    for label, scores in rows.items():
        cells = (cell(metric, scores.get(metric)) for metric in metrics)
        padded = (c.rjust(max(len(m), 7) + 2) for c, m in zip(cells, metrics, strict=True))
        lines.append(label.ljust(margin) + "".join(padded))
    return "\n".join(lines)


def print_scores(scores: Mapping[str, float], pictures: int, as_json: bool) -> None:
    if as_json:
        print(json.dumps({**scores, "images": pictures}))
    else:
        print(score_table({f"{pictures:,} pictures": scores}))


def spreadsheet_text(text: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run, or turn into a number or a date."""
    risky = re.match(r"\s*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]|[\W\deE]+$", text)
    return f"'{text}" if risky else text
