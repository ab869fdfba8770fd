"""Faults in the machine's set-up: each ends at once, in one line that names the setting."""

import shutil
import socket
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.hub.support import DATA, failure_of, in_memory, stage
from tests.support import refuse
from uploader.hub.failures import Kind
from uploader.hub.worker.machine import no_answer
from uploader.sandbox import Reply

pytestmark = [pytest.mark.hub, pytest.mark.client]


@pytest.fixture(autouse=True)
def no_network_settings(monkeypatch):
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def serve():
    """Starts a loopback server that gives one reply to everything, and returns its host and port."""
    servers = []

    def start(status, body=b"", tls=None):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(status)
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                self.wfile.write(body)

            do_CONNECT = do_GET

            def log_message(self, *_):
                return

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return f"127.0.0.1:{server.server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def closed_port():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unheard.getsockname()[1]}"


def assert_names(failure, setting, exit_code=6):
    problem = failure.problem()
    assert problem.exit_code == exit_code, problem
    assert setting in problem.message
    assert "\n" not in problem.message
    assert "hunter2" not in problem.message


def without(package):
    return f"import sys; sys.modules['{package}'] = None"


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"HF_ENDPOINT": "me:hunter2@127.0.0.1"}, "HF_ENDPOINT"),
        ({"HF_ENDPOINT": "http://127.0.0.1:port"}, "HF_ENDPOINT"),
        ({"HF_HUB_DOWNLOAD_TIMEOUT": "2.5"}, "HF_HUB_DOWNLOAD_TIMEOUT"),
        ({"HF_TOKEN": "\u201chunter2hunter2\u201d"}, "the token from HF_TOKEN holds a character"),
        ({"startup": without("huggingface_hub")}, "pip install"),
        ({"startup": "import os; print('no licence', flush=True); os._exit(3)"}, "no licence"),
    ],
)
def test_a_broken_setting_or_installation_is_named(hub, connect, said, settings, named):
    assert_names(failure_of(connect(**settings).look, DATA), named)
    assert (said, hub.requests) == ([], [])


def test_a_package_that_only_commits_need_is_named(hub, connect):
    client = connect(startup=without("huggingface_hub.lfs"))
    assert_names(failure_of(stage, client, in_memory({"a": b"1"})), "pip install")


def test_a_stored_login_that_cannot_be_read_is_named(hub, connect, tmp_path):
    login = tmp_path / "login"
    client = connect(HF_TOKEN=None, HF_TOKEN_PATH=str(login))
    login.mkdir()
    assert_names(failure_of(client.look, DATA), str(login))
    login.rmdir()
    for content in ("hunter2hunter2".encode("utf-16"), "hunter2hunter2".encode("utf-8-sig")):
        login.write_bytes(content)
        assert_names(failure_of(client.look, DATA), str(login))
        assert_names(failure_of(stage, client, in_memory({"a": b"1"})), str(login))
    login.write_text("a-test-token\r\n")
    assert client.look(DATA)


@pytest.mark.parametrize(("scheme", "exit_code"), [("socks5", 6), ("gopher", 6), ("http", 5)])
def test_a_proxy_that_cannot_be_used_is_named(hub, connect, said, closed_port, scheme, exit_code):
    client = connect(
        retry_budget=3900,
        startup=f"{without('socksio')}; {without('socks')}",
        ALL_PROXY=f"{scheme}://me:hunter2@{closed_port}",
    )
    assert_names(failure_of(client.look, DATA), "ALL_PROXY", exit_code)
    assert len(said) == (5 if exit_code == 5 else 0)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_proxy_that_wants_a_login_is_named(connect, serve, closed_port, scheme):
    setting = f"{scheme.upper()}_PROXY"
    client = connect(HF_ENDPOINT=f"{scheme}://{closed_port}", **{setting: f"http://{serve(407)}"})
    assert_names(failure_of(client.look, DATA), setting)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the test's certificate")
def test_an_untrusted_certificate_is_named_and_the_advice_works(connect, serve, tmp_path):
    certificate, key = str(tmp_path / "certificate.pem"), str(tmp_path / "key.pem")
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    endpoint = "https://" + serve(200, b'{"sha": "abc", "private": true}', tls)

    def head(bundle):
        return connect(HF_ENDPOINT=endpoint, SSL_CERT_FILE=bundle, REQUESTS_CA_BUNDLE=bundle).look(DATA)

    assert_names(failure_of(head, None), "Set SSL_CERT_FILE and REQUESTS_CA_BUNDLE")
    assert_names(failure_of(head, str(tmp_path / "nowhere.pem")), "SSL_CERT_FILE names no file")
    assert head(certificate).revision == "abc"


def test_an_endpoint_that_is_no_hub_is_named(hub, connect, serve):
    web_site = serve(200, b"<html>Welcome</html>")
    assert_names(failure_of(connect(3900, HF_ENDPOINT=f"http://{web_site}").look, DATA), "HF_ENDPOINT", 5)
    assert_names(failure_of(connect(HF_ENDPOINT=f"https://{web_site}").look, DATA), "HF_ENDPOINT")
    assert_names(failure_of(connect(HF_ENDPOINT=f"{hub.endpoint}/lab").look, DATA), "HF_ENDPOINT")


def test_a_hub_that_has_answered_is_waited_for(hub, connect):
    client = connect()
    client.look(DATA)
    pages = refuse(hub, "repo-info", Reply(200, b"<html>Back soon</html>"), 7)
    assert client.look(DATA)
    assert len(pages) == 7


@pytest.mark.parametrize(
    ("endpoint", "code", "kind"),
    [
        ("https://hub.invalid", socket.EAI_NONAME, Kind.UNREACHABLE),
        ("https://hub.invalid", socket.EAI_AGAIN, Kind.TRANSIENT),
        ("https://other.invalid", socket.EAI_NONAME, Kind.TRANSIENT),
    ],
)
def test_only_an_unknown_name_in_the_endpoint_is_taken_for_a_typo(monkeypatch, endpoint, code, kind):
    monkeypatch.setenv("HF_ENDPOINT", endpoint)
    assert no_answer(socket.gaierror(code, "no address"), "https://hub.invalid/api/whoami-v2").kind is kind
