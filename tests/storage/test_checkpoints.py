import subprocess
import sys

import numpy as np
import pytest

from scp_jax.runtime.errors import UserError
from scp_jax.storage.checkpoints import Checkpoints, Progress


def weights(value):
    return {"w": np.full(300, value, np.float32)}


@pytest.fixture
def checkpoints(tmp_path):
    saved = Checkpoints(tmp_path)
    for epoch, cider in enumerate([10.0, 30.0, 20.0, 25.0], start=1):
        saved.save(Progress(epoch, 10 * epoch, cider), weights(epoch), weights(-epoch))
    return saved


def test_only_the_newest_two_and_the_best_are_kept(checkpoints):
    assert sorted(path.name for path in checkpoints.folder.iterdir()) == ["20", "30", "40"]
    assert checkpoints.best_params(weights(0))["w"][0] == 2
    params, moments = checkpoints.restore(checkpoints.latest(), weights(0), weights(0))
    assert (params["w"][0], moments["w"][0]) == (4, -4)


def test_a_damaged_checkpoint_is_named(checkpoints):
    for file in (checkpoints.folder / "20/params").rglob("d/*"):
        file.write_bytes(file.read_bytes()[:10])
    with pytest.raises(UserError, match="20 is damaged"):
        checkpoints.best_params(weights(0))


def test_a_flipped_bit_in_any_file_of_the_newest_leaves_the_one_before(checkpoints):
    newest = checkpoints.folder / "40"
    for file in [path for path in newest.rglob("*") if path.is_file() and path.stat().st_size]:
        whole = file.read_bytes()
        file.write_bytes(whole[:-3] + bytes([whole[-3] ^ 1]) + whole[-2:])
        checkpoints.set_aside_damaged()
        assert checkpoints.latest().step == 30, file
        newest.with_name("40.damaged").rename(newest)
        file.write_bytes(whole)
    checkpoints.set_aside_damaged()
    assert checkpoints.latest().step == 40


def test_a_checkpoint_in_the_middle_of_an_epoch_is_never_the_best(checkpoints):
    for step in (41, 42, 43):
        checkpoints.save(Progress(4, step, None, share=0.5), weights(0), weights(0))
    assert [saved.name for saved in checkpoints.saved()] == ["20", "42-midway", "43-midway"]
    assert checkpoints.best().step == 20


LATE_WRITE = """
import asyncio, sys, tensorstore
from pathlib import Path
from scp_jax.storage.checkpoints import Checkpoints, Progress

Checkpoints(Path(sys.argv[1])).save(Progress(), {"w": 1}, {"w": 1})
(promise, future), loop = tensorstore.Promise.new(), asyncio.new_event_loop()
waiting = asyncio.ensure_future(future, loop=loop)
loop.run_until_complete(asyncio.sleep(0))
loop.close()
promise.set_result(None)
"""


def test_a_write_that_ends_after_its_save_has_failed_prints_no_traceback(tmp_path):
    done = subprocess.run([sys.executable, "-c", LATE_WRITE, tmp_path], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")
