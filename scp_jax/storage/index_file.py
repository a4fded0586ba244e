"""The file that holds a model's caption index, in a run folder and in an exported one."""

from pathlib import Path

import safetensors.numpy
from safetensors import SafetensorError

from scp_jax.data.caption_index import CONCEPTS_PER_CAPTION, SKETCH, CaptionIndex, Indexed
from scp_jax.runtime import files
from scp_jax.runtime.errors import UserError
from scp_jax.storage.description import Run

FILE = "index.safetensors"


def write_index(folder: Path, captions: Indexed) -> None:
    with files.atomic_writer(folder / FILE) as file:
        file.write(safetensors.numpy.save(captions._asdict()))


def as_index(captions: Indexed, run: Run) -> CaptionIndex:
    return CaptionIndex(captions, len(run.language.concepts), run.config.model.neighbours)


def read_index(folder: Path, run: Run) -> CaptionIndex | None:
    """Returns None for a model that retrieves nothing."""
    if not run.config.model.neighbours:
        return None
    try:
        captions = Indexed(**safetensors.numpy.load((folder / FILE).read_bytes()))
        widths = (run.features.channels,), (CONCEPTS_PER_CAPTION,), (SKETCH,), ()
        fits = [x.shape for x in captions] == [(len(captions.marks), *own) for own in widths]
        if not fits or captions.concepts.max() >= len(run.language.concepts):
            raise ValueError("it does not match the model's JSON files")
    except (FileNotFoundError, SafetensorError, TypeError, ValueError) as error:
        raise UserError(
            f"{folder / FILE} is missing or damaged ({error}). Restore it from a copy, or export "
            "the model again."
        ) from None
    return as_index(captions, run)
