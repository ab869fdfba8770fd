"""Tells glibc's allocator what to keep of freed memory, in the processes that are uploader's own.

By default it learns to serve ever larger buffers from each thread's arena, where they stay. A large round
has many threads and large tables, and all that they have freed would add up.
"""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

# The numbers of `mallopt`.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -3, -4, -8
# Were less kept, the buffer for each chunk of a file would be given back and taken again.
_GIVING_BACK = {_MMAP_THRESHOLD: 4_000_000, _MMAP_MAX: 65_536, _TRIM_THRESHOLD: 16_000_000}
_KEEPING = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 1_000_000_000}

_lock = threading.Lock()
_keepers = 0


def tune_this_process(*, arenas: int = 2) -> None:
    """Not for a program that imports uploader, which keeps its own settings."""
    _set(_GIVING_BACK | {_ARENA_MAX: arenas})


@contextmanager
def reusing_large_buffers() -> Iterator[None]:
    """Keeps them until the block ends. It takes a single arena, since the others hold no 64 MB buffer.

    Xet frees one for each 64 MB that it sends, and fresh pages for the next would take a quarter of its time.
    """
    global _keepers
    with _lock:
        _keepers += 1
        _set(_KEEPING)
    try:
        yield
    finally:
        with _lock:
            _keepers -= 1
            if not _keepers and (glibc := _glibc()):
                _set(_GIVING_BACK)
                glibc.malloc_trim(0)


def _set(settings: Mapping[int, int]) -> None:
    if glibc := _glibc():
        for option, value in settings.items():
            glibc.mallopt(option, value)


def _glibc() -> Any:
    """None where the C library is another one, or Python cannot call it."""
    try:
        from ctypes import CDLL

        library = CDLL(None)
    except (ImportError, OSError):
        return None
    return library if hasattr(library, "mallopt") and hasattr(library, "malloc_trim") else None
