import threading

import pytest

from tests.hub.support import DATA, commit, failure_of, from_disk, in_memory, now
from tests.support import PROJECT, on, refuse, requests, tensor
from uploader.formats.blobs import Blob, Repo
from uploader.hub.failures import Kind
from uploader.sandbox import Access, Reply, refusals

pytestmark = [pytest.mark.hub, pytest.mark.client]

MISSING = Repo("lab/data-2", "dataset")


def test_a_repo_is_missing_only_to_a_valid_token(hub, connect):
    client = connect()
    hub.tokens = {"a-test-token": Access("me", {"lab": "write"})}
    assert client.look(MISSING) is None
    for tokens, text in [
        ({}, "Invalid credentials"),
        ({"a-test-token": Access("me", expired=True)}, "expired"),
    ]:
        hub.tokens = tokens
        problem = failure_of(client.look, MISSING, overflow_of=DATA).problem()
        assert (problem.kind, problem.exit_code) == ("token", 6)
        assert text in problem.message
        assert "the token from HF_TOKEN" in problem.message


@pytest.mark.parametrize("tokens", [{}, None], ids=["401", "404"])
def test_with_no_token_only_an_overflow_of_a_public_repo_is_missing(hub, connect, tokens):
    client, hub.tokens = connect(HF_TOKEN=None), tokens
    assert "with no token" in failure_of(client.look, MISSING).text
    hub.set_private("lab/data", False)
    assert client.look(MISSING, overflow_of=DATA) is None
    assert [warning.kind for warning in client.warnings] == ["no-token"]
    hub.delete_repo("lab/data")
    assert failure_of(client.look, MISSING, overflow_of=DATA).kind is Kind.TOKEN


def test_a_404_without_the_hubs_code_is_no_empty_folder(hub, connect):
    client = connect()
    assert list(now(client).list("r")) == []
    refuse(hub, "tree", Reply.gateway(404))
    assert failure_of(list, now(client).list("r")).problem().exit_code == 6


def test_the_identity_knows_where_the_token_may_act(hub, connect):
    client = connect()
    orgs = {"lab": "write", "Shut": "write", "other": "read"}
    hub.tokens = {"a-test-token": Access("me", orgs, restrictions={"Shut": ["sso", "ip"]})}
    identity, repos = client.identity(), ["me/x", "lab/x", "other/x", "shut/x", "far/x"]
    assert list(filter(identity.may_create, repos)) == ["me/x", "lab/x"]
    assert list(filter(identity.could_see, repos)) == ["me/x", "lab/x", "other/x"]
    assert list(filter(identity.restriction, repos)) == ["shut/x"]
    assert "(sso, ip)" in failure_of(client.require_sight, Repo("shut/x", "model")).text
    assert len(requests(hub, "whoami")) == 1

    scoped = [{"entity": {"name": "lab/x"}, "permissions": ["repo.content.read"]}]
    token = {"role": "fineGrained", "fineGrained": {"scoped": scoped}}
    refuse(hub, "whoami", Reply.json({"name": "me", "auth": {"accessToken": token}}))
    assert list(filter(client.identity().could_see, [*repos, "lab/y"])) == ["lab/x"]


def test_a_renamed_repo_works_and_is_warned_of_once(hub, connect):
    client = connect()
    assert client.look(Repo("Lab/Data", "dataset")).name == "lab/data"
    assert client.warnings == []
    hub.rename("lab/data", "lab/archive")
    assert client.look(DATA).name == client.look(DATA).name == "lab/archive"
    (warning,) = client.warnings
    assert (warning.kind, warning.is_warning, "lab/archive" in warning.message) == ("renamed", True, True)
    commit(client, in_memory({"a": b"1", "w.bin": tensor(1)}))
    assert hub.read("lab/archive", "w.bin") == tensor(1)


def test_write_access_is_granted_refused_or_unknown(hub, connect):
    client = connect()
    assert client.check_write_access(DATA)
    hub.tokens = {"a-test-token": Access("me", {"lab": "read"})}
    assert failure_of(client.check_write_access, DATA).kind is Kind.TOKEN
    assert client.warnings == []
    hub.has_auth_check = False
    assert client.check_write_access(DATA) is False
    assert [warning.kind for warning in client.warnings] == ["access-unknown"]


