import os
import threading

import pytest

from tests.disk.helpers import Pass, failing, kinds, mapped, outputs_of
from uploader import UploaderError
from uploader.disk.delete import delete_if_unchanged, remove_emptied_folder
from uploader.disk.open_files import OpenFiles
from uploader.watchdog import Watchdog


def delete(done, path):
    return delete_if_unchanged(done.outputs.roots, path, done.hasher)


def test_bytes_that_changed_with_no_time_moving_are_kept_and_sent_next_time(pod, monkeypatch):
    monkeypatch.setattr(OpenFiles, "look", lambda on_process: OpenFiles("blind"))
    machine = pod({"d/array": bytes(4096)})
    with mapped(machine.root / "d/array") as memory:
        done = Pass(machine)
        memory[2] = 2
    assert kinds([delete(done, "d/array")]) == [("changed", "d/array")]
    again = Pass(machine)
    assert (again.read, delete(again, "d/array"), os.listdir(machine.root / "d")) == (["d/array"], None, [])


def test_a_file_that_is_open_for_writing_stays_until_it_is_closed(pod):
    machine = pod({"log": b"1"})
    done = Pass(machine)
    with open(machine.root / "log", "ab"):
        kept = delete(done, "log")
    assert (kept.kind, kept.is_warning, os.listdir(machine.root)) == ("still-open", True, ["log"])
    assert (delete(Pass(machine), "log"), os.listdir(machine.root)) == (None, [])


def test_a_deletion_that_freezes_ends_and_removes_nothing_later(pod, monkeypatch):
    machine, thawed, threads, real = pod({"a": b"1"}), threading.Event(), [], os.lstat
    done = Pass(machine)
    monkeypatch.setattr("uploader.watchdog._SHORTEST_DEADLINE", 0.1)
    done.hasher.watchdog = Watchdog(0.1)

    def frozen(path, *, dir_fd=None):
        if dir_fd is not None:
            threads.append(threading.current_thread())
            thawed.wait(60)
        return real(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "lstat", frozen)
    with pytest.raises(UploaderError, match="while a file was deleted") as caught:
        delete(done, "a")
    thawed.set()
    threads[0].join(60)
    assert (caught.value.exit_code, os.listdir(machine.root)) == (4, ["a"])


def test_only_a_folder_that_holds_nothing_is_removed(pod, monkeypatch):
    machine = pod({"holds/deep/file": b"1"})
    for folder in ("up/empty/a/b", "up/empty/c", "holds/a", "linking", "target/inner", "denied"):
        (machine.root / folder).mkdir(parents=True)
    (machine.root / "link").symlink_to("target")
    (machine.root / "linking/link").symlink_to("../target")
    before, outputs = set(machine.root.rglob("*")), outputs_of(machine)
    for folder in ("up/empty", "holds", "holds/deep/file", "link", "link/inner", "linking", "absent", ""):
        assert remove_emptied_folder(outputs, folder) is None
    removed = {str(path.relative_to(machine.root)) for path in before - set(machine.root.rglob("*"))}
    assert removed == {"up/empty", "up/empty/a", "up/empty/a/b", "up/empty/c"}
    failing(monkeypatch, "rmdir", "denied")
    assert kinds([remove_emptied_folder(outputs, "denied")]) == [("local-write", "denied/")]
