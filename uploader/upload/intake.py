"""Hashes and scans the files of a run, and holds back those that may not leave."""

from concurrent.futures import Future, wait

from uploader import limits
from uploader.disk.classify import LocalFile
from uploader.disk.screening import secret_problems
from uploader.disk.walk import DiskFile
from uploader.problems import Problem
from uploader.threads import spawn
from uploader.upload.tools import Tools

_KEEPS_TURN_SECONDS = 2.0
_SLOW_TO_HASH_BYTES = 10_000_000_000


def waves(tools: Tools, items: list[LocalFile]) -> list[list[LocalFile]]:
    """Small files go ahead where the large ones take long to hash."""

    def is_large(item: LocalFile) -> bool:
        return item.file.size >= limits.LFS_FROM_BYTES or item.artifact.chain.type == "model"

    large = list(filter(is_large, items))
    if sum(file.size for file in _unhashed(tools, large)) <= _SLOW_TO_HASH_BYTES:
        return [items]
    return [[item for item in items if not is_large(item)], large]


class Intake:
    """Hashing starts at once, in the background."""

    def __init__(self, tools: Tools, items: list[LocalFile]) -> None:
        self._tools, self._items = tools, items
        if files := _unhashed(tools, items):
            tools.remote.hub.expect_commits()
            tools.progress.stage("hashing", len(files), sum(file.size for file in files))
        self._hashing: Future[list[Problem]] = spawn(tools.hasher.read, files, tools.progress.advance)

    def cleared(self) -> list[LocalFile]:
        """The files that could be read, and hold no secret."""
        if not wait([self._hashing], _KEEPS_TURN_SECONDS).done:
            with self._tools.turn.yielded():
                wait([self._hashing])
            self._tools.remote.refresh()
        problems = [*self._hashing.result(), *secret_problems(self._items, self._tools.hasher)]
        for problem in problems:
            self._tools.delivery.fail(problem.path or "", problem)
        held_back = {problem.path for problem in problems}
        return [item for item in self._items if item.file.path not in held_back]


def _unhashed(tools: Tools, items: list[LocalFile]) -> list[DiskFile]:
    return [item.file for item in items if item.file.path not in tools.hasher.digests]
