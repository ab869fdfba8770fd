"""New weights are transferred before they are hashed, and all that holds for other files holds for them."""

import mmap
import os
import threading

import pytest

from tests.support import (
    MODELS,
    assert_true_record,
    before,
    data_files,
    everything,
    fake_token,
    leave_room,
    named,
    on,
    refuse,
    requests,
    tensor,
    texts,
)
from uploader import limits
from uploader.disk import digest, hasher
from uploader.disk.walk import stamp_of
from uploader.hub.client import Hub
from uploader.sandbox import Reply, refusals
from uploader.upload import head_start

pytestmark = pytest.mark.hub

SIZE = limits.REGULAR_FILE_BYTES + 1
WEIGHTS = {"m/w.safetensors": tensor(1, SIZE)}
OTHER_WEIGHTS = {"m/w.safetensors": tensor(2, SIZE)}


@pytest.fixture(autouse=True)
def begun(monkeypatch):
    """The paths in the repo of the files that got a head start."""
    monkeypatch.setattr(head_start, "WORTH_IT_BYTES", 0)
    paths, begin = [], Hub.begin_transfer

    def noting(self, repo, uploads):
        paths.extend(upload.blob.path for upload in uploads)
        return begin(self, repo, uploads)

    monkeypatch.setattr(Hub, "begin_transfer", noting)
    return paths


@pytest.fixture
def hashed(monkeypatch):
    """The names of the files that uploader has read for their hash."""
    names = []

    def noting(path, **options):
        names.append(os.path.basename(path))
        return digest.digest_file(path, **options)

    monkeypatch.setattr(hasher, "digest_file", noting)
    return names


@pytest.mark.client
@pytest.mark.parametrize("by_xet", [False, True])
def test_a_model_folder_has_its_weights_hashed_only_by_their_transfer(hub, pod, request, hashed, by_xet):
    if by_xet:
        request.getfixturevalue("xet")
    hub.create_repo("lab/models", repo_type="model", private=True)
    files = WEIGHTS | {"m/config.json": b"{}"}
    machine = pod(files, repos=MODELS)
    assert machine.apply().commits == 1
    assert_true_record(hub, machine, files)
    assert len(requests(hub, "xet-xorb" if by_xet else "lfs-put")) == 1
    assert machine.apply().commits == 0
    assert hashed == ["config.json"]


def test_text_lands_while_the_transfer_runs_and_that_is_not_repeated(hub, pod, begun, monkeypatch):
    monkeypatch.setattr("uploader.upload.sender.TEXT_WAITS_SECONDS", 0.2)
    text_landed = threading.Event()
    before(hub, "lfs-put", lambda: text_landed.wait(30))
    on(hub, "commit", lambda request, proceed: (proceed(), text_landed.set())[0])
    machine = pod(WEIGHTS | texts(2))
    machine.apply()
    assert ["r/m/w.safetensors" in commit.added for commit in hub.commits("lab/data")[1:]] == [False, True]
    assert (begun, len(requests(hub, "lfs-batch"))) == (["r/m/w.safetensors"], 1)
    assert_true_record(hub, machine, WEIGHTS | texts(2))


def test_text_that_is_recorded_does_not_cost_a_second_hash(hub, pod, hashed):
    machine = pod(texts(1))
    machine.apply()
    machine.write(WEIGHTS)
    machine.apply(settled=True, settle=0)
    machine.apply()
    assert hashed == ["0000.json"]
    assert_true_record(hub, machine, WEIGHTS)


def test_no_more_goes_ahead_than_a_commit_holds(hub, pod, begun, monkeypatch):
    monkeypatch.setattr(limits, "BATCH_LFS_BYTES", SIZE + 100)
    files = WEIGHTS | {"m/x.safetensors": tensor(3, SIZE)}
    machine = pod(files)
    machine.apply()
    assert begun == ["r/m/w.safetensors"]
    assert_true_record(hub, machine, files)


@pytest.mark.parametrize("beside", [{}, texts(1)], ids=["alone", "beside-text"])
def test_weights_that_change_in_transfer_are_never_committed_as_they_were(hub, pod, beside):
    machine = pod(WEIGHTS | beside)
    before(hub, "lfs-put", lambda: machine.write(OTHER_WEIGHTS))
    assert named(machine.apply(expect=4), "changed") == list(WEIGHTS)
    machine.apply()
    assert_true_record(hub, machine, OTHER_WEIGHTS)


def test_a_hash_is_not_taken_for_a_file_that_changes_once_it_is_transferred(hub, pod, monkeypatch):
    machine, take_back = pod(WEIGHTS), hasher.Hasher.take_back
    monkeypatch.setattr(
        hasher.Hasher, "take_back", lambda *arguments: machine.write(OTHER_WEIGHTS) or take_back(*arguments)
    )
    assert named(machine.apply(expect=4), "changed") == list(WEIGHTS)
    assert data_files(hub) == []


