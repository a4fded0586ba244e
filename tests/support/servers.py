"""Runs the servers that `make test-cluster` installs, and only where there is no network."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

import pytest

# No test measures time. This only ends one that would hang.
PATIENCE = 600


def installed(name):
    path = Path(__file__).parents[2] / ".venv" / name
    if "SCP_JAX_TEST_OFFLINE" not in os.environ:
        pytest.skip("needs a network namespace, which tests/offline.sh makes where Linux allows")
    if not path.exists():
        pytest.skip(f"needs what `make .venv/{name}` installs")
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def listens(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, pause=0.02):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(pause)


@contextlib.contextmanager
def serving(command, log, is_ready, **options):
    with (
        log.open("w") as output,
        subprocess.Popen(command, stdout=output, stderr=output, **options) as server,
    ):
        try:
            wait_until(lambda: server.poll() is not None or is_ready())
            assert server.poll() is None, log.read_text()
            yield
        finally:
            server.kill()
