"""Keeps glibc's allocator from holding on to what is freed, in the processes that are uploader's own.

By default it learns to serve ever larger buffers from each thread's arena, where they stay. A large round
has many threads and large tables, and all that they have freed would add up.
"""

# Each as its variable in the environment, its number for `mallopt`, and its value.
MALLOC_SETTINGS = (
    ("MALLOC_MMAP_THRESHOLD_", -3, 4_000_000),
    # Were less kept, the buffer for each chunk of a file would be given back and taken again.
    ("MALLOC_TRIM_THRESHOLD_", -1, 16_000_000),
    ("MALLOC_ARENA_MAX", -8, 2),
)


def tune_this_process() -> None:
    """For the command line only: a program that imports uploader keeps its own settings."""
    try:
        from ctypes import CDLL

        mallopt = CDLL(None).mallopt
    except (ImportError, OSError, AttributeError):
        return  # It is not glibc, or Python cannot call it.
    for _, option, value in MALLOC_SETTINGS:
        mallopt(option, value)
