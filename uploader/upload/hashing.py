"""The stage that hashes and scans the files of a pass, and holds back those that may not leave."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait

from uploader.disk.classify import LocalFile
from uploader.disk.hasher import THREADS, Hasher
from uploader.disk.screening import secret_problems
from uploader.disk.turns import Turn
from uploader.disk.walk import DiskFile
from uploader.problems import Problem
from uploader.processors import usable_cores
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session
from uploader.round.fates import Fates, State
from uploader.threads import spawn
from uploader.upload import head_start
from uploader.upload.head_start import HeadStart
from uploader.upload.sender import TEXT_WAITS_SECONDS
from uploader.upload.waves import by_hashing_time

_KEEPS_LOCK_SECONDS = 2.0
# The link stands idle until Xet has chunked its first files, so that gets the larger share.
_THREADS_BESIDE_A_TRANSFER = max(1, usable_cores() // 2)


class Hashing:
    """Starts on the first wave at once, in the background, while the pass reads the round's records."""

    def __init__(
        self,
        hasher: Hasher,
        session: Session,
        remote: RemoteRound,
        lock: Turn,
        fates: Fates,
        *,
        has_deadline: bool,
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
        first, *_ = by_hashing_time(fates.files_in(State.DECLARED), hasher)
        # The records tell what `keep_last` retires, and which live files need a snapshot.
        ahead = [item for item in first if not item.artifact.keep_last and not item.artifact.live]
        weights = set(head_start.candidates(ahead, hasher))
        ahead = [item for item in ahead if item not in weights] if weights else ahead
        self._ahead = None if has_deadline else self._start(ahead)
        if weights:
            session.hub.expect_commits()

    def clear(
        self, items: list[LocalFile], later: Sequence[LocalFile] = (), begun: Sequence[HeadStart] = ()
    ) -> list[LocalFile]:
        """Hash the files, and return those that may leave. A `later` wave may show what is a secret.

        Files whose transfer has `begun` get their hash from it, unless that would hold up another file.
        """
        problems, self._ahead = self._finish(self._ahead), None
        if begun:
            in_transfer = {item.file.path for each in begun for item in each.items}
            others = [item for item in items if item.file.path not in in_transfer]
            problems += self._read(others, problems)
            if len(begun) == 1 and not any(map(begun[0].holds_up, self._unrecorded(others))):
                problems += self._take_hashes(*begun)
            else:
                problems += self._read(items, problems, threads=_THREADS_BESIDE_A_TRANSFER)
        problems += self._read(items, problems)
        problems += secret_problems(items, self._hasher, later)
        self._fates.report(problems)
        for item in items:
            if digest := self._hasher.digests.get(item.file.path):
                self._fates.hashed(item.file.path, digest.sha256)
        held_back = {problem.path for problem in problems}
        return [item for item in items if item.file.path not in held_back]

    def hashes_of(self, items: list[LocalFile]) -> dict[str, str]:
        """Ahead of their turn. One that cannot be read is left out, and is named when its turn comes."""
        if not items:
            return {}
        problems, self._ahead = self._finish(self._ahead), None
        self._read(items, problems)
        return {item.path: sha256 for item in items if (sha256 := self._hasher.sha256_of(item.path))}

    def _read(self, items: list[LocalFile], so_far: list[Problem], threads: int = THREADS) -> list[Problem]:
        unreadable = {problem.path for problem in so_far}
        return self._finish(
            self._start([item for item in items if item.file.path not in unreadable], threads)
        )

    def _unrecorded(self, items: list[LocalFile]) -> Iterator[LocalFile]:
        current = self._remote.ledger.current
        for item in items:
            if not (entry := current.get(item.path)) or entry.sha256 != self._hasher.sha256_of(item.path):
                yield item

    def _take_hashes(self, begun: HeadStart) -> list[Problem]:
        size = sum(item.file.size for item in begun.items)
        self._session.progress.stage("transferring", len(begun.items), size, is_upload=True)
        taking = spawn(lambda: self._hasher.take_back(begun.hashes()))
        return self._finish(taking, TEXT_WAITS_SECONDS)

    def _start(self, items: list[LocalFile], threads: int = THREADS) -> Future[list[Problem]] | None:
        if not (files := _unhashed(items, self._hasher)):
            return None
        self._session.hub.expect_commits()
        self._session.progress.stage("hashing", len(files), sum(file.size for file in files))
        return spawn(self._hasher.read, files, self._session.progress.advance, threads)

    def _finish(
        self, reading: Future[list[Problem]] | None, keeps_lock_seconds: float = _KEEPS_LOCK_SECONDS
    ) -> list[Problem]:
        """Other processes may commit during a long wait."""
        if reading and not wait([reading], keeps_lock_seconds).done:
            with self._lock.yielded():
                wait([reading])
            self._remote.refresh()
        return reading.result() if reading else []


def _unhashed(items: list[LocalFile], hasher: Hasher) -> list[DiskFile]:
    return [item.file for item in items if item.file.path not in hasher.digests]
