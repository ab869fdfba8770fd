"""Large and split files on their way back: in pieces at once, resumed, and checked as a whole."""

import hashlib
import os
import resource
import signal
import subprocess
import sys
import threading
import time

import pytest

from tests.support import PROJECT, everything, on, refuse, tensor, texts, tree
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry
from uploader.hub.client import Hub
from uploader.hub.connection import Connection
from uploader.hub.failures import HubFailure
from uploader.progress import Progress
from uploader.reading import download
from uploader.reading.reader import Reader
from uploader.reading.target import TargetFolder
from uploader.sandbox import Reply
from uploader.threads import spawn

pytestmark = pytest.mark.hub

RANGE = 2**19
WEIGHTS = tensor(1, 4 * RANGE - 8)
FETCH_IN_SMALL_RANGES = (
    f"from uploader.reading import download; download.SMALLEST_RANGE_BYTES = {RANGE}; "
    "from uploader.cli.main import main; main()"
)


def entry_of(content, *blobs):
    sha256 = hashlib.sha256(content).hexdigest()
    return Entry("w.bin", "w.bin", "all", 1, len(content), sha256, Repo("lab/data", "dataset"), "main", blobs)


ENTRY = entry_of(WEIGHTS, Blob.of("w.bin", WEIGHTS))


@pytest.fixture
def said():
    return []


@pytest.fixture
def restore(hub, tmp_path, monkeypatch, said):
    """restore(folder) restores w.bin, in four ranges. It gives the problems' kinds and the folder's files."""
    monkeypatch.setattr(download, "SMALLEST_RANGE_BYTES", RANGE)
    hub.put("lab/data", {"w.bin": WEIGHTS})
    progress = Progress(said.append)
    connection = Connection(os.environ, 20, 30, progress)

    def run(folder, entry=ENTRY, look=tree):
        reader = Reader(Hub(connection, hub.endpoint), progress)
        reader.restore([entry], TargetFolder(tmp_path / folder, overwrite=False))
        problems = [*reader.restored.problems, *reader.restored.unavailable.values()]
        return [problem.kind for problem in problems], look(tmp_path / folder)

    yield run
    connection.close()


RESTORED, LOST = ([], {"w.bin": WEIGHTS}), (["not-on-hub"], {})


