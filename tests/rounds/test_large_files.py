"""Files that are too large to go in a commit itself, and are transferred ahead of it."""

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
from uploader.disk.stamps import stamp_of
from uploader.disk.writers import Writers
from uploader.sandbox import Reply, refusals
from uploader.upload import repos, send_order, sender

pytestmark = pytest.mark.hub

SIZE = limits.REGULAR_FILE_BYTES + 1
WEIGHTS = {"m/w.safetensors": tensor(1, SIZE)}
OTHER_WEIGHTS = {"m/w.safetensors": tensor(2, SIZE)}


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
def test_a_model_folder_is_hashed_and_transferred_once(hub, pod, request, hashed, by_xet):
    if by_xet:
        request.getfixturevalue("xet")
    hub.create_repo("lab/models", repo_type="model", private=True)
    files = WEIGHTS | {"m/config.json": b"{}"}
    machine = pod(files, repos=MODELS)
    assert machine.apply().commits == 1
    assert_true_record(hub, machine, files)
    assert len(requests(hub, "xet-xorb" if by_xet else "lfs-put")) == 1
    assert machine.apply().commits == 0
    assert sorted(hashed) == ["config.json", "w.safetensors"]


@pytest.mark.parametrize("split", [False, True])
def test_text_lands_while_the_transfer_runs_and_that_is_not_repeated(hub, pod, monkeypatch, split):
    monkeypatch.setattr(sender, "TEXT_WAITS_SECONDS", 0.2)
    text = {"a/generations.jsonl": b'{"a": 1}\n' * (1_200_000 if split else 1)}
    text_landed = threading.Event()
    before(hub, "lfs-put", lambda: text_landed.wait(30))
    on(hub, "commit", lambda request, proceed: (proceed(), text_landed.set())[0])
    machine = pod(
        WEIGHTS | text, artifacts=[{"name": "w", "files": "m/"}, {"name": "t", "files": "a/", "split": split}]
    )
    machine.apply()
    assert ["r/m/w.safetensors" in commit.added for commit in hub.commits("lab/data")[1:]] == [False, True]
    assert len(requests(hub, "lfs-put")) == 1
    assert_true_record(hub, machine, WEIGHTS | text)


@pytest.mark.parametrize("beside", [{}, texts(1)], ids=["alone", "beside-text"])
def test_weights_that_change_in_transfer_are_never_committed_as_they_were(hub, pod, beside):
    machine = pod(WEIGHTS | beside)
    before(hub, "lfs-put", lambda: machine.write(OTHER_WEIGHTS))
    assert named(machine.apply(expect=4), "changed") == list(WEIGHTS)
    machine.apply()
    assert_true_record(hub, machine, OTHER_WEIGHTS)


def test_a_write_through_a_mapping_is_caught(hub, pod, monkeypatch):
    # As if it had been mapped only after the walk.
    monkeypatch.setattr("uploader.upload.stages.writers_of", lambda *arguments: Writers(set(), {}))
    machine = pod(WEIGHTS)
    with open(machine.root / "m/w.safetensors", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[100:104] = b"once"  # From now on, a write to this page leaves the file's times as they are.
        before(hub, "commit", lambda: mapped.__setitem__(slice(100, 104), b"more"))
        assert named(machine.apply(expect=4), "changed") == list(WEIGHTS)


def test_a_file_that_is_longer_than_its_size_says_gets_no_digest(tmp_path, monkeypatch):
    (file := tmp_path / "w.pt").write_bytes(tensor(1, SIZE))
    status = file.stat()
    assert digest.digest_of_weights(str(file), stamp_of(status), "its hash", frozenset()).sha256 == "its hash"
    file.write_bytes(tensor(1, SIZE + 1))
    monkeypatch.setattr(digest.os, "fstat", lambda descriptor: status)
    assert digest.digest_of_weights(str(file), stamp_of(status), "its hash", frozenset()) is None


@pytest.mark.parametrize(("kind", "by_xet"), [("lfs-put", False), ("preupload", False), ("xet-token", True)])
def test_a_transfer_that_fails_is_made_good(hub, pod, request, kind, by_xet):
    if by_xet:
        request.getfixturevalue("xet")
    refused = refuse(hub, kind, Reply.gateway(503))
    machine = pod(WEIGHTS)
    machine.apply()
    assert len(refused) == 1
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
def test_nothing_is_transferred_for_a_path_that_is_taken(hub, pod, other_round):
    pod({"m/w.safetensors": tensor(2)}, round=other_round, artifacts=everything(prefix="r")).apply()
    assert named(pod(WEIGHTS).apply(expect=6), "conflict") == list(WEIGHTS)
    assert len(requests(hub, "lfs-put")) == 1


def test_a_repo_that_is_made_public_during_the_transfer_gets_no_commit(hub, pod, monkeypatch):
    monkeypatch.setattr(repos, "_VISIBILITY_HOLDS_SECONDS", 0.3)
    before(hub, "lfs-put", lambda: (hub.set_private("lab/data", False), threading.Event().wait(0.3)))
    pod(WEIGHTS, repos={"data": {"id": "lab/data", "private": True}}).apply(expect=6)
    assert data_files(hub) == []


def test_text_under_the_name_of_weights_is_scanned_first(hub, pod):
    machine = pod({"log.pt": b"a line\n" * (SIZE // 7) + f"token {fake_token()}\n".encode()})
    assert named(machine.apply(expect=4), "secret") == ["log.pt"]
    assert requests(hub, "lfs-put") == []


def test_two_files_with_one_place_keep_their_own_hashes(hub, pod):
    files = {"a/w.pt": tensor(1, SIZE), "b/w.pt": tensor(2, SIZE)}
    machine = pod(files, artifacts=[{"name": name, "files": f"{name}/", "strip": name} for name in "ab"])
    machine.apply(expect=4, keep_going=True)
    assert {hub.read("lab/data", path) for path in data_files(hub)} == set(files.values())


def test_a_second_wave_goes_where_the_first_found_room(hub, pod, monkeypatch):
    monkeypatch.setattr(send_order, "_SLOW_TO_HASH_BYTES", 1000)
    leave_room(hub, 0)
    pod(WEIGHTS | texts(2)).apply()
    assert [request.repo for request in requests(hub, "lfs-put")] == ["lab/data-2"]


def test_a_wait_past_the_retry_budget_is_not_answered_with_another_try(hub, pod):
    refused = refuse(hub, "preupload", refusals.request_rate(300), None)
    assert "asks to wait" in pod(WEIGHTS).apply(expect=5).problems[0].message
    assert len(refused) == 1


def test_the_hashes_are_kept_if_the_hub_fails_right_after_the_transfer(hub, pod, hashed, monkeypatch):
    machine = pod(WEIGHTS)
    refuse(hub, "commit", Reply.gateway(503), None)
    machine.apply(expect=5, retry_budget=0)
    hub.intercept = None
    machine.apply()
    assert hashed == ["w.safetensors"]
