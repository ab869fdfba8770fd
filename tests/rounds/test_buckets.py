"""A round in a bucket: every command works as it does in a repo, and no history stands behind a mistake."""

import itertools
import threading

import fsspec
import pytest

import uploader
from tests.rounds.reader import assert_restorable, one_worker, reader_of  # noqa: F401
from tests.support import (
    assert_true_record,
    before,
    data_files,
    everything,
    outcome,
    refuse,
    requests,
    tensor,
    texts,
    tree,
)
from uploader.sandbox import Reply

pytestmark = [pytest.mark.hub, pytest.mark.usefixtures("xet")]
BUCKET = {"data": {"id": "lab/b", "type": "bucket"}}
FILES = texts(3) | {"w/w.bin": tensor(1), "empty": b""}


@pytest.fixture
def pod(pod):
    return lambda files=(), **keys: pod(files, **{"repos": BUCKET} | keys)


def keys(hub):
    return data_files(hub, "lab/b", "bucket")


def held(hub, path):
    return hub.read("lab/b", f"r/{path}", repo_type="bucket")


def writes(path):
    return lambda request: f'"r/{path}"'.encode() in request.body


@pytest.mark.client
@pytest.mark.parametrize("pack", [False, True])
def test_a_round_goes_there_and_comes_back_by_every_reader(hub, pod, tmp_path, pack):
    machine = pod(FILES, artifacts=everything(pack=pack))
    assert machine.run("preflight", count=True, probe=True).repos[0].max_files is None
    machine.apply()
    assert hub.is_private("lab/b", repo_type="bucket")
    assert_true_record(hub, machine, FILES)
    assert {(row["repo_type"], "revision" in row) for row in machine.rows().values()} == {("bucket", False)}
    hub.requests.clear()
    machine.forget()
    assert (machine.apply().sent_files, requests(hub, "bucket-batch")) == (0, [])
    assert all("__uploader" in request.path for request in requests(hub, "resolve") if not request.at_cdn)
    assert_restorable(pod, machine, FILES)
    machine.verify(deep=True)
    assert uploader.status(machine.manifest).rounds[0].state == "complete"
    [found] = machine.run("locate", "w/w.bin").files
    assert found.url.startswith(f"{hub.endpoint}/buckets/lab/b/resolve/r/")
    assert f"{hub.endpoint}/buckets/lab/b/tree/r" in machine.run("report").markdown
    for _ in range(2):
        uploader.unpack("lab/b", "r", tmp_path / "unpacked", type="bucket")
        assert tree(tmp_path / "unpacked") == FILES
    [row] = machine.run("gc").repos
    assert (row.type, row.stored, row.freeable) == (
        "bucket",
        hub.stored_bytes("lab/b", repo_type="bucket"),
        0,
    )
    machine.apply(delete=True)
    assert tree(machine.root) == {}


@pytest.mark.parametrize(
    ("repo", "artifact", "said"),
    [
        ({"overflow": ["lab/c"]}, {}, "no `overflow`"),
        ({"max_files": 5}, {}, "no `max_files`"),
        ({}, {"split": True}, "remove `split`"),
        ({"id": "hf://datasets/lab/b"}, {}, "make the two agree"),
    ],
)
def test_check_refuses_what_a_bucket_cannot_do(pod, repo, artifact, said):
    machine = pod(repos={"data": BUCKET["data"] | repo}, artifacts=everything(**artifact))
    [problem] = outcome(uploader.check, [machine.manifest]).problems
    assert (said in problem.message, bool(problem.position)) == (True, True)


def test_preflight_names_what_keeps_a_bucket_from_being_used(hub, pod, monkeypatch):
    def refusal():
        return str(pod().run("preflight", expect=6).problems[0])

    hub.private_storage_full = True
    assert "would take no file" in refusal()
    hub.create_repo("lab/b", repo_type="bucket", private=True)
    assert "storage limit" in refusal()
    hub.private_storage_full = False
    hub.set_private("lab/b", False, repo_type="bucket")
    assert "is public" in refusal()
    hub.set_private("lab/b", True, repo_type="bucket")
    monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
    assert "HF_HUB_DISABLE_XET" in refusal()
    refuse(hub, "bucket-info", Reply.error(404, "Not found"), times=None)
    assert "has no buckets" in refusal()


def test_a_full_quota_is_named_in_the_hubs_words(hub, pod):
    hub.private_storage_full = True
    assert "storage limit" in str(pod(FILES).apply(expect=6).problems[0])


def test_files_that_another_tool_has_put_there_are_adopted_or_in_conflict(hub, pod):
    pod(FILES | {"other": b"theirs"}, round="x", artifacts=everything(prefix="r")).apply()
    machine = pod(FILES | {"other": b"oursss"})
    result = machine.apply(expect=6, keep_going=True)
    assert ([problem.path for problem in result.problems], held(hub, "other")) == (["other"], b"theirs")
    hub.requests.clear()
    reader_of(pod, machine).verify(only="w/")
    assert all("__uploader" in request.path for request in requests(hub, "resolve") if not request.at_cdn)