def start_of(request):
    return int(request.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")[0])


def starts(hub):
    """Where each download since the last call began."""
    found = sorted(start_of(request) for request in hub.requests if request.at_cdn)
    hub.requests.clear()
    hub.intercept = None
    return found


def from_offset(offset):
    return lambda request: request.at_cdn and start_of(request) == offset


def at_cdn(request):
    return request.at_cdn


def together(count):
    """Answers only once that many requests wait."""
    barrier = threading.Barrier(count, timeout=20)

    def answer(request, proceed):
        barrier.wait()
        return proceed()

    return answer


def break_off(request, proceed):
    reply = proceed()
    headers = reply.headers | {"Content-Length": str(len(reply.body)), "Connection": "close"}
    return Reply(206, reply.body[: RANGE // 2], headers)


def flip_a_byte(request, proceed):
    reply = proceed()
    return Reply(reply.status, bytes([reply.body[0] ^ 1]) + reply.body[1:], reply.headers)


def test_ranges_come_at_once_and_one_that_fails_goes_on_alone(hub, restore):
    hub.max_unbounded_download = RANGE
    on(hub, "resolve", together(4), 4, at_cdn)
    assert (restore("a"), starts(hub)) == (RESTORED, [0, RANGE, 2 * RANGE, 3 * RANGE])

    refuse(hub, "resolve", Reply.gateway(503), 1, from_offset(0))
    on(hub, "resolve", break_off, 1, from_offset(RANGE))
    assert (restore("b"), starts(hub)) == (RESTORED, [0, 0, RANGE, 1.5 * RANGE, 2 * RANGE, 3 * RANGE])

    on(hub, "resolve", lambda request, proceed: Reply(206, proceed().body[:1000]), 1, from_offset(RANGE))
    assert (restore("c"), starts(hub)) == (RESTORED, [0, RANGE, RANGE + 1000, 2 * RANGE, 3 * RANGE])


def test_a_later_run_asks_only_for_what_is_missing(hub, restore, tmp_path):
    meet = together(4)

    def refuse_one(request, proceed):
        reply = meet(request, proceed)
        return Reply.error(402, "Pay", {"X-Error-Code": "EgressLimitReached"}) if is_third(request) else reply

    def is_third(request):
        return start_of(request) == 2 * RANGE

    on(hub, "resolve", refuse_one, 4, lambda request: not request.at_cdn)
    with pytest.raises(HubFailure, match="Pay"):
        restore("a")
    assert not (tmp_path / "a/w.bin").exists()
    starts(hub)
    assert (restore("a"), starts(hub)) == (RESTORED, [2 * RANGE])

    # Release 0.1.0 left the start of a file, under this name and with no marks.
    name = hashlib.sha256(f"w.bin\0{ENTRY.sha256}".encode()).hexdigest()
    for folder, left, asked in [
        ("b", WEIGHTS[: 2 * RANGE + 5], [2 * RANGE + 5, 3 * RANGE]),
        ("c", bytes(3 * RANGE), [0, RANGE, 2 * RANGE, 3 * RANGE, 3 * RANGE]),
        ("d", WEIGHTS + b"more", [0, RANGE, 2 * RANGE, 3 * RANGE]),
    ]:
        (tmp_path / folder / ".uploader-partial").mkdir(parents=True)
        (tmp_path / folder / ".uploader-partial" / name).write_bytes(left)
        assert (restore(folder), starts(hub)) == (RESTORED, asked)


def test_a_server_that_ignores_ranges_is_read_in_one_stream(hub, restore):
    refuse(hub, "resolve", Reply(200, WEIGHTS), None, at_cdn)
    assert restore("a") == RESTORED
    assert len(starts(hub)) <= 5  # Four are dropped unread, at most.

    # The stream passes over ranges that have arrived, and brings another byte for one of them.
    def stream(request, proceed):
        def blocks():
            yield WEIGHTS[: 2 * RANGE]
            time.sleep(0.3)
            yield bytes([WEIGHTS[2 * RANGE] ^ 1]) + WEIGHTS[2 * RANGE + 1 :]

        return Reply(200, headers={"Content-Length": str(len(WEIGHTS))}, stream=blocks())

    meet = together(4)
    on(hub, "resolve", stream, 2, from_offset(0))
    on(hub, "resolve", meet, 4, lambda request: not request.at_cdn)
    assert restore("b") == RESTORED


def test_wrong_bytes_never_get_the_name(hub, restore):
    on(hub, "resolve", flip_a_byte, 1, from_offset(RANGE))
    assert (restore("a"), len(starts(hub))) == (RESTORED, 8)
    on(hub, "resolve", flip_a_byte, None, from_offset(3 * RANGE))
    assert (restore("b"), len(starts(hub))) == (LOST, 8)
    for stored in (WEIGHTS + b"x", WEIGHTS[:-1], WEIGHTS[:RANGE]):
        hub.put("lab/data", {"w.bin": stored})
        assert restore("c") == LOST


def test_the_parts_of_a_file_come_at_once_and_may_be_compressed(hub, restore):
    parts = {f"w.shard0{n}.bin": WEIGHTS[n * 1000 :][:1000] for n in range(3)}
    hub.put("lab/data", parts)
    entry = entry_of(WEIGHTS[:3000], Blob.of("list", b""), *(Blob.of(*part) for part in parts.items()))
    asked = on(hub, "resolve", together(3), 3, at_cdn)
    assert restore("a", entry) == ([], {"w.bin": WEIGHTS[:3000]})
    assert ["gzip" in request.headers["Accept-Encoding"] for request in asked] == [True] * 3

    hub.put("lab/data", delete=["w.shard01.bin"])
    kinds, files = restore("b", entry)
    assert (kinds, "w.bin" in files) == (["not-on-hub"], False)


def test_two_downloads_of_one_file_take_turns(hub, restore, said):
    def once_the_other_waits(request, proceed):
        wait_until(lambda: any("waiting for another download of w.bin" in line for line in said))
        return proceed()

    on(hub, "resolve", once_the_other_waits, 1, at_cdn)
    runs = [spawn(restore, "a", look=lambda folder: (folder / "w.bin").read_bytes()) for _ in range(2)]
    assert [run.result(30) for run in runs] == [([], WEIGHTS)] * 2
    assert (restore("a"), len(starts(hub))) == (RESTORED, 4)


def test_a_link_that_appears_during_the_download_is_not_followed(hub, restore, tmp_path):
    (tmp_path / "outside").mkdir()

    def link(request, proceed):
        (tmp_path / "a/deep").symlink_to(tmp_path / "outside")
        return proceed()

    on(hub, "resolve", link, 1, from_offset(0))
    kinds, _ = restore("a", ENTRY._replace(path="deep/w.bin"))
    assert (kinds, tree(tmp_path / "outside")) == (["link"], {})


def wait_until(is_so):
    deadline = time.monotonic() + 30
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_fetch_goes_on_after_a_full_disk_and_a_kill(hub, pod, monkeypatch):
    small = texts(2) | {"a/long.txt": b"x" * (RANGE + 1)}
    machine = pod(small | {"w.bin": WEIGHTS}, artifacts=everything(pack=True))
    machine.apply()
    to = machine.folder / "fetched"

    def fetch(*options, **popen):
        command = [sys.executable, "-c", FETCH_IN_SMALL_RANGES, "fetch", machine.manifest, "--to", to]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([*command, *options], cwd=PROJECT, text=True, **pipes, **popen)

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (RANGE, RANGE))

    def restored():
        return {path: content for path, content in tree(to).items() if not path.startswith(".uploader-")}

    full = [fetch("--only", only, preexec_fn=fill_the_disk) for only in ("a/", "w.bin")]
    for process in full:
        printed, _ = process.communicate(timeout=60)
        assert (process.returncode, "File too large" in printed) == (4, True), printed
    assert restored() == texts(2)

    def marked_to_the_end():
        marks = [path.read_bytes() for path in to.glob(".uploader-partial/*.marks")]
        return marks and all((n * RANGE).to_bytes(8, "little") in marks[0] for n in (1, 2, 4))

    over = threading.Event()
    on(hub, "resolve", lambda request, proceed: over.wait(60) and None, 1, from_offset(2 * RANGE))
    with fetch() as killed:
        try:
            wait_until(marked_to_the_end)
        finally:
            killed.send_signal(signal.SIGKILL)
    over.set()
    assert "w.bin" not in restored()

    starts(hub)
    monkeypatch.setattr(download, "SMALLEST_RANGE_BYTES", RANGE)
    assert (machine.fetched(), starts(hub)) == (small | {"w.bin": WEIGHTS}, [2 * RANGE])
    assert not (to / ".uploader-partial").exists()