def test_a_write_through_a_mapping_is_caught(hub, pod, begun):
    machine = pod(WEIGHTS)
    with open(machine.root / "m/w.safetensors", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[100:104] = b"once"  # From now on, a write to this page leaves the file's times as they are.
        before(hub, "commit", lambda: mapped.__setitem__(slice(100, 104), b"more"))
        assert named(machine.apply(expect=4), "changed") == list(WEIGHTS)
    assert begun


def test_a_file_that_is_longer_than_its_size_says_gets_no_digest(tmp_path, monkeypatch):
    (file := tmp_path / "w.pt").write_bytes(tensor(1, SIZE))
    status = file.stat()
    assert digest.digest_unsearched(str(file), stamp_of(status), "its hash").sha256 == "its hash"
    file.write_bytes(tensor(1, SIZE + 1))
    monkeypatch.setattr(digest.os, "fstat", lambda descriptor: status)
    assert digest.digest_unsearched(str(file), stamp_of(status), "its hash") is None


@pytest.mark.parametrize(("kind", "by_xet"), [("lfs-put", False), ("preupload", False), ("xet-token", True)])
def test_a_head_start_that_fails_is_made_good(hub, pod, request, kind, by_xet):
    if by_xet:
        request.getfixturevalue("xet")
    refused = refuse(hub, kind, Reply.error(403, "not now") if by_xet else Reply.gateway(503))
    machine = pod(WEIGHTS)
    machine.apply()
    assert len(refused) == 1
    assert any("the next try" in line for line in machine.said)
    assert_true_record(hub, machine, WEIGHTS)


def test_a_lasting_refusal_is_reported_as_ever(hub, pod):
    refuse(hub, "lfs-batch", refusals.private_storage(), None)
    machine = pod(WEIGHTS)
    assert "storage limit" in machine.apply(expect=6).problems[0].message
    assert machine.statuses() == {"m/w.safetensors": "pending"}


def test_weights_follow_an_overflow(hub, pod):
    leave_room(hub, 0)
    machine = pod(WEIGHTS)
    machine.apply()
    assert machine.repos() == {"m/w.safetensors": "lab/data-2"}
    assert_true_record(hub, machine, WEIGHTS)


def test_a_rival_that_lands_during_the_transfer_is_a_conflict(hub, pod):
    machine, rival = pod(WEIGHTS), pod({"m/w.safetensors": tensor(2)})
    before(hub, "lfs-put", rival.apply)
    assert named(machine.apply(expect=6), "conflict") == list(WEIGHTS)
    assert hub.read("lab/data", "r/m/w.safetensors") == tensor(2)


@pytest.mark.parametrize("other_round", ["r", "other"])
def test_nothing_goes_ahead_to_a_path_that_is_taken(hub, pod, begun, other_round):
    pod({"m/w.safetensors": tensor(2)}, round=other_round, artifacts=everything(prefix="r")).apply()
    assert named(pod(WEIGHTS).apply(expect=6), "conflict") == list(WEIGHTS)
    assert (begun, len(requests(hub, "lfs-put"))) == ([], 1)


def test_nothing_goes_ahead_in_a_pass_that_a_collision_refuses(hub, pod, begun):
    flat = [{"name": name, "files": f"{name}/", "strip": name, "count": {"min": 0}} for name in "abm"]
    machine = pod({"a/scores.json": b"1"}, artifacts=flat)
    machine.apply(partial=True, delete=True)
    machine.write(WEIGHTS | {"b/scores.json": b"2"})
    assert named(machine.apply(expect=4), "collision") == ["a/scores.json", "b/scores.json"]
    assert not begun


def test_nothing_goes_ahead_to_a_repo_that_would_expose_it(hub, pod, begun):
    hub.create_repo("lab/open", private=False)
    result = pod(WEIGHTS, repos={"data": {"id": "lab/open", "private": True}}).apply(expect=6)
    assert ([problem.kind for problem in result.problems], begun) == (["visibility"], [])


def test_a_repo_that_is_made_public_during_the_transfer_gets_no_commit(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.upload.repos._VISIBILITY_HOLDS_SECONDS", 0.3)
    before(hub, "lfs-put", lambda: (hub.set_private("lab/data", False), threading.Event().wait(0.3)))
    pod(WEIGHTS, repos={"data": {"id": "lab/data", "private": True}}).apply(expect=6)
    assert data_files(hub) == []


def test_text_under_the_name_of_weights_is_scanned_first(hub, pod, begun):
    machine = pod({"log.pt": b"a line\n" * (SIZE // 7) + f"token {fake_token()}\n".encode()})
    assert named(machine.apply(expect=4), "secret") == ["log.pt"]
    assert (begun, requests(hub, "lfs-put")) == ([], [])


def test_before_a_deadline_nothing_goes_ahead(hub, pod, begun):
    machine = pod(WEIGHTS)
    machine.apply(deadline=100)
    assert not begun
    assert_true_record(hub, machine, WEIGHTS)
