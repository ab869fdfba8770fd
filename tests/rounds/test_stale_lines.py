"""The head of a repo holds no line of a packed file that was removed or replaced."""

import json

import pytest

import uploader
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import before, everything, leave_room, refuse, requests, tensor, texts
from uploader.sandbox import Reply

pytestmark = [pytest.mark.hub, pytest.mark.rules]

PACKED = {"artifacts": everything(pack=True, mutable=True)}
FILES = texts(3)


def rows(hub, repo="lab/data"):
    shards = [path for path in hub.files(repo) if path.endswith(".jsonl")]
    lines = [json.loads(line) for shard in shards for line in hub.read(repo, shard).splitlines()]
    return sorted((line["src"], line["data"].encode()) for line in lines)


def assert_just(hub, pod, files, **keys):
    assert rows(hub) == sorted(files.items())
    hub.squash("lab/data")
    reader = pod(**(keys or PACKED))
    reader.verify(deep=True)
    assert reader.fetched() == files


@pytest.fixture
def packed(hub, pod):
    machine = pod(FILES, **PACKED)
    machine.apply()
    return machine


def without(path):
    return {other: content for other, content in FILES.items() if other != path}


def test_a_removed_file_leaves_its_shard_in_a_full_repo(hub, pod, packed):
    leave_room(hub, 0)
    packed.run("remove", "a bad sample", only="a/0001.json", yes=True)
    assert_just(hub, pod, without("a/0001.json"))


def test_a_file_that_mirror_lets_go_leaves_its_shard(hub, pod):
    keys = {"artifacts": everything(pack=True, mirror=True)}
    machine = pod(FILES, **keys)
    machine.apply()
    (machine.root / "a/0001.json").unlink()
    machine.apply()
    assert_just(hub, pod, without("a/0001.json"), **keys)


def test_the_files_of_a_replaced_attempt_leave_a_shard_that_stays(hub, pod, packed):
    files = {"a/0000.json": FILES["a/0000.json"], "a/0001.json": b"mended"}
    pod(files, **PACKED).apply(fresh=True)
    assert_just(hub, pod, files)


def test_a_file_that_changes_and_changes_back_is_one_row(hub, pod, packed):
    for content in (b"other", b"third", FILES["a/0001.json"]):
        packed.write({"a/0001.json": content})
        packed.apply()
        assert rows(hub) == sorted((FILES | {"a/0001.json": content}).items())
    hub.requests.clear()
    packed.apply()
    assert not requests(hub, "commit")
    assert_just(hub, pod, FILES)


def test_a_file_that_outgrows_its_shard_leaves_it(hub, packed):
    packed.write({"a/0001.json": tensor(1, 1_100_000)})
    packed.apply()
    assert rows(hub) == sorted(without("a/0001.json").items())


def test_a_rewrite_that_fails_fails_the_pass_and_the_next_one_makes_it(hub, pod, packed):
    packed.write({"a/0001.json": b"other"})
    refuse(hub, "commit", Reply.gateway(503), None, lambda request: b"old lines" in request.body)
    packed.apply(5, retry_budget=0.1)
    hub.intercept = None
    packed.apply()
    assert_just(hub, pod, FILES | {"a/0001.json": b"other"})


def test_a_line_that_another_writer_needs_again_meanwhile_stays(hub, pod, packed):
    packed.write({"a/0001.json": b"other"})
    back = pod({"a/0001.json": FILES["a/0001.json"]}, **PACKED)

    def put_it_back():
        back.apply(only="a/0001.json", overwrite=True, job="other")

    before(hub, "commit", put_it_back, when=lambda request: b"old lines" in request.body)
    packed.apply(expect=None)
    hub.squash("lab/data")
    assert pod(**PACKED).fetched(unfinished=True) == FILES


def test_a_consolidated_shard_keeps_its_index_and_the_files_of_others(hub, pod):
    hub.put("lab/data", {"r/a/foreign.txt": b"of another tool"})
    machine = pod(FILES)
    machine.apply()
    uploader.consolidate("lab/data", "r", yes=True)
    machine.run("remove", "a bad sample", only="a/0001.json", yes=True)
    assert rows(hub) == sorted((without("a/0001.json") | {"a/foreign.txt": b"of another tool"}).items())
    [index] = [path for path in hub.files("lab/data") if path.endswith(".index.json")]
    assert len(json.loads(hub.read("lab/data", index))["members"]) == 3
    assert pod().verify().matched == 2
