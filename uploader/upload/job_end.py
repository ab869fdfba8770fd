"""Tells from how a job ended whether it was cut off in the middle of a save."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from uploader.disk.contents import Contents
from uploader.disk.open_files import OpenFiles
from uploader.disk.roots import Roots
from uploader.disk.stamps import changed_at_ns
from uploader.disk.trainer_names import is_text
from uploader.disk.walk import DiskFile
from uploader.round.checkpoints import without_numbers

# A writer that is killed has touched its file within this time.
_LAST_MOMENTS_NS = 10**9


class JobEnd(NamedTuple):
    """How a job ended that failed or was signalled.

    `open_files` are those of the moment of the signal. `is_clean` says that the job then exited with 0.
    """

    open_files: OpenFiles | None = None
    signalled_at_ns: int = 0
    killed_at_ns: int | None = None
    is_clean: bool = False


class LastSave:
    """`sizes` are those of the files on the disk and of those in the records, each with its path."""

    def __init__(
        self, end: JobEnd, roots: Roots, contents: Contents, sizes: Iterable[tuple[str, int]]
    ) -> None:
        self._end, self._roots, self._proven = end, roots, contents.proven
        self._alike: Counter[str] = Counter()
        self._largest: dict[str, int] = {}
        for path, size in sizes:
            shape = without_numbers(path)
            self._alike[shape] += 1
            self._largest[shape] = max(size, self._largest.get(shape, 0))

    def was_left_open(self, files: list[DiskFile]) -> bool:
        """Whether a unit was being written at the signal, and nothing shows that the job went on with it."""
        seen, signalled_at_ns = self._end.open_files, self._end.signalled_at_ns
        were_open = [f for f in files if seen and seen.has(self._roots.local_path(f.path), f.inode)]
        later = {file for file in files if changed_at_ns(file.stamp) > signalled_at_ns}
        if not were_open or later.difference(were_open):
            return False

        def is_finished(file: DiskFile) -> bool:
            # A handler that leaves by `exit` changes the file too, when its buffer is flushed.
            return file.path in self._proven or (file in later and self._has_the_usual_size(file))

        return not all(map(is_finished, were_open))

    def was_killed_in(self, files: list[DiskFile], *, has_all_files: bool) -> bool:
        if not self._end.killed_at_ns:
            return False
        since = self._end.killed_at_ns - _LAST_MOMENTS_NS
        recent = [file for file in files if changed_at_ns(file.stamp) > since]
        latest = max(changed_at_ns(file.stamp) for file in files)

        def is_finished(file: DiskFile) -> bool:
            # Text is written in a moment, so its writer has gone on from it.
            return file.path in self._proven or (is_text(file.path) and changed_at_ns(file.stamp) < latest)

        return bool(recent) and not (has_all_files and all(map(is_finished, recent)))

    def _has_the_usual_size(self, file: DiskFile) -> bool:
        shape = without_numbers(file.path)
        # One of them is the file's own.
        return self._alike[shape] > 1 and file.size >= self._largest[shape]
