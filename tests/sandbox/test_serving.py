import http.client
import json
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

import uploader
from uploader.sandbox import Link, Reply, Sandbox, link, refusals
from uploader.sandbox.api import commits

pytestmark = pytest.mark.hub

ADD = ("file", {"path": "a", "content": "1"})
WRITER = """
import sys
from pathlib import Path
from uploader.sandbox import Sandbox
with Sandbox(Path(sys.argv[1])) as hub:
    hub.create_repo("lab/data")
    for number in range(20):
        hub.put("lab/data", {f"d/{sys.argv[2]}-{number}.dat": b"\\0"})
"""


def connect(hub):
    return socket.create_connection(("127.0.0.1", int(hub.endpoint.rpartition(":")[2])), timeout=60)


def test_a_reply_can_be_lost_after_the_work(hub, send_commit):
    hub.intercept = lambda request, proceed: proceed() and None
    with pytest.raises(http.client.RemoteDisconnected):
        send_commit(ADD)
    assert hub.read("lab/data", "a") == b"1"
    assert hub.requests[0].status is None


def test_an_intercept_sees_bodies_and_the_log_does_not(hub, commit):
    bodies = {}

    def note(request, proceed):
        bodies[request.kind] = request.body
        return proceed()

    hub.intercept = note
    commit({"a.bin": b"content"})
    assert bodies["lfs-put"] == b"content"
    assert list(bodies) == ["preupload", "lfs-batch", "lfs-put", "lfs-verify", "commit"]
    assert [(request.kind, request.repo, request.status, request.body_size) for request in hub.requests] == [
        (kind, "lab/data", 200, len(body)) for kind, body in bodies.items()
    ]
    assert not any(request.body for request in hub.requests)


def test_a_failing_intercept_is_logged_and_answers_500(hub, send_commit, caplog):
    hub.intercept = lambda request, proceed: 1 / 0
    assert send_commit(ADD).status == 500
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (refusals.commit_rate(2580), "429 You have exceeded the rate limit for repository commits"),
        (refusals.commit_rate(limit=256, action="commit creation"), "for commit creation (256 per hour)"),
        (refusals.file_cap(21, 20, short=True), "would contain 21 files, over the limit of 20"),
        (refusals.request_rate(5), "429 Too Many Requests"),
        (refusals.busy(), "429 maximum time in concurrency queue reached"),
        (refusals.storage_patterns(), "403 Your storage patterns tripped our internal systems"),
        (refusals.secret("a.txt"), "valid Hugging Face secrets. Offending files: - a.txt"),
        (refusals.binary_regular("数据\x1b"), "Offending files: - 数据\x1b (ref"),
        (refusals.binary_regular(*(f"{number:0200}" for number in range(1000))), "0999 (ref"),
        (Reply.gateway(504), "504 "),
    ],
    ids=range(10),
)
def test_the_client_reads_injected_refusals(hub, commit, refused, reply, expected):
    hub.intercept = lambda request, proceed: reply if request.kind == "commit" else proceed()
    assert expected in refused(commit, {"a": b"1"})
    assert len(hub.commits("lab/data")) == 1


@pytest.mark.parametrize(
    "framing", ["Content-Length: 500\r\n\r\n{0}", "Transfer-Encoding: chunked\r\n\r\n{1:x}\r\n{0}\r\n"]
)
def test_a_body_that_is_cut_short_changes_nothing(hub, framing, capfd):
    line = json.dumps({"key": "header", "value": {"summary": "cut"}}) + "\n"
    with connect(hub) as client:
        client.sendall(
            f"POST /api/datasets/lab/data/commit/main HTTP/1.1\r\n{framing.format(line, len(line))}".encode()
        )
        client.shutdown(socket.SHUT_WR)
        assert client.recv(1) == b""
    assert len(hub.commits("lab/data")) == 1
    assert capfd.readouterr().err == ""


def test_a_download_can_break_off(hub, send):
    hub.intercept = lambda request, proceed: Reply(200, b"half", {"Content-Length": "8"})
    with pytest.raises(http.client.IncompleteRead):
        send("GET", "/datasets/lab/data/resolve/main/a")


def test_connections_stay_open_until_the_sandbox_stops(tmp_path):
    with Sandbox(tmp_path) as hub:
        client = http.client.HTTPConnection(hub.endpoint.removeprefix("http://"), timeout=60)
        client.auto_open = False
        client.connect()
        for method in ("HEAD", "GET", "GET"):
            client.request(method, "/api/whoami-v2")
            assert bool(client.getresponse().read()) == (method == "GET")
    assert client.sock.recv(1) == b""
    client.close()


def test_processes_share_a_directory_and_it_reopens_whole(tmp_path):
    project = Path(uploader.__file__).parent.parent
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, name], cwd=project) for name in "abc"
    ]
    assert [writer.wait(120) for writer in writers] == [0, 0, 0]
    with Sandbox(tmp_path) as hub:
        assert len(hub.commits("lab/data")) == len(hub.files("lab/data")) == 61
        assert hub.read("lab/data", ".gitattributes").count(b".dat ") == 60


def test_on_a_link_a_repo_takes_one_commit_at_a_time(hub, send_commit, monkeypatch):
    under_way, may_finish = threading.Event(), threading.Event()
    monkeypatch.setattr(commits, "sleep_until", lambda deadline: (under_way.set(), may_finish.wait(60)))
    with Sandbox(hub.directory, link=Link(commit_seconds=1)) as slow:
        first = threading.Thread(target=send_commit, args=[ADD], kwargs={"endpoint": slow.endpoint})
        first.start()
        assert under_way.wait(60)
        assert send_commit(ADD, endpoint=slow.endpoint).status == 409
        may_finish.set()
        first.join()
        assert send_commit(ADD, endpoint=slow.endpoint).status == 200
    assert len(hub.commits("lab/data")) == 3


def test_without_a_link_a_setting_refuses_a_commit_while_another_is_under_way(hub, commit, refused):
    def second_writer(repo_type, repo_id):
        answers.append(refused(commit, {"second": b"2"}))
        return 1000

    answers = []
    # The Hub asks for its file cap in the middle of a commit.
    hub.one_commit_at_a_time, hub.max_files = True, second_writer
    commit({"first": b"1"})
    assert answers == ["409 Another commit operation is in progress for this repository."]
    assert hub.files("lab/data") == [".gitattributes", "first"]


def test_each_connection_has_a_rate_of_its_own_once_a_link_is_set(hub, get, monkeypatch):
    deadlines = []
    hub.put("lab/data", {"a.bin": bytes(3 * 2**20)})
    monkeypatch.setattr(link, "time", SimpleNamespace(monotonic=lambda: 100.0))
    monkeypatch.setattr(link, "sleep_until", deadlines.append)
    hub.link = Link(bytes_per_second_per_connection=2**20)
    assert [len(get("a.bin").content) for _ in range(2)] == [3 * 2**20] * 2
    assert deadlines == [101, 102, 103] * 2


def test_transfers_queue_for_one_pipe(monkeypatch):
    sleeps = []
    monkeypatch.setattr(link, "time", SimpleNamespace(monotonic=lambda: 100.0, sleep=sleeps.append))
    pipe = link.Pipe(lambda: Link(latency=0.04, bytes_per_second=4))
    pipe.delay()
    assert list(pipe.carry([b"1234", b"56"])) + list(pipe.carry([b"78"])) == [b"1234", b"56", b"78"]
    assert sleeps == [0.04, 1.0, 1.5, 2.0]
