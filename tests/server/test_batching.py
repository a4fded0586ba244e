import threading

import pytest

from scp_jax.server.batching import Batcher


def test_items_that_wait_share_a_batch_with_those_of_the_same_options():
    begun, may_end, batches = threading.Event(), threading.Event(), []

    def run(items, options):
        begun.set()
        may_end.wait()
        batches.append(items)
        return [item // options for item in items]

    batcher = Batcher(run, size=3)
    first = batcher.submit(0, 1)
    begun.wait()
    options = {10: 1, 20: 2, 30: 1, 40: 0, 50: 1, 60: 1, 70: 2, 80: 2}
    futures = {item: batcher.submit(item, own) for item, own in options.items()}
    futures.pop(70).cancel()
    may_end.set()
    with pytest.raises(ZeroDivisionError):
        futures.pop(40).result()
    assert [own.result() for own in (first, *futures.values())] == [0, 10, 10, 30, 50, 60, 40]
    assert batches == [[0], [10, 30, 50], [20, 80], [40], [60]]