@pytest.mark.parametrize("times", [1, 1000])
def test_a_batch_that_fails_in_part_is_sent_again_and_never_recorded_as_whole(hub, pod, times):
    failures = iter(range(times))
    hub.bucket_error = lambda _, path: (
        "Lost" if path == "r/w/w.bin" and next(failures, None) is not None else None
    )
    machine = pod(FILES)
    result = machine.apply(expect=0 if times == 1 else 6, delete=True)
    if times == 1:
        assert_restorable(pod, machine, FILES)
    else:
        assert [problem.path for problem in result.problems] == ["w/w.bin"]
        assert (machine.root / "w/w.bin").exists()
        assert reader_of(pod, machine).fetched(unfinished=True).keys() == FILES.keys() - {"w/w.bin"}


def test_a_file_that_is_acknowledged_and_dropped_is_not_verified(hub, pod):
    done = Reply.json({"success": True, "processed": 1, "succeeded": 1, "failed": []})
    refuse(hub, "bucket-batch", done, when=writes("w/w.bin"))
    machine = pod(FILES)
    machine.apply(expect=7)
    machine.apply()
    assert_restorable(pod, machine, FILES)


def test_nothing_is_deleted_before_its_successor_is_safe(hub, pod):
    machine = pod({"ckpt-1/w.bin": tensor(1)}, artifacts=everything(keep_last={"dir": "ckpt-*", "count": 1}))
    machine.apply()
    machine.write({"ckpt-2/w.bin": tensor(2)})
    hub.bucket_error = lambda _, path: "Lost" if "ckpt-2" in path else None
    machine.apply(expect=6)
    assert keys(hub) == ["r/ckpt-1/w.bin"]
    hub.bucket_error = lambda operation, path: "Busy" if "ckpt-1" in path else None
    machine.apply(expect=5, retry_budget=0.5)
    assert "r/ckpt-1/w.bin" in keys(hub)
    hub.bucket_error = lambda operation, path: None
    machine.apply()
    assert keys(hub) == ["r/ckpt-2/w.bin"]
    assert_restorable(pod, machine, {"ckpt-2/w.bin": tensor(2)})


def test_a_packed_file_is_replaced_and_removed_and_its_neighbours_stay(hub, pod):
    files = texts(4)
    machine = pod(files, artifacts=everything(pack=True, mutable=True))
    machine.apply()
    files["a/0001.json"] = b"new"
    machine.write(files)
    machine.apply()
    assert_restorable(pod, machine, files)
    machine.run("remove", "wrong", only="a/0002.json", yes=True)
    del files["a/0002.json"]
    assert_restorable(pod, machine, files)
    machine.run("remove", "wrong", yes=True)
    assert keys(hub) == []


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("moment", range(2))
def test_of_two_writers_of_one_path_at_most_one_passes_and_has_its_bytes_there(hub, pod, moment, overwrite):
    """The first is held at its intent, or at its files, while the second runs from start to end."""
    hub.create_repo("lab/b", repo_type="bucket", private=True)
    first, second = (pod({"w.bin": tensor(number)}) for number in (1, 2))
    batches, is_held, may_go_on = itertools.count(), threading.Event(), threading.Event()

    def hold():
        is_held.set()
        may_go_on.wait(60)

    before(hub, "bucket-batch", hold, when=lambda request: next(batches) == moment)
    slow = first.start("apply", "--retry-budget", "3", *["--overwrite"] * overwrite)
    assert is_held.wait(60)
    passed = {2: second.apply(expect=None, retry_budget=1).exit_code == 0}
    may_go_on.set()
    slow.communicate(timeout=60)
    passed[1] = slow.returncode == 0
    [winner] = [number for number in passed if passed[number]]
    assert held(hub, "w.bin") == tensor(winner)


def test_the_intent_of_a_dead_writer_holds_up_only_other_bytes_and_only_for_a_while(hub, pod, monkeypatch):
    hub.create_repo("lab/b", repo_type="bucket", private=True)
    refuse(hub, "bucket-batch", Reply.gateway(502), times=None, when=writes("w.bin"))
    dead = pod({"w.bin": tensor(1)})
    dead.apply(expect=5, retry_budget=0)
    hub.intercept = None
    other = pod({"w.bin": tensor(2)})
    assert "another writer is at work" in str(other.apply(expect=5, retry_budget=0.3).problems[0])
    monkeypatch.setattr("uploader.hub.bucket_writing.LAPSES_AFTER_SECONDS", 0)
    other.apply()
    assert keys(hub) == ["r/w.bin"]


def test_a_file_that_is_recorded_anew_while_it_is_being_removed_stays(hub, pod):
    files = {"w.bin": tensor(1), "keep": b"1"}
    machine, other = pod(files), pod({"w.bin": tensor(1), "more": b"2"})
    machine.apply()
    before(hub, "bucket-batch", lambda: other.cli("apply", "--partial").check_returncode())
    machine.run("remove", "not needed", only="w.bin", yes=True)
    assert held(hub, "w.bin") == tensor(1)


def test_a_part_of_a_file_is_not_read_from_what_has_replaced_it(hub, pod, monkeypatch):
    machine = pod({"w.bin": tensor(1, 20_000_000)}, artifacts=everything(mutable=True))
    machine.apply()
    monkeypatch.setenv("UPLOADER_MANIFESTS", str(machine.folder))
    with fsspec.open("uploader://r/w.bin", skip_instance_cache=True) as file:
        file.seek(100)
        assert file.read(10) == tensor(1, 20_000_000)[100:110]
        machine.write({"w.bin": tensor(2, 20_000_000)})
        machine.apply()
        file.seek(15_000_000)
        with pytest.raises(Exception, match="replaced"):
            file.read(10)
