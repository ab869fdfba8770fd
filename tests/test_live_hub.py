"""Proves the first incident, and uploader's guesses about the Hub, on a Hub of your choice.

    UPLOADER_TEST_REPO=you/scratch .venv/bin/pytest tests/test_live_hub.py

It writes under a fresh prefix of that dataset repo, which it creates private if need be, and removes the
prefix afterwards. UPLOADER_TEST_FULL_REPO names a dataset repo at its file cap, for the guess that needs one.
With neither set, it runs against the sandbox.
"""

import os
import runpy
import uuid

import pytest
import yaml

from tests.support import PROJECT, leave_room, tensor
from uploader.disk.sources import Upload
from uploader.errors import Result
from uploader.formats.blobs import Blob, Repo
from uploader.hub.commit import commit
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.progress import Progress
from uploader.remote.session import HubOptions, open_session

pytestmark = pytest.mark.hub

LIVE_REPO, LIVE_FULL_REPO = os.environ.get("UPLOADER_TEST_REPO"), os.environ.get("UPLOADER_TEST_FULL_REPO")
LIVE_SETTINGS = {name: value for name, value in os.environ.items() if name.startswith("HF_")}
LIVE_HOME = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "huggingface")


class Scratch:
    def __init__(self, client, repo):
        self.client, self.repo, self.prefix = client, repo, f"uploader_test_{uuid.uuid4().hex[:8]}"

    def commit(self, files=(), deletes=(), parent=None):
        uploads = [
            Upload(Blob.of(f"{self.prefix}/{path}", content), content)
            for path, content in dict(files).items()
        ]
        paths = [f"{self.prefix}/{path}" for path in deletes]
        return self.client.send(
            self.client.prepare(CommitRequest(self.repo, "uploader's live test", uploads, paths, parent))
        )

    def refusal(self, *arguments, **options):
        with pytest.raises(HubFailure) as caught:
            self.commit(*arguments, **options)
        return caught.value

    def remove(self):
        listed = self.client.listing(self.repo, "main", self.prefix, recursive=True)
        paths = [entry.path for entry in listed if isinstance(entry, Blob)]
        for start in range(0, len(paths), 1000):
            commit(
                self.client,
                CommitRequest(self.repo, "uploader's live test: clean up", [], paths[start : start + 1000]),
            )


@pytest.fixture
def scratch(request, monkeypatch):
    if LIVE_REPO:
        for name in [name for name in os.environ if name.startswith("HF_")]:
            monkeypatch.delenv(name)
        for name, value in ({"HF_HOME": LIVE_HOME} | LIVE_SETTINGS).items():
            monkeypatch.setenv(name, value)
    else:
        request.getfixturevalue("hub")
    with (
        Progress() as progress,
        open_session(HubOptions(None, 600, 300), progress, Result()) as session,
    ):
        place = Scratch(session.hub, Repo(LIVE_REPO or "lab/data", "dataset"))
        session.hub.ensure(place.repo, private=True)
        yield place
        place.remove()


def test_forgotten_shards_cannot_pass_and_declared_ones_arrive(scratch, pod):
    files = runpy.run_path(str(PROJECT / "examples/make_outputs.py"))["forgotten_shards"]()
    machine = pod(files | {"scores/w.json": b"1" * 11_000_000})
    for manifest, code in (("forgetful.yaml", 4), ("artifacts.yaml", 0)):
        keys = yaml.safe_load((PROJECT / "examples/forgotten_shards" / manifest).read_text())
        machine.declare(**keys | {"round": scratch.prefix, "repos": {"data": {"id": scratch.repo.id}}})
        machine.apply(expect=code, retry_budget=600)
    machine.forget()
    assert machine.verify(deep=True).matched == 11
    assert machine.apply(retry_budget=600).commits == 0


def test_what_records_and_consolidate_rely_on(scratch):
    first = scratch.commit({"record": b"1"})
    scratch.commit({"other": b"2"})
    path = f"{scratch.prefix}/record"
    assert scratch.client.last_commits(scratch.repo, "main", [path]) == {path: first}
    assert scratch.refusal({"x": b"3"}, parent=first).kind is Kind.CONTENDED
    assert scratch.refusal({"x": b"3"}, deletes=["absent"]).kind is Kind.NO_ENTRY


def test_gitattributes_counts_as_a_file_and_grows_only_for_uncovered_lfs_files(scratch):
    scratch.commit({"covered.safetensors": tensor(1), "uncovered.odd": tensor(2)})
    attributes = scratch.client.read(scratch.repo, "main", ".gitattributes").decode()
    assert f"{scratch.prefix}/uncovered.odd" in attributes
    assert f"{scratch.prefix}/covered" not in attributes


def test_subfolders_count_toward_the_directory_cap(scratch):
    for thousand in range(10):
        scratch.commit({f"wide/{thousand}_{n}": b"" for n in range(1000)})
    refusal = scratch.refusal({"wide/folder/x": b"1"})
    assert (refusal.kind, refusal.directory_limit()) == (Kind.DIRECTORY_CAP, 10_000)


@pytest.mark.skipif(bool(LIVE_REPO) and not LIVE_FULL_REPO, reason="UPLOADER_TEST_FULL_REPO is not set")
def test_the_file_cap_counts_the_tree_after_the_commit(scratch, request):
    """The repo needs room for one file at least, and for fewer than 1,000."""
    if LIVE_REPO:
        scratch.repo = Repo(LIVE_FULL_REPO, "dataset")
    else:
        leave_room(request.getfixturevalue("hub"), 5)
    would_hold, limit = scratch.refusal({str(n): b"1" for n in range(1000)}).file_counts()
    scratch.commit({str(n): b"1" for n in range(limit - would_hold + 1000)})
    assert scratch.refusal({"one more": b"1"}).kind is Kind.FILE_CAP
    scratch.commit({"0": b"overwritten"})
    scratch.commit({"in its place": b"1"}, deletes=["0"])
