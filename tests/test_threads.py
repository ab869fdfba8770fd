import threading

import pytest

from uploader.threads import ahead


def test_ahead_gives_every_item_in_order():
    assert list(ahead(iter([3, 0, None, 1]), 2)) == [3, 0, None, 1]
    assert list(ahead(iter([]), 2)) == []


def test_ahead_produces_just_so_many_more_than_were_taken():
    produced, before = [], set(threading.enumerate())
    items = ahead((produced.append(n) for n in range(100)), 3)
    next(items)
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
    assert produced == [0, 1, 2, 3]


def test_ahead_raises_an_error_in_its_turn():
    items = ahead((1 // n for n in (1, 0, 1)), 5)
    assert next(items) == 1
    with pytest.raises(ZeroDivisionError):
        next(items)
