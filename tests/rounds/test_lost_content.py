"""Someone frees storage on the Hub: the content of an LFS file goes, and its pointer stays."""

import json

import pytest

import uploader
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import before, everything, named, on, refuse, requests, tensor, texts, tree
from uploader import limits
from uploader.sandbox import Access, Reply

pytestmark = [pytest.mark.hub, pytest.mark.rules]

FILES = {"a/w.bin": tensor(1), "a/v.bin": tensor(2), "a/notes.txt": b"notes"}


@pytest.fixture
def robbed(hub, pod):
    machine = pod(FILES)
    machine.apply()
    hub.delete_object("lab/data", "r/a/w.bin")
    hub.requests.clear()
    return machine


def is_download(request):
    return json.loads(request.body)["operation"] == "download"


def test_verify_and_report_fail_with_the_disk_or_without(robbed, pod):
    for machine in (robbed, pod()):
        result = machine.verify(7)
        assert named(result, "not-on-hub") == ["a/w.bin"]
        assert "deleted from the Hub's storage" in result.problems[0].message
    assert "1 file no longer on the Hub" in robbed.run("report", expect=7).markdown


@pytest.mark.client
@pytest.mark.parametrize("by_xet", [False, True])
def test_apply_sends_it_again_before_it_deletes(hub, pod, request, by_xet):
    if by_xet:
        request.getfixturevalue("xet")
    machine = pod(FILES)
    machine.apply()
    hub.delete_object("lab/data", "r/a/w.bin")
    hub.requests.clear()
    commits = on(hub, "commit", lambda request, proceed: proceed(), None)
    machine.apply(delete=True)
    assert len(requests(hub, "lfs-put")) == 1
    assert not requests(hub, "xet-xorb")
    assert b'"lfsFile"' in commits[0].body
    assert "a/w.bin" not in tree(machine.root)
    assert pod().fetched() == FILES


def test_fetch_does_not_pass_the_last_copy_for_one_of_two(robbed):
    assert named(robbed.run("fetch", robbed.root, expect=7), "not-on-hub") == ["a/w.bin"]


def test_a_shard_that_is_lost_goes_once_its_files_are_in_others(hub, pod, tmp_path):
    hub.put("lab/data", {".gitattributes": b"*.jsonl filter=lfs diff=lfs merge=lfs -text\n"})
    machine = pod(texts(3), artifacts=everything(pack=True, mutable=True))
    machine.apply()
    hub.delete_object("lab/data", next(path for path in hub.files("lab/data") if path.endswith(".jsonl")))
    machine.write({"a/0001.json": b"other"})
    machine.apply()
    assert len(uploader.unpack("lab/data", "r", tmp_path / "to").written) == 3


def test_a_copy_of_the_files_on_another_machine_sends_it_again(robbed, pod):
    pod(FILES).apply()
    assert pod().fetched() == FILES


def test_content_that_does_not_come_back_keeps_the_file(hub, robbed):
    def then_lose_it(request, proceed):
        reply = proceed()
        hub.delete_object("lab/data", "r/a/w.bin")
        return reply

    on(hub, "commit", then_lose_it, None)
    assert named(robbed.apply(7, delete=True), "not-on-hub") == ["a/w.bin"]
    assert "a/w.bin" in tree(robbed.root)


def test_a_loss_during_the_pass_keeps_the_file(hub, pod):
    machine = pod(FILES)
    machine.apply(only=["a/w.bin"])
    before(hub, "commit", lambda: hub.delete_object("lab/data", "r/a/w.bin"))
    assert named(machine.apply(7, delete=True), "not-on-hub") == ["a/w.bin"]
    assert "a/w.bin" in tree(machine.root)


def test_a_pass_fails_for_a_lost_file_that_has_left_the_disk(hub, pod):
    machine = pod(FILES)
    machine.apply(delete=True)
    hub.delete_object("lab/data", "r/a/w.bin")
    assert named(machine.apply(7), "not-on-hub") == ["a/w.bin"]
    machine.run("remove", "lost", only=["a/w.bin"], yes=True)
    assert "r/a/w.bin" not in hub.files("lab/data")


