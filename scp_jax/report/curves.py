"""Training curves, as coordinates for SVG."""

import json
import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

WIDTH, HEIGHT = 240, 110
_MOST_POINTS = 240
_TITLES = {
    "loss": "Loss",
    "reward": "Reward",
    "val/CIDEr": "Validation CIDEr",
    "val/concept_recall": "Validation concept recall",
}


class Curve(NamedTuple):
    title: str
    points: list[tuple[float, float]]
    steps: tuple[int, int]  # The first and the last.
    low: float
    high: float
    last: float


def read_curves(log: Path) -> list[Curve]:
    series: dict[tuple[str, str], list[tuple[int, float]]] = defaultdict(list)
    for line in log.read_bytes().splitlines() if log.exists() else ():
        try:
            entry = json.loads(line)
            for key in _TITLES:
                if key in entry and math.isfinite(entry[key]):
                    series[entry["stage"], key].append((entry["step"], entry[key]))
        except (ValueError, KeyError, TypeError):
            continue  # A job may be in the middle of this line, or was killed there.
    return [
        _curve(f"{'Detector' if stage == 'detector' else stage.upper()}: {_TITLES[key]}", points)
        for (stage, key), points in series.items()
    ]


def _curve(title: str, logged: list[tuple[int, float]]) -> Curve:
    parts = np.array_split(np.array(logged), min(len(logged), _MOST_POINTS))
    points = np.array([part.mean(axis=0) for part in parts])
    low, span = points.min(axis=0), np.ptp(points, axis=0)
    x, y = np.divide(points - low, span, out=np.full_like(points, 0.5), where=span > 0).T
    placed = zip((x * WIDTH).round(1).tolist(), ((1 - y) * HEIGHT).round(1).tolist(), strict=True)
    steps = logged[0][0], logged[-1][0]
    return Curve(title, list(placed), steps, low[1], low[1] + span[1], logged[-1][1])
