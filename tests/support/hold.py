"""For --import. In a Slurm job's first two lives, training waits at some step until it is stopped.

So a signal lands in the middle of a stage, however fast or slow the machine is.
"""

import itertools
import os
import time
from pathlib import Path

from scp_jax.runtime import stopping
from scp_jax.training.recorder import Recorder

_LIFE = int(os.environ.get("SLURM_RESTART_COUNT", 0))
_sync, _calls = Recorder.sync, itertools.count(1)


def _wait_and_sync(self):
    if _LIFE < 2 and next(_calls) == 1 + _LIFE:
        Path(f"started-{_LIFE}-{os.environ['SLURM_PROCID']}").touch()
        while not stopping._requests:
            time.sleep(0.05)
    return _sync(self)


Recorder.sync = _wait_and_sync
