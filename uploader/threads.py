"""Work on daemon threads, so that a read which never returns cannot keep the process alive."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from itertools import islice
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


class Abandoned(Exception):
    """Ends a thread whose work nobody waits for any more."""


_is_over: ContextVar[threading.Event | None] = ContextVar("is_over", default=None)


@contextmanager
def until(is_over: threading.Event) -> Iterator[None]:
    """Threads that are spawned in the block, and theirs, end at a `stop_if_abandoned` once this is set."""
    token = _is_over.set(is_over)
    try:
        yield
    finally:
        _is_over.reset(token)


def stop_if_abandoned() -> None:
    is_over = _is_over.get()
    if is_over and is_over.is_set():
        raise Abandoned


def spawn(work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Future[R]:
    """Start `work` on a thread of its own."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work(*args, **kwargs))
        except BaseException as error:  # noqa: BLE001 - raised again by future.result()
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
    return future


def in_parallel(work: Callable[[T], R], items: Sequence[T], threads: int = 8) -> list[R]:
    """Do `work` on each item, and give the results in order. After an error, no further item is started."""
    if len(items) <= 1:
        return [work(item) for item in items]
    results: dict[int, R] = {}
    waiting = iter(range(len(items)))
    abandoned = threading.Event()

    def drain() -> None:
        for index in waiting:
            if abandoned.is_set():
                return
            results[index] = work(items[index])

    try:
        for finished in as_completed([spawn(drain) for _ in range(min(threads, len(items)))]):
            finished.result()
    finally:
        abandoned.set()
    return [results[index] for index in range(len(items))]


def ahead(items: Iterator[T], count: int) -> Iterator[T]:
    """The same items, of which the next `count` are produced in the background. No thread waits for room."""

    def after(earlier: Future[list[T]] | None) -> list[T]:
        return list(islice(items, 1)) if earlier is None or earlier.result() else []

    coming = deque([spawn(after, None)])
    while True:
        while len(coming) <= count:
            coming.append(spawn(after, coming[-1]))
        if not (item := coming.popleft().result()):
            return
        yield from item
