"""The stage that hashes and scans the files of a pass, and holds back those that may not leave."""

from collections.abc import Iterable
from concurrent.futures import Future, wait

from uploader import limits
from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.lock import RoundLock
from uploader.disk.screening import secret_problems
from uploader.disk.walk import DiskFile
from uploader.problems import Problem
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session
from uploader.threads import spawn
from uploader.verdict.fates import Fates, State

_KEEPS_LOCK_SECONDS = 2.0
_SLOW_TO_HASH_BYTES = 10_000_000_000


def waves(items: list[LocalFile], hasher: Hasher) -> list[list[LocalFile]]:
    """The files in one wave; or in two, small ones first, where the large ones take long to hash."""

    def is_large(item: LocalFile) -> bool:
        return item.file.size >= limits.LFS_FROM_BYTES or item.artifact.chain.type == "model"

    large = list(filter(is_large, items))
    if sum(file.size for file in _unhashed(large, hasher)) <= _SLOW_TO_HASH_BYTES:
        return [items]
    return [[item for item in items if not is_large(item)], large]


class Hashing:
    """Starts on the first wave at once, in the background, while the pass reads the round's records."""

    def __init__(
        self, hasher: Hasher, session: Session, remote: RemoteRound, lock: RoundLock, fates: Fates
    ) -> None:
        self._hasher, self._session, self._remote, self._lock, self._fates = (
            hasher,
            session,
            remote,
            lock,
            fates,
        )
        hasher.recall(
            [*(item.file for item in fates.disk.declared), *(file for file, _ in fates.disk.in_git)]
        )
        first, *_ = waves(fates.files_in(State.DECLARED), hasher)
        # Only the records tell which folders `keep_last` retires, and those are not worth reading.
        self._ahead = self._start([item for item in first if not item.artifact.keep_last])

    def clear(self, items: list[LocalFile], later: Iterable[list[LocalFile]] = ()) -> list[LocalFile]:
        """Hash the files, and return those that may leave. A `later` wave may show what is a secret."""
        problems, self._ahead = self._finish(self._ahead), None
        unreadable = {problem.path for problem in problems}
        problems += self._finish(self._start([item for item in items if item.file.path not in unreadable]))
        problems += secret_problems(items, self._hasher, later=[item for wave in later for item in wave])
        self._fates.report(problems)
        for item in items:
            if digest := self._hasher.digests.get(item.file.path):
                self._fates.hashed(item.file.path, digest.sha256)
        held_back = {problem.path for problem in problems}
        return [item for item in items if item.file.path not in held_back]

    def _start(self, items: list[LocalFile]) -> Future[list[Problem]] | None:
        if not (files := _unhashed(items, self._hasher)):
            return None
        self._session.hub.expect_commits()
        self._session.progress.stage("hashing", len(files), sum(file.size for file in files))
        return spawn(self._hasher.read, files, self._session.progress.advance)

    def _finish(self, reading: Future[list[Problem]] | None) -> list[Problem]:
        """Other processes may commit during a long wait."""
        if reading and not wait([reading], _KEEPS_LOCK_SECONDS).done:
            with self._lock.yielded():
                wait([reading])
            self._remote.refresh()
        return reading.result() if reading else []


def _unhashed(items: list[LocalFile], hasher: Hasher) -> list[DiskFile]:
    return [item.file for item in items if item.file.path not in hasher.digests]
