"""Which root is an attempt's own, and what `apply` may do in the others."""

import shutil
import subprocess

import pytest

import uploader
from tests.rounds.reader import assert_restorable, one_worker, reader_of  # noqa: F401
from tests.support import before, data_files, everything, named, outcome, requests, tensor, texts, tree

pytestmark = [pytest.mark.hub, pytest.mark.rules]


def identity_of(machine):
    [file] = (path for path in (machine.root / ".uploader").iterdir() if len(path.name) == 24)
    return file


def test_the_identity_needs_no_rule_hides_from_git_and_is_not_uploaded(hub, pod, tmp_path):
    machine = pod(texts(1), artifacts=[{"name": "a", "files": "a/"}])
    machine.cli("apply", "--sandbox", tmp_path / "rehearsal").check_returncode()
    assert (machine.apply().sent_files, machine.apply().commits, data_files(hub)) == (1, 0, ["r/a/0000.json"])
    subprocess.run(["git", "init", "-q"], cwd=machine.folder, check=True)
    status = ["git", "status", "--porcelain", "--untracked-files", "out"]
    assert subprocess.check_output(status, cwd=machine.folder, text=True) == "?? out/a/0000.json\n"


def test_the_state_folder_stands_in_where_the_root_cannot_be_written(hub, pod):
    machine = pod({"a": b"1", ".uploader": b"in the way"}, artifacts=everything(mutable=True))
    machine.apply(only="a", delete=True)
    machine.write({"a": b"2"})
    machine.apply(only="a")
    assert pod().fetched(unfinished=True) == {"a": b"2"}


@pytest.mark.parametrize("harm", ["cut short", "emptied", "altered", "stale"])
def test_a_damaged_or_stale_identity_counts_as_another_attempt_and_deletes_nothing(hub, pod, harm):
    machine = pod(texts(3), artifacts=everything(mirror=True))
    machine.apply()
    file, stale = identity_of(machine), identity_of(machine).read_bytes()
    machine.write(texts(4))
    machine.apply()
    content = file.read_bytes()
    file.write_bytes(
        {"cut short": content[:-9], "emptied": b"", "altered": content + b" ", "stale": stale}[harm]
    )
    (machine.root / "a/0000.json").unlink()
    machine.write(new := texts(1, "b"))
    [problem] = machine.apply(expect=6).problems
    assert (problem.kind, "not current" in problem.message) == ("other-attempt", True)
    assert_restorable(pod, machine, texts(4))
    machine.apply(take_over=True)
    assert_restorable(pod, machine, texts(4) | new)


@pytest.mark.parametrize("form", ["plain", "packed", "split"])
def test_fresh_leaves_just_the_second_try(hub, pod, monkeypatch, form):
    monkeypatch.setattr("uploader.limits.SPLIT_ABOVE_BYTES", 10)
    monkeypatch.setattr("uploader.limits.PART_BYTES", 10)
    artifacts = everything(pack=form == "packed", split=form == "split", expect=["same"])
    first = {
        "same": b"1",
        "changed": b"a line\n" * 9,
        "gone": b"a line\n" * 3,
        "file": b"1",
        "folder/x": b"1",
    }
    pod(first, artifacts=artifacts).apply()
    second = {"changed": b"other\n" * 3, "file/x": b"2", "folder": b"2"}
    machine = pod(second, artifacts=artifacts)
    assert named(machine.apply(expect=6), "other-attempt") == [None]
    assert named(machine.apply(expect=4, fresh=True), "missing") == ["same"]
    assert_restorable(pod, machine, first)
    machine.write({"same": b"1"})
    machine.apply(fresh=True)
    assert_restorable(pod, machine, second | {"same": b"1"})
    uploader.unpack("lab/data", "r", machine.folder / "unpacked")
    assert tree(machine.folder / "unpacked") == second | {"same": b"1"}
    assert machine.apply().commits == 0


def test_the_same_fresh_command_again_keeps_what_it_has_deleted(hub, pod):
    pod({"old": b"1"}).apply()
    machine = pod(texts(1) | texts(1, "b"))
    for cell in ("a/", "b/"):
        machine.apply(fresh=True, only=cell, delete=True)
    for _ in range(2):
        machine.apply(fresh=True, delete=True)
    assert_restorable(pod, machine, texts(1) | texts(1, "b"))


def test_fresh_for_one_job_leaves_the_others_and_what_they_share(hub, pod):
    for job in "ab":
        pod({job: b"1", "config": b"same"}).apply(job=job)
    machine = pod({"c": b"2"})
    machine.apply(job="b", expect=6)
    machine.apply(job="b", fresh=True)
    assert_restorable(pod, machine, {"a": b"1", "c": b"2", "config": b"same"})


def test_mirror_removes_no_file_of_another_pod_and_none_that_delete_took(hub, pod):
    first, second = pod({"d/a": b"1", "d/taken": b"1", "d/both": b"1"}), pod({"d/b": b"2", "d/both": b"1"})
    first.apply(only="d/taken", delete=True)
    for machine in (first, second):
        machine.declare(artifacts=everything(mirror=True))
        machine.apply(partial=True)
    files = {"d/a": b"1", "d/b": b"2", "d/taken": b"1"}
    for machine, left in ((second, files | {"d/both": b"1"}), (first, files)):
        (machine.root / "d/both").unlink()
        machine.apply(partial=True)
        assert_restorable(pod, machine, left)


