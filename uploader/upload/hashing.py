"""The stage that hashes and scans the files of a pass, and holds back those that may not leave."""

from collections.abc import Collection, Mapping
from concurrent.futures import Future, wait
from itertools import chain

from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.screening import secret_problems
from uploader.disk.turns import Turn
from uploader.index.files import Files
from uploader.index.table import Table
from uploader.problems import Problem
from uploader.remote.round import RemoteRound
from uploader.remote.session import Session
from uploader.round.fates import Fates, State
from uploader.threads import spawn
from uploader.upload.send_order import by_hashing_time

_KEEPS_LOCK_SECONDS = 2.0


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
        is_narrow: bool,
    ) -> None:
        self._hasher, self._session, self._remote = hasher, session, remote
        self._lock, self._fates = lock, fates
        hasher.recall(
            chain((item.file for item in fates.disk.declared), (file for file, _ in fates.disk.in_git))
        )
        if not is_narrow:
            hasher.drop_removed()
        self._ahead = None
        if not has_deadline:
            first, *_ = by_hashing_time(fates.files_in(State.DECLARED), hasher)
            # The records tell what `keep_last` retires, and which live files need a snapshot.
            unhashed = hasher.unhashed(first)
            self._ahead = self._start(
                unhashed.where(lambda item: not item.artifact.keep_last and not item.artifact.live)
            )

    def clear(self, items: Files[LocalFile], later: Collection[LocalFile] = ()) -> Files[LocalFile]:
        """Hash the files, and return those that may leave. A `later` wave may show what is a secret."""
        problems = self._read(items)
        problems += secret_problems(items, self._hasher, later)
        self._fates.report(problems)
        digests = self._hasher.digests.beside(items.by_path)
        self._fates.hashed((path, digest.sha256) for path, digest in digests if digest)
        return items.without(problem.path for problem in problems if problem.path)

    def hashes_of(self, items: Collection[LocalFile]) -> Mapping[str, str]:
        """Ahead of their turn. One that cannot be read is left out, and is named when its turn comes."""
        if not items:
            return {}
        files = Files(items)
        self._read(files)
        digests = self._hasher.digests
        return Table((path, digests[path].sha256) for path in files.by_path if path in digests)

    def _read(self, items: Files[LocalFile]) -> list[Problem]:
        problems, self._ahead = self._finish(self._ahead), None
        unhashed = self._hasher.unhashed(items).without(problem.path for problem in problems if problem.path)
        return problems + self._finish(self._start(unhashed))

    def _start(self, items: Files[LocalFile]) -> Future[list[Problem]] | None:
        if not items:
            return None
        self._session.hub.expect_commits()
        self._session.progress.stage("hashing", len(items), sum(item.file.size for item in items))
        return spawn(self._hasher.read, (item.file for item in items), self._session.progress.advance)

    def _finish(self, reading: Future[list[Problem]] | None) -> list[Problem]:
        """Other processes may commit during a long wait."""
        if not reading:
            return []
        if not wait([reading], _KEEPS_LOCK_SECONDS).done:
            with self._lock.yielded():
                wait([reading])
            self._remote.refresh()
        return reading.result()
