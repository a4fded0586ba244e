"""Finds the model that a user names: a run folder, an exported one, ours, or one on the Hub."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from scp_jax.config import BUNDLED, CAPTION_STAGES
from scp_jax.models.build import Params
from scp_jax.runtime import hub
from scp_jax.runtime.errors import UserError, first_line
from scp_jax.runtime.gcs import location
from scp_jax.storage import exported
from scp_jax.storage.description import Run
from scp_jax.storage.run_folder import RunFolder

_BUNDLED_FOLDER = Path(__file__).parents[1] / "bundled"
_CHOICES = f"Give a run folder, an exported model's folder or Hub name, or {BUNDLED!r}."


@dataclasses.dataclass(frozen=True)
class SavedModel:
    run_folder: Path | None  # None for an exported model, which has no data of its own.
    stage: str
    run: Run
    _read: Callable[[Params], Params]  # The weights, from their shapes.

    def params(self) -> Params:
        return self._read(self.run.shapes)


def open_model(name: str, stage: str | None = None) -> SavedModel:
    """Of a run folder, the best checkpoint of `stage`, or of its last stage."""
    if stage not in (None, *CAPTION_STAGES):
        raise UserError(f"There is no stage {stage!r}. Give {' or '.join(CAPTION_STAGES)}.")
    saved = _open(name, _find(name), stage)
    saved.run.check_installed(name)
    return saved


def _open(name: str, folder: Path, stage: str | None) -> SavedModel:
    if (folder / "run.json").exists():
        run_folder = RunFolder(folder)
        run, stage = run_folder.read(), stage or run_folder.last_stage()
        return SavedModel(folder, stage, run, run_folder.checkpoints(stage).best_params)
    if not (folder / exported.HEADER).exists():
        raise UserError(f"{name} is no model: its run.json is missing. {_CHOICES}")
    model = exported.ExportedModel(folder)
    if stage not in (None, model.stage):
        raise UserError(f"{name} holds only the weights after {model.stage}. Leave the stage out.")
    return SavedModel(None, model.stage, model.read(), model.params)


def _find(name: str) -> Path:
    if name == BUNDLED:
        return _BUNDLED_FOLDER
    if not hub.is_name(name):
        return location(name)
    try:
        return hub.download_files(name, exported.FILES)
    except Exception as error:  # The Hub client passes on whatever its HTTP library raises.
        raise UserError(
            f"{name} is not a folder here, and could not be downloaded from the Hugging Face Hub "
            f"({first_line(error)}). {_CHOICES}"
        ) from None