def test_a_dead_pointer_of_another_tool_is_no_copy(hub, pod):
    hub.put("lab/data", {"r/a/w.bin": FILES["a/w.bin"]})
    hub.delete_object("lab/data", "r/a/w.bin")
    machine = pod({"a/w.bin": FILES["a/w.bin"]})
    assert "a/w.bin" in named(machine.verify(7), "not-on-hub")
    machine.apply()
    assert hub.read("lab/data", "r/a/w.bin") == FILES["a/w.bin"]


@pytest.mark.parametrize("form", ["pack", "split"])
def test_shards_and_parts_that_a_repo_keeps_in_lfs(hub, pod, monkeypatch, form):
    monkeypatch.setattr(limits, "PART_BYTES", 1000)
    monkeypatch.setattr(limits, "SPLIT_ABOVE_BYTES", 1000)
    hub.put("lab/data", {".gitattributes": b"*.jsonl filter=lfs diff=lfs merge=lfs -text\n"})
    files = texts(5) if form == "pack" else {"rows.jsonl": b"".join(b"%d\n" % n for n in range(900))}
    machine = pod(files, artifacts=everything(**{form: True}))
    machine.apply()
    hub.delete_object("lab/data", next(path for path in hub.files("lab/data") if path.endswith(".jsonl")))
    assert named(machine.verify(7), "not-on-hub") == sorted(files)
    machine.apply()
    assert pod(artifacts=everything(**{form: True})).fetched() == files


def test_a_record_that_a_repo_keeps_in_lfs_is_not_taken_from_the_cache(hub, pod):
    hub.put("lab/data", {".gitattributes": b"*.json filter=lfs diff=lfs merge=lfs -text\n"})
    machine = pod({"a.txt": b"1"})
    machine.apply()
    [record] = [path for path in hub.files("lab/data") if "__uploader" in path]
    hub.delete_object("lab/data", record)
    assert named(machine.apply(7, delete=True), "damaged-record") == [record]


def test_one_request_asks_for_hundreds(hub, pod):
    machine = pod({f"w/{n}.bin": tensor(n, 10) for n in range(300)})
    machine.apply()
    hub.requests.clear()
    machine.apply()
    assert len(requests(hub, "lfs-batch")) == 2
    assert not [request for request in hub.requests if request.at_cdn]


def offering_anything(request, proceed):
    objects = json.loads(request.body)["objects"]
    return Reply.json({"objects": [each | {"actions": {"download": {"href": "signed"}}} for each in objects]})


@pytest.mark.parametrize("answer", [offering_anything, lambda *_: Reply.error(404, "No such call")])
def test_each_is_read_where_the_lfs_server_tells_nothing(hub, robbed, answer):
    on(hub, "lfs-batch", answer, None, is_download)
    assert named(robbed.verify(7), "not-on-hub") == ["a/w.bin"]


def test_content_that_can_be_read_is_not_lost_whatever_the_lfs_server_says(hub, pod):
    def denying(request, proceed):
        objects = json.loads(request.body)["objects"]
        return Reply.json({"objects": [each | {"error": {"code": 404}} for each in objects]})

    on(hub, "lfs-batch", denying, None, is_download)
    machine = pod(FILES)
    machine.apply()
    assert machine.verify().matched == len(FILES)


def test_storage_that_cannot_be_asked_is_neither_safe_nor_lost(hub, robbed):
    refuse(hub, "lfs-batch", Reply.gateway(503), None)
    assert not named(robbed.apply(5, delete=True, retry_budget=0.2), "not-on-hub")
    assert tree(robbed.root) == FILES


def test_a_token_that_only_reads_can_ask_while_the_quota_is_full(hub, robbed):
    hub.tokens = {"a-test-token": Access("ada", {"lab": "write"}, role="read")}
    hub.private_storage_full = True
    assert named(robbed.verify(7), "not-on-hub") == ["a/w.bin"]
