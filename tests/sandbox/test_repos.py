import json

import pytest

from uploader.sandbox import refusals

pytestmark = pytest.mark.hub


@pytest.mark.parametrize("asked", ["lab/data", "LAB/Renamed"])
def test_a_former_name_and_another_letter_case_are_redirected(hub, api, commit, download, asked):
    api.move_repo("lab/data", "lab/renamed", repo_type="dataset")
    hub.requests.clear()
    assert api.repo_info(asked, repo_type="dataset").id == "lab/renamed"
    assert [(request.status, request.repo) for request in hub.requests] == [
        (307, asked),
        (200, "lab/renamed"),
    ]
    commit({"d/e/a.txt": b"1", "d/e/a.bin": b"2"}, repo=asked)
    assert hub.files("lab/renamed") == [".gitattributes", "d/e/a.bin", "d/e/a.txt"]
    assert len(list(api.list_repo_tree(asked, "d/e", repo_type="dataset"))) == 2
    assert [download(path, asked) for path in ("d/e/a.txt", "d/e/a.bin")] == [b"1", b"2"]


def test_a_new_repo_takes_over_a_former_name_and_no_rename_takes_a_present_one(hub, api, refused):
    hub.rename("lab/data", "lab/renamed")
    api.create_repo("lab/data", repo_type="dataset")
    assert api.repo_info("lab/data", repo_type="dataset").id == "lab/data"
    assert refused(api.move_repo, "lab/renamed", "lab/data", repo_type="dataset").startswith("409")
    with pytest.raises(ValueError, match="already has"):
        hub.rename("lab/renamed", "lab/DATA")


def test_a_repo_that_is_deleted_and_made_again_starts_empty(hub, hf, api, commit):
    hub.create_repo("lab/other")
    old = commit({"a.bin": b"1"}, repo="lab/other").oid
    api.delete_repo("lab/other", repo_type="dataset")
    assert (hub.requests[-1].kind, hub.requests[-1].repo) == ("delete-repo", "lab/other")
    assert hub.repos() == [("dataset", "lab/data")]
    with pytest.raises(hf.errors.RepositoryNotFoundError):
        api.delete_repo("lab/other", repo_type="dataset")

    hub.create_repo("lab/other")
    assert hub.files("lab/other") == [".gitattributes"]
    with pytest.raises(hf.errors.RevisionNotFoundError):
        api.repo_info("lab/other", repo_type="dataset", revision=old)
    commit({"a.bin": b"1"}, repo="lab/other")
    assert sum(request.kind == "lfs-put" for request in hub.requests) == 2
    hub.delete_repo("lab/other")
    assert hub.repos() == [("dataset", "lab/data")]


def test_visibility_can_be_changed(api):
    for private in (True, False):
        api.update_repo_settings("lab/data", private=private, repo_type="dataset")
        assert api.repo_info("lab/data", repo_type="dataset").private is private


def test_a_server_that_ignores_visibility_makes_a_public_repo_for_newer_clients(hub, api, hf, send):
    hub.reads_visibility = False
    api.create_repo("lab/new", private=True, repo_type="dataset")
    assert hub.is_private("lab/new") == hf.__version__.startswith("0.")
    send("POST", "/api/repos/create", {"organization": "lab", "name": "raw", "private": True})
    assert hub.is_private("lab/raw", repo_type="model")


def test_a_squash_keeps_the_files_and_ends_every_commit(hub, hf, api, commit, download):
    hub.put("lab/data", {"d/a.bin": b"old", "d/b.bin": b"kept", "d/c": b"text"})
    pinned = hub.put("lab/data", {"d/a.bin": b"new"})
    hub.page_size = 1
    listing = api.list_repo_tree("lab/data", "d", repo_type="dataset")
    next(listing)

    api.super_squash_history("lab/data", repo_type="dataset")

    [only] = hub.commits("lab/data")
    assert [download(path) for path in ("d/a.bin", "d/b.bin", "d/c")] == [b"new", b"kept", b"text"]
    entries = api.get_paths_info("lab/data", ["d", "d/c"], expand=True, repo_type="dataset")
    assert [entry.last_commit.oid for entry in entries] == [only.oid, only.oid]
    with pytest.raises(hf.errors.RevisionNotFoundError):
        api.repo_info("lab/data", repo_type="dataset", revision=pinned)
    with pytest.raises(hf.errors.RevisionNotFoundError):
        next(listing)
    commit({"freed.bin": b"old", "held.bin": b"kept"})
    assert [request.body_size for request in hub.requests if request.kind == "lfs-put"] == [len(b"old")]
    assert hub.squash("lab/data") != only.oid
    assert len(hub.files("lab/data")) == 6


def test_a_server_without_auth_check_answers_a_404_with_no_code(hub, hf, api):
    hub.has_auth_check = False
    with pytest.raises(hf.errors.HfHubHTTPError) as caught:
        api.auth_check("lab/data", repo_type="dataset")
    assert caught.value.response.status_code == 404
    assert "X-Error-Code" not in caught.value.response.headers


def test_errors_under_detail_keep_their_status_and_code(hub, hf, api, send):
    hub.errors_under_detail = True
    with pytest.raises(hf.errors.RepositoryNotFoundError) as caught:
        api.repo_info("lab/absent")
    assert caught.value.response.json() == {"detail": "Repository not found"}
    assert "X-Error-Message" not in caught.value.response.headers
    assert api.create_repo("lab/data", repo_type="dataset", exist_ok=True).repo_id == "lab/data"
    hub.intercept = lambda request, proceed: refusals.queue_full()
    assert json.loads(send("GET", "/api/whoami-v2").body) == {"detail": "maximum queue size reached"}
