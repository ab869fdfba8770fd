"""The stage that hashes and scans the files of a pass, and holds back those that may not leave."""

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
from uploader.verdict.fates import Fates

_KEEPS_LOCK_SECONDS = 2.0
_SLOW_TO_HASH_BYTES = 10_000_000_000


def waves(items: list[LocalFile], hasher: Hasher) -> list[list[LocalFile]]:
    """The files in one wave; or in two, small ones first, where the large ones take long to hash."""

    def is_large(item: LocalFile) -> bool:
        return item.file.size >= limits.LFS_FROM_BYTES or item.artifact.chain.type == "model"

    hasher.recall([item.file for item in items])
    large = list(filter(is_large, items))
    if sum(file.size for file in _unhashed(large, hasher)) <= _SLOW_TO_HASH_BYTES:
        return [items]
    return [[item for item in items if not is_large(item)], large]


def start_hashing(items: list[LocalFile], hasher: Hasher, session: Session) -> Future[list[Problem]]:
    if files := _unhashed(items, hasher):
        session.hub.expect_commits()
        session.progress.stage("hashing", len(files), sum(file.size for file in files))
    return spawn(hasher.read, files, session.progress.advance)


def finish_hashing(
    items: list[LocalFile],
    hashing: Future[list[Problem]],
    hasher: Hasher,
    remote: RemoteRound,
    lock: RoundLock,
    fates: Fates,
) -> list[LocalFile]:
    """The files that could be read, and hold no secret. Other processes may commit during a long wait."""
    if not wait([hashing], _KEEPS_LOCK_SECONDS).done:
        with lock.yielded():
            wait([hashing])
        remote.refresh()
    problems = [*hashing.result(), *secret_problems(items, hasher)]
    fates.report(problems)
    for item in items:
        if digest := hasher.digests.get(item.file.path):
            fates.hashed(item.file.path, digest.sha256)
    held_back = {problem.path for problem in problems}
    return [item for item in items if item.file.path not in held_back]


def _unhashed(items: list[LocalFile], hasher: Hasher) -> list[DiskFile]:
    return [item.file for item in items if item.file.path not in hasher.digests]