def test_keep_last_removes_no_checkpoint_of_another_pod(hub, pod):
    artifacts = everything(keep_last={"dir": "ck-*", "count": 1})
    files = [{f"ck-{step}/w.bin": tensor(step)} for step in (1, 2)]
    for some in files:
        machine = pod(some, artifacts=artifacts)
        machine.apply(partial=True)
    assert_restorable(pod, machine, files[0] | files[1])


def test_a_complete_round_that_gains_an_undeclared_file_fails_everywhere(hub, pod):
    machine = pod(texts(1), artifacts=[{"name": "a", "files": "a/"}])
    machine.apply()
    machine.write({"stray": b"1"} | texts(2))
    assert (machine.apply(expect=4).commits, machine.apply(expect=4).commits) == (1, 0)
    assert (reader_of(pod, machine).verify(expect=7).state, data_files(hub)) == ("failed", ["r/a/0000.json"])
    (machine.root / "stray").unlink()
    assert machine.apply().state == "complete"


@pytest.mark.parametrize(
    ("keys", "first", "second"),
    [
        ({"round": "{m}_{t}"}, {"m": "llama_chat", "t": "math"}, {"m": "llama", "t": "chat_math"}),
        ({"artifacts": everything(prefix="{m}/{t}")}, {"m": "a", "t": "1"}, {"m": "a", "t": "2"}),
    ],
)
def test_other_values_are_another_attempt_for_writers_and_readers(hub, pod, keys, first, second):
    keys = {"params": {"m": None, "t": None}, **keys}
    pod({"x": b"first"}, **keys).apply(params=first)
    machine = pod({"x": b"second"}, **keys)
    results = [
        machine.apply(expect=6, params=second, partial=True),
        machine.verify(expect=6, params=second),
        machine.run("fetch", machine.folder / "to", expect=6, params=second),
        machine.run("remove", "why", yes=True, expect=6, params=second),
        outcome(uploader.read_file, machine.manifest, "x", params=second),
    ]
    assert [named(result, "other-attempt") for result in results] == [[None]] * 5
    assert machine.fetched(params=first) == {"x": b"first"}


def test_a_root_with_every_path_is_current_and_one_with_nothing_new_only_verifies(hub, pod):
    artifacts = [{"name": "state", "files": "state", "mutable": True}, *everything()]
    machine = pod({"a": b"1", "state": b"1"}, artifacts=artifacts)
    machine.apply()
    copy, part = pod(tree(machine.root), artifacts=artifacts), pod({"a": b"1"}, artifacts=artifacts)
    assert [copy.apply(delete=True).commits, part.apply().commits] == [0, 0]
    part.write({"b": b"2"})
    part.apply(expect=6)
    copy.write({"state": b"2"})
    copy.apply()
    assert_restorable(pod, machine, {"a": b"1", "state": b"2"})


def test_a_whole_pass_finishes_pods_that_only_handed_files_over(hub, pod):
    pod(texts(1)).apply(only="a/", delete=True)
    machine = pod(texts(1, "b"))
    assert machine.apply().state == "complete"
    assert named(pod(texts(1, "c")).apply(only="c/", expect=6), "other-attempt") == [None]


@pytest.mark.parametrize("way", ["fresh", "take_over"])
def test_two_attempts_that_land_at_once_do_not_complete_the_round(hub, pod, way):
    first, second = pod({"a": b"1"}), pod({"b": b"2"})
    before(hub, "commit", lambda: first.cli("apply").check_returncode())
    assert named(second.apply(expect=6), "other-attempt") == [None]
    assert reader_of(pod, first).verify(expect=7).state == "open"
    second.apply(**{way: True})
    assert_restorable(pod, first, {"b": b"2"} | ({} if way == "fresh" else {"a": b"1"}))


def test_a_pass_that_was_continued_while_it_sent_leaves_no_trace(hub, pod):
    artifacts = everything(mutable=True)
    sleeper = pod({"state": b"1"}, artifacts=artifacts)
    sleeper.apply(settled=True, settle=0)
    successor = pod({"state": b"successor"}, artifacts=artifacts)
    sleeper.write({"state": b"late", "late": b"late"})
    before(hub, "preupload", lambda: successor.cli("apply").check_returncode())
    assert None in named(sleeper.apply(expect=6), "other-attempt")
    assert_restorable(pod, successor, {"state": b"successor"})


def test_removing_a_round_ends_its_attempts(hub, pod):
    machine = pod(texts(1) | {"stray": b"1"}, artifacts=[{"name": "a", "files": "a/"}])
    machine.apply(expect=4, keep_going=True)
    assert reader_of(pod, machine).run("remove", "start again", yes=True).state == "empty"
    shutil.rmtree(machine.root)
    machine.write(texts(1, salt="new"))
    machine.apply()
    assert_restorable(pod, machine, texts(1, salt="new"))


@pytest.mark.parametrize(
    "options",
    [
        {"partial": True, "fresh": True},
        {"require": "all", "take_over": True},
        {"fresh": True, "take_over": True},
        {"job": ""},
        {"job": "a\nb"},
    ],
)
def test_flags_that_do_not_go_together(hub, pod, options):
    pod(texts(1)).apply(expect=2, **options)
    assert requests(hub, "commit") == []
