import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


class Shell:
    """Runs the launch scripts, with stand-ins ahead of any real gcloud or sbatch on the PATH."""

    awkward = ("--config.data.images=my 'best' \"photos\"", "$(touch x); `y` \\ * é", "", "a\nb")

    def __init__(self, folder):
        self.folder, self.prefix = folder, ()
        (folder / "bin").mkdir()
        self.environment = os.environ | {
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
            "CLOUD": str(folder),
            "SSH_AUTH_SOCK": "",
            "SCP_JAX_WATCH_SECONDS": "0.05",
        }
        self.stand_in(
            "gcloud", f'exec "{sys.executable}" -S "{ROOT}/tests/support/fake_gcloud.py" "$@"'
        )
        self.stand_in("sbatch", "exit 99")

    def stand_in(self, name, script):
        (self.folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def start(self, script, *arguments):
        command = [*self.prefix, ROOT / "launch" / script, *arguments]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(command, env=self.environment, cwd=self.folder, **pipes)

    def __call__(self, *command, status=0):
        return self.finish(self.start(*command), status)

    def finish(self, process, status=0):
        try:
            output = process.communicate(timeout=120)[0]
        finally:
            process.kill()
        assert process.returncode == status, output
        return output

    def wait_until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def recorded(self, file):
        """The arguments that a stand-in wrote with printf '%s\\0'."""
        return file.read_text(encoding="utf-8").split("\0")[:-1]


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "a folder").mkdir()
    return Shell(tmp_path / "a folder")
