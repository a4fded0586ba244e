"""Progress bars, on standard error. They are hidden where notices are."""

import logging
import sys

from tqdm import tqdm


def is_shown() -> bool:
    return logging.getLogger("scp_jax").isEnabledFor(logging.INFO)


def progress_bar(description: str, total: int, unit: str, done: int = 0, keep: bool = True) -> tqdm:
    # A log file keeps every redraw, so there the bar moves rarely.
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(
        desc=description,
        total=total,
        initial=done,
        unit=unit,
        leave=keep,
        disable=not is_shown(),
        mininterval=interval,
        maxinterval=max(interval, 10),
        dynamic_ncols=True,
    )
