"""The disk and the process misbehave."""

import errno
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.disk.helpers import mapped
from tests.support import (
    PROJECT,
    before,
    data_files,
    fake_token,
    named,
    on,
    requests,
    tensor,
    texts,
    tree,
)

pytestmark = [pytest.mark.hub, pytest.mark.rules]


def rewrite_in_place(path):
    status = path.stat()
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


CHANGES = {
    "grows": lambda path: path.write_bytes(path.read_bytes() + b"more"),
    "rewritten": rewrite_in_place,
    "vanishes": Path.unlink,
}


@pytest.mark.parametrize("moment", ["paths-info", "preupload", "commit"])
def test_a_file_that_changes_is_named_and_the_record_stays_true(hub, xet, pod, moment):
    kinds = {"plain/{}.txt": b"text", "plain/{}.bin": tensor(1), "packed_in/{}.txt": b"member"}
    changing = {
        name.format(how): (content + how.encode(), how) for name, content in kinds.items() for how in CHANGES
    }
    artifacts = [
        {"name": "packed", "files": "packed_in/", "pack": True},
        {"name": "plain", "files": "plain/"},
    ]
    steady = {"plain/steady": b"1", "packed_in/steady": b"2"}
    machine = pod({path: content for path, (content, _) in changing.items()} | steady, artifacts=artifacts)
    before(hub, moment, lambda: [CHANGES[how](machine.root / path) for path, (_, how) in changing.items()])
    assert named(machine.apply(expect=4, delete=True), "changed") == sorted(changing)
    assert len(tree(machine.root)) == 6
    fetched = pod(artifacts=artifacts).fetched(unfinished=True)
    assert steady.items() <= fetched.items()
    assert all(fetched[path] == changing[path][0] for path in fetched.keys() - steady.keys())


def test_a_file_that_appears_during_the_run_fails_it(hub, pod):
    machine = pod(texts(1), ignore=[{"files": "*.log", "reason": "logs"}])
    before(hub, "commit", lambda: machine.write({"late.json": b"1", "late.log": b"2"}))
    assert named(machine.apply(expect=4), "changed") == ["late.json"]
    assert machine.resolved()["complete"] is False


def test_what_cannot_be_read_is_named_and_the_rest_lands(hub, pod, monkeypatch):
    def denied(real):
        def call(path, *arguments, **options):
            if str(path).endswith("locked"):
                raise PermissionError(errno.EACCES, "Permission denied")
            return real(path, *arguments, **options)

        return call

    machine = pod({"fine": b"1", "a/locked": b"2", "locked/x": b"3"})
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", denied(os.scandir))
        patch.setattr(os, "open", denied(os.open))
        result = machine.apply(expect=4)
    assert (named(result, "unreadable"), data_files(hub)) == (["a/locked", "locked"], ["r/fine"])


def test_a_disk_that_never_answers_ends_the_run(hub, pod, monkeypatch):
    over = threading.Event()
    monkeypatch.setattr("uploader.watchdog._SHORTEST_DEADLINE", 0.1)
    monkeypatch.setattr("uploader.disk.hasher.digest_file", lambda *arguments, **options: over.wait(60))
    result = pod(texts(1)).apply(expect=4, stall_timeout=1.5)
    over.set()
    assert "gave no answer" in result.problems[0].message


def test_descriptors_stay_bounded(hub, pod):
    machine = pod(texts(100) | {f"t/{n}.bin": tensor(n, 70_000) for n in range(100)})
    done = machine.cli("apply", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)))
    assert (done.returncode, len(data_files(hub))) == (0, 200)


def test_a_full_disk_keeps_the_old_resolved_manifest_and_the_upload_goes_on(hub, pod, monkeypatch):
    machine = pod(texts(1))
    machine.apply()
    old = machine.resolved_path.read_bytes()
    machine.write(texts(2))
    shutil.rmtree(machine.cache)
    machine.cache.write_text("a file, so that no state can be kept")

    def no_space(descriptor):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    monkeypatch.setattr("uploader.disk.atomic.os.fsync", no_space)
    assert "Disk quota exceeded" in machine.apply(expect=4).problems[0].message
    assert (machine.resolved_path.read_bytes(), len(data_files(hub))) == (old, 2)
    assert sorted(path.name for path in machine.folder.iterdir()) == [
        "artifacts.resolved.json",
        "artifacts.yaml",
        "cache",
        "out",
    ]


def test_damaged_local_state_is_set_aside_or_rebuilt(hub, pod):
    machine = pod(texts(2), root=".", ignore=[{"files": "cache/", "reason": "state"}])
    machine.apply()
    good = machine.rows()
    machine.resolved_path.write_text('{"version": 1, "round"')
    for cached in [*machine.cache.rglob("*.sqlite")]:
        cached.write_bytes(b"garbage" * 1000)
    machine.verify(expect=3)
    assert [warning.kind for warning in machine.apply().warnings] == ["resolved"]
    assert (machine.folder / "artifacts.resolved.json.set-aside-1").read_text() == '{"version": 1, "round"'
    assert (machine.rows(), len(requests(hub, "commit"))) == (good, 1)
    machine.resolved_path.write_text('{"version": 2}')
    machine.apply(expect=3)
    assert machine.resolved_path.read_text() == '{"version": 2}'


