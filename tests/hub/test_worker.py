"""Each test holds one thing that the worker assumes of huggingface_hub, and fails if a release changes it."""

import json
import random

import pytest

from tests.hub.support import DATA, commit, failure_of, from_disk, in_memory, publish, stage
from tests.support import on, refuse, requests, tensor
from uploader.hub.failures import Kind
from uploader.sandbox import Access, Reply, refusals

pytestmark = [pytest.mark.hub, pytest.mark.client]


@pytest.fixture(autouse=True)
def with_tokens(hub):
    hub.tokens = {"a-test-token": Access("ada", {"lab": "write"})}


def test_a_prepared_commit_waits_to_be_sent_or_dropped(hub, connect):
    client = connect()
    kept = stage(client, in_memory({"README.md": b"# kept\n", "w.bin": tensor(1)}))
    dropped = stage(client, in_memory({"dropped": b"2"}))
    dropped.drop()
    assert (kept.lfs_paths, dropped.lfs_paths) == ({"w.bin"}, set())
    assert not requests(hub, "commit")
    hub.requests.clear()
    assert publish(client, kept) == hub.commits("lab/data")[-1].oid
    assert [request.kind for request in hub.requests] == ["commit"]
    assert sorted(hub.files("lab/data")) == [".gitattributes", "README.md", "w.bin"]


def test_the_client_retries_nothing_by_itself(hub, connect, tmp_path):
    client = connect()
    for seed, kind in enumerate(["preupload", "lfs-batch", "lfs-put", "lfs-verify", "commit"]):
        refused = refuse(hub, kind, Reply.gateway(503))
        draft = from_disk(tmp_path, "w.bin", tensor(seed))
        failure = failure_of(lambda draft: publish(client, stage(client, draft)), draft)
        assert (failure.kind, len(refused)) == (Kind.TRANSIENT, 1), kind


def test_a_gitignore_on_the_hub_drops_no_file(hub, connect):
    client = connect()
    publish(client, stage(client, in_memory({".gitignore": b"*.log\n*.bin\n"})))
    publish(client, stage(client, in_memory({"a.log": b"1", "w.bin": tensor(1)})))
    assert {"a.log", "w.bin"} <= set(hub.files("lab/data"))


def test_an_operation_remembers_its_transfer(hub, connect, tmp_path):
    client, draft = connect(), from_disk(tmp_path, "w.bin", tensor(1))
    stage(client, draft).drop()
    publish(client, stage(client, draft))
    assert len(requests(hub, "lfs-batch")) == 1
    assert hub.read("lab/data", "w.bin") == tensor(1)


@pytest.mark.parametrize("by_xet", [False, True])
def test_the_hash_that_is_checked_is_that_of_the_bytes_sent(hub, connect, tmp_path, request, by_xet):
    if by_xet:
        request.getfixturevalue("xet")
    client, draft = connect(), from_disk(tmp_path, "w.bin", tensor(1))
    (tmp_path / "w.bin").write_bytes(tensor(2))
    assert failure_of(stage, client, draft).kind is Kind.LOCAL_FILES
    assert bool(requests(hub, "xet-xorb")) == by_xet


def test_a_refusal_that_xet_loses_is_asked_for_again(hub, xet, connect, tmp_path):
    refuse(hub, "xet-token", refusals.private_storage(), None)
    refuse(hub, "lfs-batch", refusals.private_storage(), None, lambda _: requests(hub, "xet-token"))
    failure = failure_of(stage, connect(), from_disk(tmp_path, "w.bin", tensor(1)))
    assert (failure.kind, failure.text) == (
        Kind.ACCOUNT,
        "HTTP 403: Private repository storage limit reached",
    )


def test_an_object_that_the_lfs_batch_refuses_keeps_the_hubs_text(hub, connect):
    draft = in_memory({"w.bin": tensor(1)})
    blob = draft.uploads[0].blob
    refused = {"oid": blob.sha256, "size": blob.size, "error": {"code": 422, "message": "Not this one"}}
    refuse(hub, "lfs-batch", Reply.json({"objects": [refused]}))
    failure = failure_of(stage, connect(), draft)
    assert failure.kind is Kind.REFUSED
    assert "Not this one" in failure.text


def test_offline_mode_is_named(hub, connect):
    assert failure_of(connect(HF_HUB_OFFLINE="1").look, DATA).kind is Kind.OFFLINE
    assert not hub.requests


def texts_of_awkward_sizes():
    sizes = [0, 1, 2, 3, 3 * 2**16 - 1, 3 * 2**16, 3 * 2**16 + 1, 1_000_001]
    return {f"é <{size}>.txt": random.Random(size).randbytes(size).hex()[:size].encode() for size in sizes}


@pytest.mark.parametrize("is_redirected", [False, True])
def test_regular_files_are_encoded_on_their_way_and_arrive_whole(hub, connect, is_redirected):
    client, files = connect(), texts_of_awkward_sizes() | {"w.bin": tensor(1)}
    prepared, repo = stage(client, in_memory(files)), "lab/data"
    if is_redirected:
        hub.rename("lab/data", repo := "lab/moved")
    publish(client, prepared)
    assert {path: hub.read(repo, path) for path in files} == files
    assert [request.status for request in requests(hub, "commit")] == [307] * is_redirected + [200]


def test_an_empty_file_is_committed_although_the_hub_wants_it_by_lfs(hub, connect):
    def wanting_lfs(request, proceed):
        return Reply.json(
            {"files": [file | {"uploadMode": "lfs"} for file in json.loads(proceed().body)["files"]]}
        )

    on(hub, "preupload", wanting_lfs, None)
    commit(connect(), in_memory({"empty.bin": b""}))
    assert hub.read("lab/data", "empty.bin") == b""


def test_a_file_that_is_there_already_is_committed_all_the_same(hub, connect):
    client = connect()
    commits = on(hub, "commit", lambda request, proceed: proceed(), None)
    for _ in range(2):
        commit(client, in_memory({"w.bin": tensor(1)}))
    assert [b'"lfsFile"' in request.body for request in commits] == [True, True]
