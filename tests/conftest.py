import os
import signal
import socket

import pytest

from tests.released.program import released  # noqa: F401
from tests.search.shared_worker import end_all
from tests.support import Pod
from uploader.hub import retry
from uploader.sandbox import Sandbox


@pytest.fixture(autouse=True)
def isolated(tmp_path_factory, monkeypatch):
    """No test sees the machine's token, cache, alerts or Hub."""
    # A script that starts the suite with `&` or nohup has a signal ignored, which every child would inherit.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, signal.SIG_DFL)
    home = tmp_path_factory.mktemp("home")
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TELEGRAM_", "UPLOADER_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
    monkeypatch.setenv("HF_HOME", str(home / "hf"))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("HF_HUB_DISABLE_XET", "1")
    # Stands in for ssh: git's command runs here, whatever the host.
    monkeypatch.setenv("GIT_SSH_COMMAND", """sh -c 'for last; do :; done; eval "$last"' ssh""")
    monkeypatch.setenv("GIT_SSH_VARIANT", "ssh")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    """A few dozen files are enough to take the index out of memory, as a million do."""
    monkeypatch.setattr("uploader.index.table.MOST_ROWS_IN_A_PAGE", 8)
    monkeypatch.setattr("uploader.index.ledger.MOST_ROWS_IN_A_PAGE", 3)
    monkeypatch.setattr("uploader.index.pages.PAGES_THAT_FIT", 6)
    monkeypatch.setattr("uploader.index.pages.PAGES_OF_A_LARGER_TABLE", 4)


@pytest.fixture(scope="session")
def port():
    """Each test's Hub has the same address, so that a worker can serve one test after another."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture(scope="session")
def spare_workers():
    workers = {}
    yield workers
    end_all(workers)


@pytest.fixture
def hub(tmp_path, monkeypatch, request):
    """A Hub with the private dataset repo lab/data, on which listing a whole repo fails."""
    port = request.getfixturevalue("port") if "one_worker" in request.fixturenames else 0
    with Sandbox(tmp_path / "hub", port=port) as sandbox:
        monkeypatch.setenv("HF_ENDPOINT", sandbox.endpoint)
        monkeypatch.setenv("HF_TOKEN", "a-test-token")
        monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0.002)
        sandbox.whole_repo_listing_fails = True
        sandbox.create_repo("lab/data", private=True)
        yield sandbox


@pytest.fixture
def xet(hub, monkeypatch):
    hub.xet = True
    monkeypatch.delenv("HF_HUB_DISABLE_XET")
    monkeypatch.setenv("HF_XET_CLIENT_RETRY_BASE_DELAY", "10ms")


@pytest.fixture
def pod(tmp_path, monkeypatch):
    """Makes machines: pod(files, **manifest)."""
    count = iter(range(1000))
    return lambda files=(), **manifest: Pod(
        tmp_path / f"pod{next(count)}", monkeypatch, dict(files), manifest
    )
