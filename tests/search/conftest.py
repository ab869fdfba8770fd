import itertools
import os

import pytest

from tests.search.jobs_world import JobsWorld
from tests.search.layout import LIMITS
from tests.search.shared_worker import shared_worker
from tests.search.staged_run import Stage
from tests.search.world import World
from uploader import limits
from uploader.remote import chains
from uploader.upload import queue


@pytest.fixture
def new_world(hub, tmp_path, monkeypatch):
    """Makes worlds, one after the other, in which a few tiny files take several shards, parts and commits."""
    for name, value in LIMITS.items():
        monkeypatch.setattr(limits, name, value)
    monkeypatch.setattr(queue, "FULL_SIZE", queue.FULL_SIZE._replace(operations=7))
    # No repo is deleted here, and looking past the end of a chain would be half of all requests.
    monkeypatch.setattr(chains, "_MISSING_TO_LOOK_PAST", 0)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "pod")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "pod@example.com")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    hub.delete_repo("lab/data")
    folders = (tmp_path / f"world{number}" for number in itertools.count())
    with shared_worker(monkeypatch) as worker:
        yield lambda **options: World(hub, worker, next(folders), monkeypatch, **options)


@pytest.fixture
def staging(hub, monkeypatch):
    monkeypatch.setattr("uploader.remote.records._MERGE_FROM_RECORDS", 6)
    monkeypatch.setattr("uploader.remote.scratch.PAUSE_SECONDS", 0)
    monkeypatch.setattr("uploader.hub.bucket_writing.LAPSES_AFTER_SECONDS", -1)
    monkeypatch.setenv("HF_XET_CLIENT_RETRY_BASE_DELAY", "1ms")
    hub.xet = True
    with shared_worker(monkeypatch) as worker:
        yield worker, Stage(monkeypatch)


@pytest.fixture
def new_jobs_world(hub, staging, tmp_path, monkeypatch):
    folders = (tmp_path / f"world{number}" for number in itertools.count())
    return lambda **options: JobsWorld(hub, *staging, next(folders), monkeypatch, **options)
