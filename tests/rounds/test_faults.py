"""The Hub misbehaves."""

import base64
import json
import threading
import time
from collections import Counter

import pytest

from tests.support import (
    ONE_REPO,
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
from uploader.sandbox import Link, Reply, Sandbox, refusals

pytestmark = [pytest.mark.hub, pytest.mark.client]

MIXED = texts(2) | {"a/w.safetensors": tensor(1)}


@pytest.fixture
def hang():
    """An action that never answers, until the test is over."""
    over = threading.Event()
    yield lambda request, proceed: over.wait(60) and None
    over.set()


def test_a_commit_whose_reply_is_lost_is_not_made_twice(hub, pod, hang):
    endings = iter(
        [lambda *_: Reply.error(500, "oops"), lambda *_: Reply.gateway(504), lambda *_: None, hang]
    )
    on(hub, "commit", lambda request, proceed: proceed() and next(endings)(request, proceed), times=4)
    files = {f"{folder}/{n}": b"x" for folder in "abcd" for n in range(501)}
    machine = pod(files)
    machine.apply(stall_timeout=2)
    assert len(requests(hub, "commit")) == len(hub.commits("lab/data")) - 1 == 4
    assert set(machine.statuses().values()) == {"uploaded"}


def test_the_longer_wait_is_announced_and_batches_do_not_shrink(hub, pod):
    limited = Reply.error(
        429, "You have exceeded the rate limit", {"Retry-After": "1", "RateLimit": '"api";r=0;t=0'}
    )
    refuse(hub, "commit", limited)
    machine = pod(texts(4))
    assert machine.apply().commits == 1
    assert any("waiting 1.0 s" in line for line in machine.said)


@pytest.mark.parametrize("kind", ["commit", "preupload", "lfs-batch", "tree"])
def test_a_wait_past_the_budget_is_exit_5_at_once(hub, pod, kind):
    refused = refuse(hub, kind, refusals.commit_rate(3600), None)
    machine = pod({"w.safetensors": tensor(1)})
    assert "past the retry budget" in machine.apply(expect=5).problems[0].message
    assert len({request.path for request in refused}) == len(refused) > 0
    assert machine.statuses() == {"w.safetensors": "pending"}


def test_endless_contention_is_bounded(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.hub.retry.LONGEST_WAIT_SECONDS", 0.01)
    refused = refuse(hub, "commit", refusals.stale_parent(), None)
    machine = pod(texts(1))
    machine.apply(expect=5, retry_budget=3900)
    assert len(refused) == 12
    assert sum("412" in line for line in machine.said) == 11


def test_a_hub_that_is_down_spends_the_budget(pod):
    assert pod(texts(1)).apply(expect=5, retry_budget=0.3).problems[0].kind == "hub-failing"


@pytest.mark.parametrize(
    "reply", [refusals.storage_patterns(), refusals.private_storage(400), refusals.billing()]
)
def test_a_lasting_refusal_stops_at_once_with_the_hubs_text(hub, pod, reply):
    refused = refuse(hub, "commit", reply, None)
    result = pod(texts(4)).apply(expect=6)
    assert json.loads(reply.body)["error"].rstrip(".") in result.problems[0].message
    assert (len(refused), hub.repos()) == (1, [("dataset", "lab/data")])


def test_a_body_limit_halves_the_batch_and_names_a_file_that_fails_alone(hub, pod):
    hub.max_body = 2048
    files = {name: name.encode() * 800 for name in "abc"}
    machine = pod(files | {"huge": b"x" * 4000})
    assert named(machine.apply(expect=6), "refused") == ["huge"]
    assert_true_record(hub, machine, files)
    assert pod().fetched(unfinished=True) == files


def test_content_that_the_hub_says_it_lacks_is_offered_again(hub, pod):
    refuse(hub, "commit", refusals.missing_lfs_object("r/a/w.safetensors"))
    machine = pod(MIXED)
    machine.apply()
    assert len(requests(hub, "lfs-batch")) == 3
    assert_true_record(hub, machine, MIXED)


def test_content_that_the_hub_always_lacks_costs_only_that_file(hub, xet, pod):
    lacking = refusals.missing_lfs_object("r/a/w.safetensors")
    refuse(hub, "commit", lacking, None, lambda request: b'"r/a/w.safetensors"' in request.body)
    pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"1" * 64)
    sound = texts(3) | {"b/other.bin": tensor(2)}
    machine = pod(sound | {"a/w.safetensors": tensor(1), "a/unpulled.txt": pointer})
    result = machine.apply(expect=6)
    assert named(result, "refused") == ["a/unpulled.txt", "a/w.safetensors"]
    assert all("LFS pointer" in problem.message for problem in result.problems)
    assert requests(hub, "lfs-batch")
    assert_true_record(hub, machine, sound)


def test_a_commit_that_is_too_slow_is_cut_down(hub, pod):
    refuse(hub, "commit", Reply.gateway(504), None, lambda request: request.body.count(b"\n") > 12)
    machine = pod(texts(40))
    machine.apply()
    assert len(requests(hub, "commit")) < 12
    assert_true_record(hub, machine, texts(40))


def test_a_signed_url_that_is_refused_once_is_renewed_and_never_shown(hub, pod):
    refused = refuse(hub, "lfs-put", Reply(403, b"<Error>Request has expired</Error>"))
    refuse(hub, "commit", refusals.missing_lfs_object(), when=lambda request: b"lfsFile" in request.body)
    refuse(hub, "create-repo", refusals.creation_rate(), None)
    machine = pod(MIXED)
    machine.apply()
    assert len(requests(hub, "lfs-batch")) == 4
    assert not requests(hub, "create-repo")
    said = "\n".join(machine.said)
    assert "token" not in said
    assert not any(
        value in said for values in refused[0].query.values() for value in values if len(value) > 12
    )


@pytest.mark.parametrize("kind", ["repo-info", "lfs-put", "xet-xorb"])
def test_a_request_that_is_never_answered_is_ended_and_retried(hub, pod, hang, request, kind):
    if kind == "xet-xorb":
        request.getfixturevalue("xet")
    on(hub, kind, hang, times=None if kind == "xet-xorb" else 1)
    machine = pod(MIXED)
    machine.apply(stall_timeout=1.5)
    assert requests(hub, "lfs-put", 200)
    assert_true_record(hub, machine, MIXED)


def test_repeated_xet_failures_fall_back_to_lfs(hub, xet, pod, monkeypatch):
    monkeypatch.setattr("uploader.hub.connection.XET_PATIENCE_SECONDS", 0.01)
    refuse(hub, "xet-xorb", Reply.error(500, "no"), None)
    machine = pod(MIXED)
    machine.apply()
    assert requests(hub, "lfs-put", 200)
    assert_true_record(hub, machine, MIXED)


def test_a_slow_transfer_that_moves_is_left_alone(hub, pod):
    def trickle(request, proceed):
        reply = proceed()
        pieces = (time.sleep(0.25) or reply.body[at : at + 10] for at in range(0, len(reply.body), 10))
        return Reply(200, headers=reply.headers | {"Content-Length": str(len(reply.body))}, stream=pieces)

    machine = pod({"a.txt": b"x" * 130})
    machine.apply()
    slow = on(hub, "resolve", trickle, None, lambda request: request.path.endswith("a.txt"))
    assert machine.fetched(stall_timeout=1.5) == {"a.txt": b"x" * 130}
    assert len(slow) == 1


@pytest.mark.parametrize("kind", ["lfs-put", "xet-xorb"])
def test_a_slow_upload_that_moves_is_left_alone(xet, pod, tmp_path, monkeypatch, kind):
    with Sandbox(tmp_path / "far", xet=True, link=Link(bytes_per_second=6e6)) as far:
        monkeypatch.setenv("HF_ENDPOINT", far.endpoint)
        monkeypatch.setenv("HF_HUB_DISABLE_XET", str(int(kind == "lfs-put")))
        pod({"w.safetensors": tensor(1, 24_000_000)}).apply(stall_timeout=2.5)
        assert [request.kind for request in far.requests if request.body_size > 10**6] == [kind]


def test_text_does_not_wait_behind_a_slow_transfer(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.upload.sender.TEXT_WAITS_SECONDS", 0.2)
    text_landed = threading.Event()
    before(hub, "lfs-put", lambda: text_landed.wait(30))
    on(hub, "commit", lambda request, proceed: (proceed(), text_landed.set())[0])
    machine = pod(MIXED)
    machine.apply()
    assert ["r/a/w.safetensors" in commit.added for commit in hub.commits("lab/data")[1:]] == [False, True]
    assert len(requests(hub, "lfs-put")) == 1


@pytest.mark.parametrize(
    ("kind", "reply", "code"),
    [("lfs-put", Reply.gateway(503), 5), ("lfs-batch", refusals.private_storage(), 6)],
)
def test_text_lands_although_a_transfer_fails(hub, pod, kind, reply, code):
    refuse(hub, kind, reply, None)
    machine = pod(MIXED)
    machine.apply(expect=code, retry_budget=0.3)
    assert machine.statuses() == dict.fromkeys(texts(2), "uploaded") | {"a/w.safetensors": "pending"}


@pytest.mark.parametrize("pack", [False, True])
@pytest.mark.parametrize("names_it", [True, False])
def test_one_refused_file_does_not_hold_back_the_others(hub, pod, names_it, pack):
    def holds_it(request):
        operations = [json.loads(line)["value"] for line in request.body.splitlines()]
        return any(b"poison" in base64.b64decode(operation.get("content", "")) for operation in operations)

    reply = refusals.secret(*["r/a/0002.json"] * names_it, token=fake_token())
    refuse(hub, "commit", reply, None, holds_it)
    machine = pod(texts(6) | {"a/0002.json": b"poison"}, artifacts=everything(pack=pack))
    result = machine.apply(expect=6)
    assert named(result, "refused") == ["a/0002.json"]
    assert Counter(machine.statuses().values()) == {"uploaded": 5, "failed": 1}
    assert fake_token() not in result.problems[0].message


def test_a_refusal_of_everything_is_not_tried_file_by_file(hub, pod):
    refused = refuse(hub, "commit", Reply.error(400, "Something new"), None)
    assert "Something new" in pod(texts(200)).apply(expect=6).problems[0].message
    assert len(refused) < 30


def test_a_root_readme_that_the_hub_rejects_is_named(hub, pod):
    refuse(hub, "validate-yaml", Reply.json({"errors": [{"message": "bad license"}]}, 400), None)
    machine = pod({"README.md": b"---\nlicense: 3\n---\n", "a": b"1"}, artifacts=everything(prefix="."))
    assert named(machine.apply(expect=6), "refused") == ["README.md"]
    assert data_files(hub) == ["a"]


def test_a_listing_resumes_at_the_page_that_failed(hub, pod):
    machine = pod(texts(1100))
    machine.apply()
    hub.page_size = 300
    hub.requests.clear()
    refused = refuse(hub, "tree", refusals.busy(), 2, lambda request: "cursor" in request.query)
    machine.verify()
    assert (len(refused), len(requests(hub, "tree", 200))) == (2, 5)


def test_several_bad_files_in_a_row_do_not_hold_back_the_others(hub, pod):
    refuse(
        hub,
        "commit",
        refusals.secret(),
        None,
        lambda request: any(b"r/a/000%d.json" % n in request.body for n in range(4)),
    )
    assert len(named(pod(texts(8)).apply(expect=6), "refused")) == 4
    assert len(data_files(hub)) == 4


def test_text_with_no_room_does_not_keep_a_transfer_waiting(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.upload.sender.TEXT_WAITS_SECONDS", 0)
    leave_room(hub, 3)
    refuse(
        hub,
        "preupload",
        refusals.storage_patterns(),
        None,
        lambda request: len(requests(hub, "preupload")) > 20,
    )
    result = pod({"a/0.bin": tensor(1), "a/00.bin": tensor(2)} | texts(4), repos=ONE_REPO).apply(expect=6)
    assert ({problem.kind for problem in result.problems}, len(data_files(hub))) == ({"no-room"}, 2)


def test_a_merged_record_that_is_too_large_is_not_sent_again_and_again(hub, pod, monkeypatch):
    machine = pod(repos=ONE_REPO)
    for folder in "abc":
        machine.write(texts(20, folder))
        machine.apply()
    monkeypatch.setattr("uploader.remote.records._MERGE_FROM_RECORDS", 2)
    leave_room(hub, 1)
    machine.write(texts(5, "d"))
    refused = refuse(
        hub,
        "commit",
        refusals.too_large(),
        20,
        lambda request: request.body.count(b"deletedFile") > 1 and requests(hub, "commit", 400),
    )
    machine.apply(expect=6)
    assert len(refused) == 1


def test_a_finished_transfer_renews_the_retry_budget(hub, pod):
    before(hub, "lfs-put", lambda: time.sleep(1.2))
    refuse(hub, "preupload", Reply.gateway(502))
    refuse(hub, "commit", refusals.commit_in_progress())
    assert pod({"w.bin": tensor(1)}).apply(retry_budget=1).commits == 1


@pytest.mark.parametrize("fault", [None, "preupload", "commit"])
def test_many_small_files_are_committed_while_a_long_transfer_runs(hub, pod, monkeypatch, fault):
    monkeypatch.setattr("uploader.upload.queue._LONG_TRANSFER_BYTES", 1)
    refuse(hub, fault, Reply.gateway(502))
    files = texts(250) | {"weights/w.bin": tensor(1)}
    machine = pod(files)
    machine.apply()
    assert [len(commit.added) for commit in hub.commits("lab/data")[1:]] == [251, 2]
    assert_true_record(hub, machine, files)