def test_an_errors_text_is_found_under_detail(hub, connect):
    client = connect()
    for detail in ("Not today", {"error": "Not today"}, [{"loc": ["body"], "msg": "Not today"}]):
        refuse(hub, "repo-info", Reply.json({"detail": detail}, 400))
        assert failure_of(client.look, DATA).text == "HTTP 400: Not today"


def test_a_repo_is_created_private_on_any_hub_and_can_be_deleted(hub, connect):
    client, hub.reads_visibility = connect(), False
    head, was_created = client.repo(MISSING).create(private=True)
    assert (head.private, was_created) == (True, True)
    refuse(hub, "delete-repo", Reply.gateway(404))
    assert failure_of(client.repo(MISSING).delete).kind is Kind.NO_ROUTE
    on(hub, "delete-repo", lambda request, proceed: proceed() and None)
    client.repo(MISSING).delete()
    assert hub.repos() == [("dataset", "lab/data")]


def test_last_commits_gives_what_it_has_without_spending_the_budget(hub, connect, monkeypatch, said):
    monkeypatch.setattr("uploader.hub.repo.LAST_COMMITS_BUDGET_SECONDS", 0.05)
    paths = [f"{n:02d}" for n in range(51)]
    made = hub.put("lab/data", dict.fromkeys(paths, b"1"))
    client, over = connect(retry_budget=3900, stall_timeout=300), threading.Event()
    for reply in (Reply.gateway(504), Reply.gateway(500), refusals.request_rate(300)):
        hub.intercept = None
        refuse(hub, "paths-info", reply, None, lambda request: b"paths=50" in request.body)
        assert client.repo(DATA).added_by(now(client), paths) == dict.fromkeys(paths[:50], made)
    monkeypatch.setattr("uploader.hub.repo.LAST_COMMITS_TIMEOUT_SECONDS", 0.1)
    unanswered = on(hub, "paths-info", lambda request, proceed: over.wait(60) and None, None)
    assert client.repo(DATA).added_by(now(client), paths[:1]) == {}
    over.set()
    assert (len(unanswered), sum("using its head" in line for line in said)) == (1, 4)


def test_a_part_that_fails_is_sent_again_alone(hub, connect, tmp_path):
    hub.multipart_from, hub.part_size = 100, 50
    content, client = tensor(1, 2992), connect(retry_budget=0)
    refuse(hub, "lfs-put", Reply.gateway(500), None, lambda _: len(requests(hub, "lfs-put")) % 50 == 0)
    refuse(hub, "lfs-put", None, when=lambda request: request.path.endswith("/7"))
    refuse(hub, "lfs-verify", Reply.gateway(503))
    commit(client, from_disk(tmp_path, "w.bin", content))
    assert (len(requests(hub, "lfs-put")), len(requests(hub, "lfs-batch"))) == (62, 1)
    assert hub.read("lab/data", "w.bin") == content


def test_a_file_that_storage_gives_only_in_bounded_ranges_arrives(hub, connect, tmp_path):
    content, hub.max_unbounded_download = tensor(1, 2992), 1000
    hub.put("lab/data", {"w.bin": content})
    client = connect(retry_budget=0)
    assert now(client).read("w.bin") == content

    small_ranges = "import uploader.hub.worker.calls as calls; calls._RANGE_BYTES = 1000"
    client = connect(retry_budget=0, startup=f"import sys; sys.path[:0] = [{str(PROJECT)!r}]; {small_ranges}")
    hub.requests.clear()
    (tmp_path / "w.bin").write_bytes(content[:500])
    client.repo(DATA).download(now(client), Blob.of("w.bin", content), str(tmp_path / "w.bin"))
    assert (tmp_path / "w.bin").read_bytes() == content
    at_cdn = [request for request in hub.requests if request.at_cdn]
    assert [r.headers["Range"] for r in at_cdn] == ["bytes=500-1499", "bytes=1500-2499", "bytes=2500-3499"]
    assert not any(request.token for request in at_cdn)
    assert now(client).read("w.bin") == content


def test_plain_lfs_is_tried_for_content_that_xet_did_not_deliver(hub, xet, connect, tmp_path):
    hub.xet_forgets_uploads = True
    commit(connect(), from_disk(tmp_path, "w.bin", tensor(1)))
    assert [request.status for request in requests(hub, "commit")] == [400, 400, 200]
    assert len(requests(hub, "lfs-put")) == 1
