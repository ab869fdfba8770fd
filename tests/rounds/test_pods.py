"""Uploading as the run goes, from several processes and several pods."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import (
    MODELS,
    PROJECT,
    assert_true_record,
    before,
    data_files,
    everything,
    leave_room,
    named,
    record_files,
    refuse,
    requests,
    stored_bytes,
    tensor,
    texts,
    tree,
)
from uploader.sandbox import Reply

pytestmark = [pytest.mark.hub, pytest.mark.rules]


def test_eight_processes_take_turns_and_lose_no_record(hub, pod):
    cells = {f"c{n}": texts(3, f"c{n}") | {f"c{n}/w.bin": tensor(n)} for n in range(8)}
    files = {path: content for cell in cells.values() for path, content in cell.items()}
    machine = pod(files | {"unfinished/x.json": b"{"}, artifacts=[{"name": "cells", "files": "c?/"}])
    processes = [machine.start("apply", "--only", f"{cell}/") for cell in cells]
    assert [process.communicate(timeout=120)[0].splitlines()[-1] for process in processes] == [
        "verdict: PASS disk=4 matched=4 scope=only"
    ] * 8
    assert [request.status for request in requests(hub, "commit")] == [200] * 8
    assert_true_record(hub, machine, files)
    assert machine.resolved()["complete"] is False

    shutil.rmtree(machine.root / "unfinished")
    machine.write(texts(1, "c9"))
    result = machine.apply()
    assert (result.sent_files, result.matched, result.complete) == (1, 33, True)
    machine.apply(only="c0/")
    assert machine.resolved()["complete"] is True


def test_a_slow_transfer_gives_its_turn_to_another_process(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.upload.sender.TEXT_WAITS_SECONDS", 0.1)
    machine, others = pod({"a/w.bin": tensor(1)} | texts(1, "b")), []
    before(hub, "lfs-put", lambda: others.append(machine.cli("apply", "--only", "b/").returncode))
    machine.apply(only="a/")
    assert (others, set(machine.statuses())) == ([0], {"a/w.bin", "b/0000.json"})


def test_selections_intersect_and_matching_nothing_is_an_error(hub, pod):
    artifacts = [{"name": "json", "files": "**/*.json"}, {"name": "txt", "files": "**/*.txt"}]
    machine = pod({"a/1.json": b"1", "a/1.txt": b"2", "b/1.json": b"3", "a/stray": b"4"}, artifacts=artifacts)
    machine.apply(only="a/", artifact="json")
    assert data_files(hub) == ["r/a/1.json"]
    assert named(machine.apply(expect=4, only="a/"), "undeclared") == ["a/stray"]
    assert "`typo/` matches no" in machine.apply(expect=4, only=["b/", "typo/"]).problems[0].message
    machine.apply(expect=2, artifact="typo")


def test_what_is_missing_is_judged_on_the_union_of_the_pods(hub, pod):
    artifacts = [
        {"name": "a", "files": "a/", "count": 2},
        {"name": "b", "files": "b/", "expect": ["b/0000.json"]},
    ]
    first = pod({"a/0000.json": b"1"}, artifacts=artifacts)
    first.apply(expect=4)
    first.apply(expect=4, require="a")
    assert not requests(hub, "commit")
    assert first.apply(partial=True).complete is False
    second = pod({"a/0001.json": b"2"} | texts(1, "b"), artifacts=artifacts)
    assert second.apply().complete
    assert len(second.rows()) == 3
    assert first.apply().commits == 0


@pytest.mark.parametrize("layout", ["plain", "packed", "two repos"])
def test_of_two_pods_that_race_one_fails_and_neither_version_is_lost(hub, pod, layout):
    keys = {"artifacts": everything(pack=layout == "packed")}
    slow, quick, codes = pod({"x": b"slow"}, **keys), pod({"x": b"quick"}, **keys), []

    def overtake():
        leave_room(hub, 0 if layout == "two repos" else 100)
        codes.append(quick.cli("apply", "--delete", "--partial").returncode)
        hub.pad("lab/data", -100)

    before(hub, "commit", overtake)
    assert named(slow.apply(expect=6, delete=True, partial=True), "conflict") == ["x"]
    assert (codes, tree(slow.root)) == ([0], {"x": b"slow"})

    reader = pod(**keys)
    versions = [each.file.to_json() for each in reader.run("locate", "x", expect=6).files]
    assert {stored_bytes(hub, row, row["revision"]) for row in versions} == {b"slow", b"quick"}
    assert named(reader.verify(expect=7), "conflict") == ["x"]
    slow.apply(overwrite=True)
    assert reader.fetched() == {"x": b"slow"}
    quick.write({"x": b"quick"})
    quick.apply(expect=6)


def test_two_pods_that_merge_the_same_record_lose_nothing(hub, pod):
    pod(texts(1)).apply()
    leave_room(hub, 2)
    slow, quick = pod(texts(1, "b") | texts(3, "big")), pod(texts(1, "c") | texts(3, "large"))
    deletes_a_record = {"when": lambda request: b"deletedFile" in request.body}
    before(hub, "commit", lambda: quick.cli("apply", "--partial").check_returncode(), **deletes_a_record)
    slow.apply(partial=True)
    assert pod().verify().matched == 9


def test_delete_takes_only_what_is_verified_and_meant_to_go(hub, pod, tmp_path):
    artifacts = [
        {"name": "state", "files": "state", "mutable": True},
        {"name": "kept", "files": "kept", "keep_local": True},
        {"name": "rest", "files": "d/", "follow_symlinks": True},
    ]
    files = {
        name: name.encode() for name in ("state", "kept", "d/goes", "d/target", "d/x.log", "d/.env", "stray")
    }
    rules = {
        "discard": [{"files": "**/*.pt", "reason": "big"}],
        "ignore": [{"files": "**/*.log", "reason": "log"}],
    }
    machine = pod(files | {"d/x.pt": tensor(1), "d/twin": b"twin"}, artifacts=artifacts, **rules)
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_bytes(b"outside")
    (machine.root / "d/link").symlink_to("target")
    (machine.root / "d/away").symlink_to(tmp_path / "outside")
    os.link(machine.root / "d/twin", machine.root / "d/hard")
    present = set(tree(machine.root))
    result = machine.apply(expect=4, delete=True, keep_going=True)
    assert (
        sorted(result.deleted) == sorted(present - set(tree(machine.root))) == ["d/goes", "d/hard", "d/twin"]
    )
    assert (tmp_path / "outside/file").read_bytes() == hub.read("lab/data", "r/d/away/file")


def test_nothing_is_deleted_unless_the_records_could_be_read_last(hub, pod):
    refuse(hub, "tree", Reply.gateway(503), None, lambda request: requests(hub, "commit"))
    machine = pod(texts(2))
    machine.apply(expect=5, delete=True, retry_budget=0)
    assert tree(machine.root) == texts(2)


def test_a_tree_that_was_moved_off_the_pod_is_finished_from_there(hub, pod, tmp_path):
    files = texts(2) | texts(2, "b")
    machine, other = pod(files), pod()
    machine.apply(only="a/")
    machine.root.rename(tmp_path / "volume")
    elsewhere = tmp_path / "elsewhere.json"
    done = other.cli("apply", "--root", tmp_path / "volume", "--resolved", elsewhere, "--json")
    assert (done.returncode, json.loads(done.stdout)["sent_files"]) == (0, 2)
    assert not other.resolved_path.exists()
    other.resolved_path = elsewhere
    assert_true_record(hub, other, files)


def test_a_checkpoint_loop_leaves_a_round_that_passes(hub, pod):
    each = {"dir": "step_*", "has": ["w.safetensors", "config.json"], "count": 2}
    machine = pod(repos=MODELS, artifacts=everything(each=each))
    for step in range(2):
        machine.write({f"step_{step}/w.safetensors": tensor(step), f"step_{step}/config.json": b"{}"})
        machine.apply(only=f"step_{step}/", delete=True)
        assert tree(machine.root) == {}
    machine.apply(only="step_1/", delete=True)
    machine.plan()
    machine.forget()
    result = machine.apply()
    assert (result.matched, result.commits, result.complete) == (4, 1, True)
    assert machine.apply().commits == 0


@pytest.mark.parametrize("hub_refuses", [False, True])
def test_the_pods_recipe_terminates_only_when_all_is_safe(hub, tmp_path, hub_refuses):
    shutil.copytree(PROJECT / "examples/pod", tmp_path / "pod")
    refuse(
        hub,
        "lfs-batch",
        Reply.error(403, "Private repository storage limit reached"),
        None if hub_refuses else 0,
        when=lambda request: bool(tree(tmp_path / "pod/out")),
    )
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    line = [tmp_path / "pod/run.sh", f"touch {tmp_path}/terminated"]
    done = subprocess.run(line, env=environment, check=False)
    assert (done.returncode, (tmp_path / "terminated").exists()) == ((6, False) if hub_refuses else (0, True))
    written = tree(tmp_path / "pod/out")
    assert (len(written), len(data_files(hub))) == (9, 3)
    if not hub_refuses:
        shutil.rmtree(tmp_path / "pod/out")
        assert (subprocess.check_output(line, env=environment), tree(tmp_path / "pod/out")) == (b"", written)


def test_apply_escalates_while_gpus_idle_and_notifies_when_it_fails(hub, pod, tmp_path, monkeypatch):
    for name, body in {
        "nvidia-smi": "printf '0\\n0\\n'",
        "notifier": f'echo "$1" >> {tmp_path}/sent',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    machine = pod(texts(1) | {"stray": b"1"}, artifacts=[{"name": "a", "files": "a/"}])

    def await_escalation():
        deadline = time.monotonic() + 30
        while not any(
            "left to upload: 1 file" in line.lower() and "gpu-idle" in line for line in machine.said
        ):
            assert time.monotonic() < deadline, machine.said
            time.sleep(0.05)

    waited = before(hub, "commit", await_escalation)
    machine.apply(
        expect=4, keep_going=True, interval=0.05, idle_after=0.1, gpu_price=44, notify_cmd="notifier"
    )
    assert [request.status for request in requests(hub, "commit")] == [200, 200]
    assert len(waited) == 1
    assert any(line.startswith("[gpu-idle-escalation]") for line in machine.said)
    assert "Do not delete the pod" in (tmp_path / "sent").read_text()


def test_a_final_apply_beside_one_that_deletes_passes(hub, pod):
    machine, final = pod(texts(2) | texts(2, "b")), []

    def start_the_final_one():
        final.append(machine.start("apply"))
        assert any("waiting for another uploader" in line for line in final[0].stderr)

    before(hub, "commit", start_the_final_one)
    machine.apply(only="a/", delete=True)
    assert (
        final[0].communicate(timeout=60)[0].splitlines()[-1] == "verdict: PASS disk=4 matched=4 scope=round"
    )


def test_deleted_files_whose_record_was_lost_are_recorded_again(hub, pod):
    artifacts = [{"name": "packed", "files": "b/", "pack": True}, *everything(split=True)]
    files = texts(1) | texts(2, "b") | {"long.jsonl": b"a line\n" * 1_400_000}
    machine = pod(files, artifacts=artifacts)
    machine.apply(delete=True)
    hub.put("lab/data", delete=record_files(hub))
    assert machine.apply().commits == 1
    assert pod(artifacts=artifacts).fetched() == files


def test_a_deleted_file_is_not_replaced_by_a_mutable_rival(hub, pod):
    artifacts = [{"name": name, "files": f"{name}/", "strip": name, "mutable": name == "b"} for name in "ab"]
    machine = pod({"a/x": b"first"}, artifacts=artifacts)
    machine.apply(artifact="a", delete=True)
    machine.write({"b/x": b"second"})
    assert named(machine.apply(expect=4), "collision") == ["a/x", "b/x"]
    assert machine.fetched(unfinished=True) == {"a/x": b"first"}


@pytest.mark.parametrize("at_first", [b"first", b"other"])
def test_a_mutable_file_replaces_no_file_of_another_round(hub, pod, at_first):
    artifacts = everything(prefix="shared", mutable=True)
    first, second = (
        pod({"x": b"first"}, round="one", artifacts=artifacts),
        pod(round="two", artifacts=artifacts),
    )
    first.apply()
    second.write({"x": at_first})
    second.apply(expect=0 if at_first == b"first" else 6)
    second.write({"x": b"second"})
    assert named(second.apply(expect=6), "conflict") == ["x"]
    first.verify()


@pytest.mark.sweep
def test_sixteen_pods_fill_repo_after_repo_and_lose_nothing(hub, pod):
    hub.max_files = lambda repo_type, repo_id: 20
    processes = [pod(texts(4, f"w{n}")).start("apply", "--partial") for n in range(16)]
    outputs = [process.communicate(timeout=200) for process in processes]
    assert [process.returncode for process in processes] == [0] * 16, outputs
    assert pod().verify().matched == 64


def test_a_pod_that_meets_a_full_repo_waits_and_goes_straight_to_the_newest(hub, pod, monkeypatch):
    hub.max_files = lambda repo_type, repo_id: 6
    waits = []
    monkeypatch.setattr("uploader.upload.repos.random.uniform", lambda least, most: waits.append(most) or 0)

    def others_fill_two_repos():
        for name, count in (("first", 4), ("second", 4), ("third", 1)):
            assert pod(texts(count, name)).cli("apply", "--partial").returncode == 0
        hub.requests.clear()

    late = pod(texts(2, "late"))
    before(hub, "commit", others_fill_two_repos)
    late.apply(partial=True)
    assert [(request.repo, request.status) for request in requests(hub, "commit")] == [("lab/data-3", 200)]
    [longest_wait] = waits
    assert longest_wait > 0
