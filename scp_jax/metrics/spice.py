"""SPICE and its categories."""

import json
import logging
import os
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from scp_jax.metrics.java import ScorerError, java, one_line, shipped
from scp_jax.metrics.score import Score
from scp_jax.metrics.spice_jars import spice_jars

log = logging.getLogger(__name__)

_CATEGORIES = ("Object", "Attribute", "Relation", "Color", "Cardinality", "Size")
_HEAP_GB = 5
# Each processor parses with a chart of its own, so their number bounds the memory too.
_MAX_PROCESSORS = 8
# With ExitOnOutOfMemoryError. Without it, the parser would pass over the caption.
_OUT_OF_MEMORY = 3


def spice(
    candidates: Sequence[str],
    references: Sequence[Sequence[str]],
    seconds: float,
    may_download: bool = False,
) -> dict[str, Score]:
    """Returns SPICE, overall and by category.

    A category's score is the mean over the images whose references have that category.
    """
    # The first jar's manifest finds the libraries that come with it.
    jars = [shipped("spice/spice-1.0.jar"), *spice_jars(may_download, seconds)]
    machine = (
        f"-Xmx{_HEAP_GB}G",
        "-XX:+UseParallelGC",
        "-XX:+ExitOnOutOfMemoryError",
        f"-XX:ActiveProcessorCount={min(os.cpu_count() or 1, _MAX_PROCESSORS)}",
        *("-cp", os.pathsep.join(map(str, jars))),
    )
    items = [
        {"image_id": index, "test": one_line(candidate), "refs": list(map(one_line, truth))}
        for index, (candidate, truth) in enumerate(zip(candidates, references, strict=True))
    ]
    log.info("SPICE parses every caption, which takes minutes for thousands of images.")
    with tempfile.TemporaryDirectory(prefix="scp-jax-") as scratch:
        given, scored = Path(scratch) / "captions.json", Path(scratch) / "scores.json"
        given.write_text(json.dumps(items), encoding="ascii")
        # No -cache: its database breaks on Java 16 and later, and on Arm.
        program = ("edu.anu.spice.SpiceScorer", given, "-out", scored, "-subset", "-silent")
        with java((*machine, *program), seconds) as process:
            process.communicate()
            if process.returncode == _OUT_OF_MEMORY:
                longest = max(len(t.split()) for own in (candidates, *references) for t in own)
                raise ScorerError(
                    f"it needs more than {_HEAP_GB} GB. The longest caption has {longest:,} words. "
                    "Score fewer images at a time, or shorter captions."
                )
            rows = {row["image_id"]: row["scores"] for row in json.loads(scored.read_bytes())}
            each = {
                category: [rows[index][category]["f"] for index in range(len(items))]
                for category in ("All", *_CATEGORIES)
            }
    return {
        f"SPICE-{category}".removesuffix("-All"): Score(statistics.fmean(known), own)
        for category, own in each.items()
        if (known := [score for score in own if score is not None])
    }
