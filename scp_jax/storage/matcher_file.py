"""The file that holds a model's matcher, in a run folder and in an exported one."""

from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from scp_jax.data.matcher import Matcher
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError
from scp_jax.storage.description import Run

FILE = "matcher.safetensors"


def write_matcher(folder: Path, matcher: Matcher) -> None:
    arrays = {name: np.array(x, order="C") for name, x in matcher._asdict().items()}
    with files.atomic_writer(folder / FILE) as file:
        file.write(safetensors.numpy.save(arrays))


def read_matcher(folder: Path, run: Run) -> Matcher | None:
    """Returns None if the run's settings do not ask for matching."""
    if not run.config.decode.match_weight:
        return None
    try:
        matcher = Matcher(**safetensors.numpy.load((folder / FILE).read_bytes()))
        count, width = matcher.words.size, run.features.channels
        shapes = [(count,), (count, width), (width,), (width,), (width, width), ()]
        known = (matcher.words < len(run.language.vocabulary)).all()
        if [x.shape for x in matcher] != shapes or not known:
            raise ValueError("it does not match the model's JSON files")
    except FileNotFoundError:
        raise UserError(
            f"{folder} has no {FILE}, which matching needs. Give --match-weight 0, or repeat the "
            "run's training command with --config.decode.match_weight=1. That makes the file, if "
            "the model has learned from SigLIP's pooled vectors of images."
        ) from None
    except (SafetensorError, TypeError, ValueError) as error:
        raise UserError(
            f"{folder / FILE} is damaged ({error}). Restore it from a copy, or export the model "
            "again. In a run folder, delete it and repeat the training command."
        ) from None
    return matcher
