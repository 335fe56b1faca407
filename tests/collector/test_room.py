"""The budget of requests that a port has in hand."""

from contextlib import ExitStack

import pytest

from moescope_collector.receivers.encodings import MAX_REQUEST_BYTES, RefusedError
from moescope_collector.receivers.room import SEATS, Room


def test_one_that_leaves_lets_in_at_once_all_who_fit():
    room = Room()
    with ExitStack() as crowd:
        with room.seat(MAX_REQUEST_BYTES) as large:
            seats = [crowd.enter_context(room.seat(1)) for _ in range(SEATS + 2)]
            assert large.done()
            assert not any(seat.done() for seat in seats)
        assert [seat.done() for seat in seats] == [True] * SEATS + [False] * 2


def test_a_large_request_is_not_overtaken_until_it_gives_up():
    room = Room()
    with room.seat(1), ExitStack() as later:

        def wait_in_vain():
            with room.seat(MAX_REQUEST_BYTES) as large:
                small.append(later.enter_context(room.seat(1)))
                assert not small[0].done()
                large.result(0)

        small = []
        with pytest.raises(RefusedError, match="busy"):
            wait_in_vain()
        assert small[0].done()


def test_a_request_counts_for_its_real_size_once_that_is_known():
    room = Room()
    with room.seat(1) as first:
        room.resize(first, MAX_REQUEST_BYTES)
        with room.seat(1) as second:
            assert not second.done()
            room.resize(first, 1)
            assert second.done()
