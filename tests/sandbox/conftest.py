import http.client
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from uploader.sandbox import Reply, Sandbox


@pytest.fixture
def hub(tmp_path):
    with Sandbox(tmp_path / "hub") as sandbox:
        sandbox.create_repo("lab/data")
        yield sandbox


@pytest.fixture
def client_environment(hub, tmp_path):
    return {
        "HF_ENDPOINT": hub.endpoint,
        "HF_HOME": str(tmp_path / "hf-home"),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    }


@pytest.fixture
def hf(hub, client_environment, monkeypatch):
    """The real client, over plain LFS."""
    for name, value in client_environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("HF_TOKEN", raising=False)
    # The client reads its environment once, and an earlier test may have imported it.
    constants = importlib.import_module("huggingface_hub.constants")
    template = hub.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", hub.endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    # 0.36 keeps a copy.
    monkeypatch.setattr("huggingface_hub.file_download.HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", client_environment["HF_HOME"])
    return importlib.import_module("huggingface_hub")


@pytest.fixture
def api(hf, hub):
    return hf.HfApi(endpoint=hub.endpoint, token=False)


@pytest.fixture
def commit(hf, api):
    def commit(files=None, delete=(), repo="lab/data", repo_type="dataset", **options):
        operations = [hf.CommitOperationDelete(path) for path in delete]
        operations += [hf.CommitOperationAdd(path, content) for path, content in (files or {}).items()]
        return api.create_commit(repo, operations, commit_message="test", repo_type=repo_type, **options)

    return commit


@pytest.fixture
def download(api):
    def download(path, repo="lab/data", **options):
        return Path(api.hf_hub_download(repo, path, repo_type="dataset", **options)).read_bytes()

    return download


@pytest.fixture
def get(hf, hub):
    """A GET through the client's own session, which follows redirects."""

    def get(path, headers=None):
        return hf.get_session().get(f"{hub.endpoint}/datasets/lab/data/resolve/main/{path}", headers=headers)

    return get


@pytest.fixture
def refused(hf):
    """Makes a call that must fail, and gives the status and the server's text on one line."""

    def refused(call, *args, **options):
        with pytest.raises(importlib.import_module("huggingface_hub.errors").HfHubHTTPError) as caught:
            call(*args, **options)
        return f"{caught.value.response.status_code} {' '.join((caught.value.server_message or '').split())}"

    return refused


@pytest.fixture
def run_with_xet(client_environment):
    """Runs a script in a client process of its own, since hf_xet keeps global state."""

    def run(script, *args):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment = {**inherited, **client_environment, "HF_XET_CLIENT_RETRY_BASE_DELAY": "10ms"}
        command = [sys.executable, "-c", script, *map(str, args)]
        return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)

    return run


@pytest.fixture
def send(hub):
    """One raw request, for what the client would never send."""

    def send(method, url, body=None, headers=None):
        target = urlsplit(url if url.startswith("http") else hub.endpoint + url)
        connection = http.client.HTTPConnection(target.netloc, timeout=60)
        try:
            payload = json.dumps(body) if isinstance(body, dict) else body
            connection.request(method, f"{target.path}?{target.query}", payload, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.read(), dict(response.headers))
        finally:
            connection.close()

    return send


@pytest.fixture
def send_commit(send):
    def send_commit(*operations, endpoint=""):
        items = [("header", {"summary": "raw"}), *operations]
        body = "".join(json.dumps({"key": key, "value": value}) + "\n" for key, value in items)
        return send("POST", f"{endpoint}/api/datasets/lab/data/commit/main", body)

    return send_commit
