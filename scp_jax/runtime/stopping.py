"""Turns SIGTERM and Ctrl-C into a request, which long work answers where nothing is lost."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator

_requests: list[int] = []


class Stopped(BaseException):
    """The work ended early because of a signal, and can be resumed."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


@contextlib.contextmanager
def on_request() -> Iterator[None]:
    """Within this, a signal takes effect at the next `check`. A second Ctrl-C does at once."""
    # Only the main thread may handle signals.
    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if on_main else ()
    before = {number: signal.signal(number, _note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        _requests.clear()


def check() -> None:
    if _requests:
        raise Stopped(_requests[0])


def _note(number: int, _: object) -> None:
    if number == signal.SIGINT and _requests:
        raise KeyboardInterrupt
    _requests.append(number)
    # The interrupted code may hold the locks of `print` and of logging.
    with contextlib.suppress(OSError):
        os.write(2, b"\nSaving the work so far, and then stopping. Ctrl-C stops at once.\n")
