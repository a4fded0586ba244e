"""The editions of the shipped configs. A run keeps the one that it began with."""

from pathlib import Path
from typing import Any

from scp_jax.config import flatten
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError

_FIRST_RECIPE = {
    "model.nodes": "states",
    "model.neighbours": 0,
    "xe.weight_decay_epochs": 0.0,
    "decode.match_weight": 0.0,
}
_FIRST_CUSTOM = {
    "extractor.grid": 4,
    "model": {"dropout": 0.2, "region_dropout": 0.0, "tied_embeddings": False},
    "xe.learning_rate": 1e-3,
    "scst": {"candidates": "sample", "learning_rate": 5e-5, "warmup": 0.0},
    "decode": {"beam_size": 3, "length_penalty": 0.0, "samples": 0},
}
_FIRST_FLICKR8K_BEST = {  # It was not built on `custom`, so this undoes that too.
    "text": {"min_count": 5, "max_words": 20, "concepts": 906, "pmi_min_count": 5},
    "extractor": {"name": "siglip", "grid": 14},
    "model": {"name": "transformer", "feed_forward": 1024, "queries": 17, "tied_embeddings": True},
    "model.dropout": 0.1,
    "model.region_dropout": 0.75,
    "xe": {"batch_size": 32, "learning_rate": 2e-3, "buckets": 3, "weight_decay": 1.0},
    "scst": {"epochs": 1, "candidates": "beam", "learning_rate": 6e-5, "warmup": 0.02},
    "decode": {"beam_size": 5, "length_penalty": 0.7, "samples": 100},
}
_FIRST_COCO_BEST = {
    "extractor": {"name": "clip_resnet101", "image_size": 448, "pooled_vector": False},
    "xe.weight_decay": 0.1,
    "decode": {"beam_size": 5, "length_penalty": 0.7},
}
# For each edition that has been replaced, its settings where the next one has others.
EARLIER: dict[int, dict[str, dict[str, Any]]] = {
    1: {
        "custom": _FIRST_RECIPE | _FIRST_CUSTOM,
        "flickr8k_best": _FIRST_RECIPE | _FIRST_FLICKR8K_BEST,
        "coco_best": _FIRST_RECIPE | _FIRST_COCO_BEST,
        "fine_tune": {
            "xe.optimizer": "adam",
            "decode": {"beam_size": 5, "length_penalty": 0.7, "samples": 0, "match_weight": 0.0},
        },
    },
}
CURRENT = max(EARLIER) + 1
RESTORE_RUN = "Restore it from a copy, or train again in a new folder."


def edition_of(workdir: Path) -> int:
    """The edition of the run in `workdir`, or the current one if there is no run yet."""
    if not (header := workdir / "run.json").exists():
        return CURRENT
    stored = files.read_json(header, RESTORE_RUN)
    if not (isinstance(stored, dict) and isinstance(edition := stored.get("edition", 1), int)):
        raise UserError(f"{header} is damaged. {RESTORE_RUN}")
    return max(edition, 1)


def settings_of(name: str, edition: int) -> dict[str, Any]:
    """What turns today's shipped config `name` into that of `edition`."""
    settings: dict[str, Any] = {}
    for number in range(CURRENT - 1, edition - 1, -1):
        settings |= flatten(EARLIER[number].get(name, {}))
    return settings
