"""Small helpers for lists."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
K = TypeVar("K")


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    waiting = iter(items)
    while chunk := list(islice(waiting, size)):
        yield chunk


def range_starting_with(ordered: Sequence[str], start: str) -> range:
    """The positions of the sorted texts that have this start."""
    first = bisect_left(ordered, start)
    return range(first, bisect_right(ordered, start, lo=first, key=lambda text: text[: len(start)]))
