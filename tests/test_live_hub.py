"""Tries uploader, and its guesses about the Hub, on a Hub of your choice.

    UPLOADER_TEST_NAMESPACE=you .venv/bin/pytest tests/test_live_hub.py

Each test works in a private scratch repo of that user or organization, and deletes it, as `uploader doctor
--live` does. Beyond that command, it tries the guesses that take thousands of files. UPLOADER_TEST_FULL_REPO
names a dataset repo at its file cap, for the guess that needs one. With neither set, it runs on the sandbox.
"""

import os
import runpy
import uuid

import pytest
import yaml

import uploader
from tests.hub.support import commit, now, publish, stage
from tests.support import PROJECT, leave_room
from uploader.diagnosis.trial_repo import scratch_name, scratch_repo
from uploader.disk.sources import Upload
from uploader.errors import Result
from uploader.formats.blobs import Blob, Repo
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import CommitRequest
from uploader.progress import Progress
from uploader.remote.session import HubOptions, open_session

pytestmark = [pytest.mark.hub, pytest.mark.client]

LIVE_NAMESPACE = os.environ.get("UPLOADER_TEST_NAMESPACE")
LIVE_FULL_REPO = os.environ.get("UPLOADER_TEST_FULL_REPO")
NAMESPACE = LIVE_NAMESPACE or "lab"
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
        request = CommitRequest(self.repo, "uploader's live test", uploads, paths, parent)
        return publish(self.client, stage(self.client, request))

    def refusal(self, *arguments, **options):
        with pytest.raises(HubFailure) as caught:
            self.commit(*arguments, **options)
        return caught.value

    def remove(self):
        listed = now(self.client, self.repo).list(self.prefix, recursive=True)
        paths = [entry.path for entry in listed if isinstance(entry, Blob)]
        for start in range(0, len(paths), 1000):
            commit(
                self.client,
                CommitRequest(self.repo, "uploader's live test: clean up", [], paths[start : start + 1000]),
            )


@pytest.fixture
def chosen_hub(request, monkeypatch):
    if LIVE_NAMESPACE:
        for name in [name for name in os.environ if name.startswith("HF_")]:
            monkeypatch.delenv(name)
        for name, value in ({"HF_HOME": LIVE_HOME} | LIVE_SETTINGS).items():
            monkeypatch.setenv(name, value)
    else:
        request.getfixturevalue("hub")


@pytest.fixture
def scratch(chosen_hub):
    clean_up = []
    with (
        Progress() as progress,
        open_session(HubOptions(None, 600, 300), progress, Result()) as session,
        scratch_repo(session.hub, scratch_name(NAMESPACE), clean_up.append) as made,
    ):
        yield Scratch(session.hub, made.repo)
    assert [check.findings for check in clean_up] == [()]


def test_a_tiny_round_passes_and_every_guess_holds(chosen_hub, request):
    if not LIVE_NAMESPACE:
        request.getfixturevalue("xet")
    result = uploader.doctor(live=NAMESPACE)
    assert [guess for guess in result.guesses if not guess.held] == []
    assert {"private", "last-commit", "stale-parent", "absent-delete", "gitattributes"} <= {
        guess.name for guess in result.guesses
    }
    steps = ("scratch repo", "upload", "second pass", "removal", "deep verify", "fetch", "clean-up")
    assert [(check.name, check.status) for check in result.checks[-7:]] == [(step, "ok") for step in steps]
    if not LIVE_NAMESPACE:
        hub = request.getfixturevalue("hub")
        assert hub.repos() == [("dataset", "lab/data")]
        assert {sent.repo for sent in hub.requests if sent.kind in ("commit", "delete-repo")} == {
            result.scratch_repo
        }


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


def test_subfolders_count_toward_the_directory_cap(scratch):
    for thousand in range(10):
        scratch.commit({f"wide/{thousand}_{n}": b"" for n in range(1000)})
    refusal = scratch.refusal({"wide/folder/x": b"1"})
    assert (refusal.kind, refusal.directory_limit()) == (Kind.DIRECTORY_CAP, 10_000)


@pytest.mark.skipif(bool(LIVE_NAMESPACE) and not LIVE_FULL_REPO, reason="UPLOADER_TEST_FULL_REPO is not set")
def test_the_file_cap_counts_the_tree_after_the_commit(scratch, request):
    """The repo needs room for one file at least, and for fewer than 1,000."""
    if LIVE_NAMESPACE:
        scratch.repo = Repo(LIVE_FULL_REPO, "dataset")
        request.addfinalizer(scratch.remove)
    else:
        leave_room(request.getfixturevalue("hub"), 5, scratch.repo.id)
    would_hold, limit = scratch.refusal({str(n): b"1" for n in range(1000)}).file_counts()
    scratch.commit({str(n): b"1" for n in range(limit - would_hold + 1000)})
    assert scratch.refusal({"one more": b"1"}).kind is Kind.FILE_CAP
    scratch.commit({"0": b"overwritten"})
    scratch.commit({"in its place": b"1"}, deletes=["0"])