def state_and_parent(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[:2]
    except (FileNotFoundError, ProcessLookupError):
        return ["gone", ""]


def children_of(process):
    return [
        pid
        for pid in filter(str.isdigit, os.listdir("/proc"))
        if state_and_parent(pid)[1] == str(process.pid)
    ]


def is_running(pid):
    return state_and_parent(pid)[0] not in ("gone", "Z")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_records_progress_and_leaves_no_process(hub, xet, pod, number):
    machine = pod(texts(999) | {"t/w.safetensors": tensor(1)})
    over = threading.Event()
    on(hub, "xet-xorb", lambda request, proceed: over.wait(60) and None)
    process = machine.start("apply", "--json")
    assert any("999/1,000 files verified" in line for line in process.stderr)
    workers = children_of(process)
    process.send_signal(number)
    stdout, _ = process.communicate(timeout=30)
    deadline = time.monotonic() + 30
    while any(map(is_running, workers)) and time.monotonic() < deadline:
        time.sleep(0.05)
    over.set()
    assert workers
    assert not any(map(is_running, workers))
    if number != signal.SIGKILL:
        assert (process.returncode, json.loads(stdout)["verdict"]) == (128 + number, "INTERRUPTED")
        assert Counter(machine.statuses().values()) == {"uploaded": 999, "pending": 1}
    hub.intercept = None
    assert machine.apply().sent_files == 1


def test_a_write_through_a_mapping_is_sent_before_the_file_is_deleted(hub, pod):
    machine = pod({"array.npy": bytes(4096)})
    with mapped(machine.root / "array.npy") as memory:
        assert named(machine.apply(expect=4, delete=True), "still-open") == ["array.npy"]
        memory[2] = 2
    files = tree(machine.root)
    assert machine.apply(delete=True).deleted == ["array.npy"]
    assert pod().fetched() == files


def test_a_token_that_was_found_is_not_published_in_a_binary_file(hub, pod):
    token = fake_token().encode()
    machine = pod({"metadata.json": token, "log.pkl": b"\0Z" + token + b"Z" * 9, "fine": b"1"})
    assert (named(machine.apply(expect=4), "secret"), data_files(hub)) == (
        ["log.pkl", "metadata.json"],
        ["r/fine"],
    )


# Loaded by every Python that starts, the worker included.
CHANGING_INODES = """
import functools, itertools, os, stat
numbers = itertools.count(10**9)

def renumbering(real):
    def call(*arguments, **options):
        status = real(*arguments, **options)
        kind, (fields, named_fields) = status.__reduce__()
        mode, _, *others = fields
        return kind((mode, next(numbers), *others), named_fields) if stat.S_ISREG(mode) else status
    return functools.partial(call)  # The pathlib of Python 3.10 would take a function for a method.

os.stat, os.lstat, os.fstat = map(renumbering, (os.stat, os.lstat, os.fstat))
"""


def test_inode_numbers_that_change_make_no_file_changed(hub, pod, tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(CHANGING_INODES)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site'}:{PROJECT}")
    files = texts(1) | {"w.safetensors": tensor(1)}
    machine = pod(files)
    done = machine.cli("apply", "--delete")
    assert (done.returncode, tree(machine.root), pod().fetched()) == (0, {}, files), done.stderr


IN_A_LIBRARY = """
import os, sys, uploader
assert sys.getfilesystemencoding() == sys.argv[1]
assert uploader.apply("artifacts.yaml", only="r\\xe9sum\\xe9/").matched == 2
assert uploader.verify("artifacts.yaml", outroot_listing="listing", only="r\\xe9sum\\xe9/").matched == 2
assert len(uploader.apply("artifacts.yaml", delete=True).deleted) == 3
"""


@pytest.mark.parametrize("encoding", ["ascii", "iso8859-1"])
def test_names_are_their_bytes_read_as_utf8_in_any_locale(hub, pod, tmp_path, encoding):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    if encoding != "ascii":
        command = ["localedef", "-f", "ISO-8859-1", "-i", "en_US", tmp_path / "latin"]
        if not shutil.which("localedef") or subprocess.run(command, capture_output=True).returncode:
            pytest.skip("a Latin-1 locale cannot be built here")
        environment |= {"LOCPATH": str(tmp_path), "LC_ALL": "latin"}
    files = {"résumé/é.json": b"1", "résumé/日本.json": b"2", "packed/ü.json": b"3"}
    artifacts = [{"name": "packed", "files": "packed/", "pack": True}, {"name": "plain", "files": "résumé/"}]
    machine = pod(files, artifacts=artifacts)
    (machine.folder / "listing").write_bytes("".join(f"{machine.root}/{path}\n" for path in files).encode())
    subprocess.run(
        [sys.executable, "-c", IN_A_LIBRARY, encoding], cwd=machine.folder, env=environment, check=True
    )
    assert {"r/résumé/é.json", "r/résumé/日本.json"} < set(data_files(hub))
    fetch = [sys.executable, "-m", "uploader", "fetch", machine.manifest, "--to", machine.root]
    subprocess.run(fetch, env=environment, check=True)
    assert tree(machine.root) == files
