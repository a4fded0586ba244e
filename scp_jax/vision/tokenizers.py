"""Loads the tokenizer of a text tower."""

from pathlib import Path
from typing import Any

from scp_jax.runtime import hub
from scp_jax.runtime.errors import UserError, first_line


def load_tokenizer(
    kind: str, file: str, repository: str, revision: str | None, beside: Path
) -> Any:
    """Takes the files that lie `beside` the weights, and else downloads them.

    `kind` is a class of transformers. Its AutoTokenizer warns of ids that are never used.
    """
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
