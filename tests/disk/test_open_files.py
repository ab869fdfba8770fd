import os
import subprocess
import sys

import pytest

from tests.disk.helpers import failing
from uploader.disk.open_files import OpenFiles

# It maps through libc, since Python's own `mmap` would keep a descriptor.
HOLDER = """
import ctypes, mmap, os, sys
held = [open("written", "w"), open("appended", "a"), open("updated", "r+"), open("read")]
for name, protection, flags in [
    ("mapped", mmap.PROT_WRITE, mmap.MAP_SHARED),
    ("mapped to read", mmap.PROT_READ, mmap.MAP_SHARED),
    ("mapped in private", mmap.PROT_WRITE, mmap.MAP_PRIVATE),
]:
    with open(name, "r+b") as file:
        assert ctypes.CDLL(None).mmap(None, 1, protection, flags, file.fileno(), ctypes.c_long(0)) != -1
print(flush=True)
sys.stdin.read()
"""
WRITABLE = ["written", "appended", "updated", "mapped"]
OTHERS = ["read", "mapped to read", "mapped in private", "closed"]


def open_among(paths):
    found = OpenFiles.look()
    return [path for path in paths if found.has(str(path), path.stat().st_ino)]


def test_only_what_a_process_can_write_to_is_open_under_any_of_its_names(tmp_path):
    for name in WRITABLE + OTHERS:
        (tmp_path / name).write_text("x")
        os.link(tmp_path / name, tmp_path / f"{name} too")
    paths = sorted(tmp_path.iterdir())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], cwd=tmp_path, **pipes) as holder:
        assert holder.stdout.readline()
        assert {path.name for path in open_among(paths)} == {n + s for n in WRITABLE for s in ("", " too")}
    assert open_among(paths) == []


def test_an_inode_number_alone_is_no_match_and_a_path_alone_is(tmp_path):
    (tmp_path / "closed").touch()
    with open(tmp_path / "open", "w") as file:
        found = OpenFiles.look()
        assert not found.has(str(tmp_path / "closed"), os.fstat(file.fileno()).st_ino)
        assert found.has(str(tmp_path / "open"), 0)


@pytest.mark.parametrize(("ending", "cause"), [("/proc", "/proc cannot"), ("/fd", "cannot be looked into")])
def test_processes_that_cannot_be_seen_are_admitted(monkeypatch, ending, cause):
    failing(monkeypatch, "listdir", ending)
    assert cause in OpenFiles.look().blind_spot


def test_there_is_no_blind_spot_where_all_can_be_seen(tmp_path, monkeypatch):
    for folder in ("1/fd", "self/ns"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "1/maps").touch()
    monkeypatch.setattr("uploader.disk.open_files._PROC", str(tmp_path))
    for namespace, is_blind in [("pid:[4026531836]", False), ("pid:[4026532999]", True)]:
        (tmp_path / "self/ns/pid").symlink_to(namespace)
        assert bool(OpenFiles.look().blind_spot) is is_blind
        (tmp_path / "self/ns/pid").unlink()
