import logging
import os
import re
import subprocess
import sys

import pytest

from tests.hub.support import DATA, commit, failure_of, in_memory, now
from tests.support import before, refuse, requests, tensor
from uploader.formats.blobs import Repo
from uploader.hub.failures import Kind
from uploader.sandbox import Reply

pytestmark = [pytest.mark.hub, pytest.mark.client]


def test_the_debug_log_has_each_request_retry_and_worker_but_no_secret(hub, connect, caplog):
    caplog.set_level(logging.DEBUG, "uploader")
    refuse(hub, "repo-info", Reply.error(500, "no luck for a-test-token"))
    refuse(hub, "lfs-put", None)
    client = connect()
    client.look(DATA)
    commit(client, in_memory({"w.bin": tensor(1)}))
    assert now(client).read("w.bin") == tensor(1)
    client.connection.close()

    logged = re.findall(r"(GET|PUT|POST) 127.0.0.1:\d+(\S+): (\d+|no answer) in [\d.]+ s", caplog.text)
    assert logged == [(r.method, r.path, str(r.status or "no answer")) for r in hub.requests]
    assert len(re.findall(r"retry \d+ in [\d.]+ s, after TRANSIENT", caplog.text)) == 2
    assert re.findall(r"worker \d+ (started|is ready|ended)", caplog.text) == ["started", "is ready", "ended"]
    signed = [value for r in requests(hub, "lfs-put") for (value,) in r.query.values()]
    assert signed
    assert not [secret for secret in ("a-test-token", "?", *signed) if secret in caplog.text]
    assert {record.levelno for record in caplog.records} == {logging.DEBUG}


NOISY_HOST = """
import os, socket, sys, warnings
os.write(1, b"Welcome to the cluster\\n" + b"." * 200_000)
print("module loaded", flush=True)
sys.stdin.read()
warnings.simplefilter("error")
socket.setdefaulttimeout(1e-6)
"""


def test_the_hosts_python_set_up_does_not_disturb_the_worker(hub, connect, tmp_path):
    (tmp_path / "startup.py").write_text("raise SystemExit(9)")
    client = connect(
        retry_budget=0,
        startup=NOISY_HOST,
        PYTHONSTARTUP=str(tmp_path / "startup.py"),
        PYTHONINSPECT="1",
        PYTHONWARNINGS="error",
        PYTHONHASHSEED="none",
        PYTHONIOENCODING="none",
    )
    # The client warns of a data file in a model repo.
    hub.create_repo("lab/models", repo_type="model")
    commit(client, in_memory({"a.parquet": tensor(1)})._replace(repo=Repo("lab/models", "model")))
    assert hub.read("lab/models", "a.parquet", repo_type="model") == tensor(1)


def test_a_parent_with_no_standard_streams_reaches_the_hub(hub):
    program = """
import os
from uploader.formats.blobs import Repo
from uploader.hub.client import Hub
from uploader.hub.connection import Connection
from uploader.progress import Progress
os.closerange(0, 3)
os._exit(42 if Hub(Connection(os.environ, 0, 30, Progress()), "").look(Repo("lab/data", "dataset")) else 1)
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 42


def test_a_worker_that_dies_is_replaced(hub, connect, caplog):
    caplog.set_level(logging.DEBUG, "uploader")
    client = connect()
    (pid,) = re.findall(r"worker (\d+) started", caplog.text)
    before(hub, "repo-info", lambda: os.kill(int(pid), 9))
    assert client.look(DATA).private


def test_a_python_that_cannot_be_started_is_named(connect, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "gone"))
    failure = failure_of(connect)
    assert failure.kind is Kind.SETUP
    assert str(tmp_path / "gone") in failure.text
