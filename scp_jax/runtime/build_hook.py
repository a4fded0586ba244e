"""Stamps a wheel or a source archive with its commit. Only hatchling runs this."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StampCommit(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # Importing the package would need its dependencies.
        ours = runpy.run_path(str(Path(self.root, "scp_jax/runtime/commit.py")))
        is_stamped = (ours["PACKAGE"] / ours["STAMP"]).exists()
        if version != "editable" and not is_stamped and (commit := ours["commit"]()):
            self._scratch = tempfile.TemporaryDirectory()
            (stamp := Path(self._scratch.name, ours["STAMP"])).write_text(f"{commit}\n")
            build_data["force_include"][str(stamp)] = f"scp_jax/{stamp.name}"
