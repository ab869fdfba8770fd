import json

import pytest

from uploader.sandbox import Access

pytestmark = pytest.mark.hub


@pytest.fixture(autouse=True)
def accounts(hub):
    hub.create_repo("lab/secret", private=True)
    hub.tokens = {
        "writer": Access("ann", {"lab": "write"}),
        "read-token": Access("ann", {"lab": "write"}, "read"),
        "reader": Access("bob", {"lab": "read"}),
        "stranger": Access("eve"),
    }


@pytest.mark.parametrize(
    ("token", "read_private", "write_public", "write_private"),
    [
        ("writer", 200, 200, 200),
        ("read-token", 200, 403, 403),
        ("reader", 200, 403, 403),
        ("stranger", 404, 403, 404),
        ("revoked", 401, 401, 401),
        (None, 401, 401, 401),
    ],
)
def test_who_may_do_what(send, token, read_private, write_public, write_private):
    def status(method, path, body=None):
        return send(
            method, f"/api/datasets/{path}", body, token and {"Authorization": f"Bearer {token}"}
        ).status

    assert status("GET", "lab/secret/auth-check") == status("GET", "lab/secret/tree/main") == read_private
    for repo, expected in [("lab/data", write_public), ("lab/secret", write_private)]:
        assert status("GET", f"{repo}/auth-check/write") == expected
        assert status("GET", f"{repo}/xet-write-token/main") == expected
        assert status("POST", f"{repo}/preupload/main", {"files": []}) == expected
        assert status("POST", f"{repo}/commit/main", {"key": "header", "value": {"summary": "s"}}) == expected


def test_a_private_repo_works_with_access_and_looks_missing_without(hf, api, commit):
    commit({"a.bin": b"1"}, repo="lab/secret", token="writer")
    with open(api.hf_hub_download("lab/secret", "a.bin", repo_type="dataset", token="reader"), "rb") as file:
        assert file.read() == b"1"
    with pytest.raises(hf.errors.RepositoryNotFoundError):
        api.auth_check("lab/secret", repo_type="dataset", token="stranger")


def test_whoami_tells_the_roles(api, send):
    me = api.whoami("read-token")
    assert (me["name"], me["auth"]["accessToken"]["role"]) == ("ann", "read")
    assert [(org["name"], org["roleInOrg"]) for org in me["orgs"]] == [("lab", "write")]
    assert send("GET", "/api/whoami-v2").status == 401


def test_without_tokens_whoami_lists_every_namespace_named_so_far(hub, send):
    hub.tokens = None
    send("GET", "/api/datasets/other/absent")
    assert [org["name"] for org in json.loads(send("GET", "/api/whoami-v2").body)["orgs"]] == ["lab", "other"]


def test_creating_repos(hub, api, refused, send):
    assert api.create_repo("lab/New", private=True, token="writer").repo_id == "lab/New"
    assert api.create_repo("lab/new", private=False, exist_ok=True, token="writer").repo_id == "lab/New"
    assert api.create_repo("mine", token="stranger").repo_id == "eve/mine"
    assert refused(api.create_repo, "lab/new", token="writer").startswith("409")
    assert refused(api.create_repo, "lab/more", token="reader").startswith("403")
    assert send("POST", "/api/repos/create", {"organization": "lab", "name": "a--b"}).status == 400
    assert [name for repo_type, name in hub.repos() if repo_type == "model"] == ["eve/mine", "lab/New"]
    assert hub.is_private("lab/new", repo_type="model")
    assert (hub.requests[0].kind, hub.requests[0].repo) == ("create-repo", "lab/New")


def test_a_bad_token_is_refused_in_the_hubs_words(hub, api, refused):
    hub.tokens["old"] = Access("ann", {"lab": "write"}, expired=True)
    for token, text in [
        ("old", 'OAuth token has expired: "exp" claim timestamp check failed'),
        ("revoked", "Invalid credentials in Authorization header"),
        (False, "Invalid username or password."),
    ]:
        assert refused(api.repo_info, "lab/secret", repo_type="dataset", token=token) == f"401 {text}"


def test_an_organizations_policy_shows_in_whoami_and_keeps_the_token_out(hub, api, refused):
    hub.tokens["no-sso"] = Access("ann", {"lab": "write", "club": "write"}, restrictions={"lab": ["sso"]})
    assert [org.get("securityRestrictions") for org in api.whoami("no-sso")["orgs"]] == [["sso"], None]
    assert refused(api.create_repo, "lab/new", token="no-sso").startswith("403")
    assert refused(api.repo_info, "lab/secret", repo_type="dataset", token="no-sso").startswith("404")
    api.create_repo("club/new", token="no-sso")


def test_only_a_writer_may_delete_move_squash_or_publish_a_repo(hub, api, refused):
    as_reader = {"repo_type": "dataset", "token": "reader"}
    assert refused(api.delete_repo, "lab/secret", **as_reader).startswith("403")
    assert refused(api.move_repo, "lab/secret", "bob/mine", **as_reader).startswith("403")
    assert refused(api.super_squash_history, "lab/secret", **as_reader).startswith("403")
    assert refused(api.update_repo_settings, "lab/secret", private=False, **as_reader).startswith("403")
    assert hub.is_private("lab/secret")


def test_a_stranger_does_not_learn_a_private_repos_new_name(hub, api, refused):
    hub.rename("lab/secret", "lab/hidden")
    assert refused(api.repo_info, "lab/secret", repo_type="dataset", token="stranger").startswith("404")
    assert [request.status for request in hub.requests] == [404]
