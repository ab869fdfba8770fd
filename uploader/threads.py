"""Work on daemon threads, so that a read which never returns cannot keep the process alive."""

import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, as_completed
from contextlib import suppress
from itertools import islice
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
R = TypeVar("R")


class Running(Future[R]):
    """The outcome of the work of a `thread`."""

    thread: threading.Thread

    def interrupt(self, error: type[BaseException]) -> None:
        """Raise this wherever the work computes, as Ctrl-C does in the main thread. It ends no wait."""
        with suppress(ImportError, AttributeError):  # Then the work goes on to its next check.
            from ctypes import c_ulong, py_object, pythonapi

            if not self.done():
                pythonapi.PyThreadState_SetAsyncExc(c_ulong(self.thread.ident or 0), py_object(error))


def spawn(work: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> Running[R]:
    """Start `work` on a thread of its own."""
    future: Running[R] = Running()

    def run() -> None:
        try:
            future.set_result(work(*args, **kwargs))
        except BaseException as error:  # noqa: BLE001 - raised again by future.result()
            future.set_exception(error)

    future.thread = threading.Thread(target=run, daemon=True)
    future.thread.start()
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


def chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
