"""Loads the tokenizer of a text tower, and fits texts of any length to the tower."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from scp_jax.runtime import hub
from scp_jax.runtime.errors import UserError, first_line
from scp_jax.runtime.prefetching import chunks

Windows = Int[np.ndarray, "windows length"]


def load_tokenizer(
    kind: str, file: str, repository: str, revision: str | None, beside: Path
) -> Any:
    """Takes the files that lie `beside` the weights, and else downloads them.

    `kind` is a class of transformers. Its AutoTokenizer warns of ids that are never used.
    """
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would ask for PyTorch.
    import transformers  # It is slow to import, and captioning needs none.

    names, folder = ("tokenizer_config.json", file), beside.parent
    if not all((folder / name).is_file() for name in names):
        try:
            for name in names:
                folder = hub.download_file(repository, name, revision).parent
        except Exception as error:  # The Hub client passes on whatever its HTTP library raises.
            raise UserError(
                f"Could not download the tokenizer of {repository} ({first_line(error)}). "
                f"Connect to the network, or put its {' and '.join(names)} beside {beside}."
            ) from None
    return getattr(transformers, kind).from_pretrained(folder)


def token_windows(tokenizer: Any, texts: Sequence[str], length: int) -> list[Windows]:
    """Divides each text evenly among as few padded rows of `length` tokens as hold it."""
    *start, end = tokenizer("")["input_ids"]

    def windows(ids: list[int]) -> Windows:
        body = np.array(ids[len(start) : -1], int)
        count = max(-(-len(body) // (length - len(start) - 1)), 1)
        rows = [[*start, *part.tolist(), end] for part in np.array_split(body, count)]
        padded = tokenizer.pad({"input_ids": rows}, padding="max_length", max_length=length)
        return np.array(padded["input_ids"], np.int32)

    return [*map(windows, tokenizer(list(texts), verbose=False)["input_ids"])]


def mean_over_windows(
    embed: Callable[[Windows], Any], texts: Sequence[Windows], batch_size: int
) -> Float[np.ndarray, "texts width"]:
    """Embeds all windows in batches of one size, which share one compilation."""
    rows = np.vstack(texts)
    padded = np.pad(rows, [(0, -len(rows) % batch_size), (0, 0)])
    vectors = np.vstack([embed(np.array(batch)) for batch in chunks(padded, batch_size)])
    each = np.split(vectors, np.cumsum([*map(len, texts)]))[:-1]
    return np.array([own.mean(axis=0) for own in each])
