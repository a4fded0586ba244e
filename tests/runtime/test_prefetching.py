import threading
from unittest import mock

from scp_jax.runtime.prefetching import chunks, prefetch


def test_items_are_prepared_side_by_side_and_come_in_order():
    second_is_done = threading.Event()

    def prepare(number):
        if number == 0:
            assert second_is_done.wait(60)
        second_is_done.set()
        return -number

    with mock.patch("scp_jax.runtime.prefetching.THREADS", 2):
        assert list(chunks(prefetch(prepare, range(7)), 3)) == [[0, -1, -2], [-3, -4, -5], [-6]]
