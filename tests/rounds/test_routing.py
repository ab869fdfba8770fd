"""Caps, quotas and visibility."""

import threading

import pytest

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import (
    MODELS,
    ONE_REPO,
    assert_each_in_one_repo,
    assert_true_record,
    before,
    data_files,
    everything,
    leave_room,
    named,
    record_files,
    refuse,
    requests,
    tensor,
    texts,
)
from uploader.sandbox import Access, refusals
from uploader.upload.commit import CommitAttempt

pytestmark = [pytest.mark.hub, pytest.mark.rules]

PUBLIC = {"id": "lab/open", "private": False}
ADAPTER = {"m/adapter_config.json": b"{}", "m/adapter_model.safetensors": tensor(1)}


def test_folders_stay_whole_and_stay_put(hub, pod):
    leave_room(hub, 9)
    files = texts(10, "big") | texts(5, "fits") | texts(3, "too") | texts(2, "zlate")
    machine = pod(files)
    machine.apply()
    placed = machine.repos()
    assert {(path.split("/")[0], repo) for path, repo in placed.items()} == {
        ("big", "lab/data-2"),
        ("fits", "lab/data"),
        ("too", "lab/data"),
        ("zlate", "lab/data-2"),
    }
    assert len(requests(hub, "commit", 400)) == 1

    hub.pad("lab/data", -1000)
    hub.requests.clear()
    machine.forget()
    machine.apply()
    assert (machine.repos(), requests(hub, "commit")) == (placed, [])


def test_a_folder_too_large_for_any_repo_fills_them_and_leaves_none_empty(hub, pod):
    hub.max_files = lambda kind, repo: 12
    machine = pod(texts(27))
    machine.apply()
    assert all(data_files(hub, repo) for _, repo in hub.repos())
    assert all(len(requests(hub, "commit", 400, repo)) <= 2 for _, repo in hub.repos())
    assert_each_in_one_repo(hub)
    assert_true_record(hub, machine, texts(27))


def test_a_large_round_fills_its_commits_and_still_keeps_folders_whole(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.upload.queue._LARGE_ROUND_CHANGES", 1000)
    leave_room(hub, 1100)
    files = texts(600) | texts(600, "b")
    machine = pod(files)
    machine.apply()
    assert len(hub.commits("lab/data")[1].added) == 1000
    assert {(path[0], repo) for path, repo in machine.repos().items()} == {
        ("a", "lab/data"),
        ("b", "lab/data-2"),
    }
    assert_each_in_one_repo(hub)
    assert pod().verify().matched == 1200


def test_a_refusal_without_numbers_closes_the_repo(hub, pod):
    text = "Your push was rejected because it contains too many files."
    refused = refuse(
        hub, "commit", refusals.Reply.error(400, text), None, lambda request: request.repo == "lab/data"
    )
    machine = pod(texts(3))
    machine.apply()
    assert (len(refused), set(machine.repos().values())) == (1, {"lab/data-2"})


def test_later_runs_pass_over_a_full_repo_but_try_it_before_they_fail(hub, pod):
    repos = {"data": {"id": "lab/data", "overflow": ["lab/more"]}}
    leave_room(hub, 0)
    pod(texts(2), repos=repos).apply()
    hub.requests.clear()
    pod(texts(2, "b"), repos=repos).apply(partial=True)
    assert [request.repo for request in requests(hub, "commit")] == ["lab/more"]

    hub.pad("lab/data", -10)
    leave_room(hub, 0, "lab/more")
    third = pod(texts(2, "c"), repos=repos)
    third.apply(partial=True)
    assert third.repos()["c/0000.json"] == "lab/data"


def test_a_full_repo_still_takes_overwrites_and_its_files_get_records_elsewhere(hub, pod):
    hub.put("lab/data", {"r/old.txt": b"same", "r/state.txt": b"1"})
    leave_room(hub, 0)
    machine = pod({"old.txt": b"same", "state.txt": b"2"})
    machine.apply(overwrite=True)
    assert machine.repos() == {"old.txt": "lab/data", "state.txt": "lab/data"}
    assert (data_files(hub, "lab/data-2"), bool(record_files(hub, "lab/data-2"))) == ([], True)
    assert pod().fetched() == {"old.txt": b"same", "state.txt": b"2"}


def test_the_last_slots_are_used_by_merging_records(hub, pod):
    machine = pod(texts(2), repos=ONE_REPO, artifacts=everything(mutable=True))
    machine.apply()
    leave_room(hub, 1)
    files = texts(3, salt="new")
    machine.write(files)
    machine.apply()
    assert len(record_files(hub)) == 1
    assert_true_record(hub, machine, files)


def test_a_full_directory_is_rerouted_and_the_repo_is_not_taken_for_full(hub, pod):
    hub.max_directory_entries = 10
    hub.put("lab/data", {f"r/a/old{n}": b"x" for n in range(8)})
    machine = pod(texts(5) | texts(5, "b"))
    machine.apply()
    assert [reroute["reason"] for reroute in machine.resolved()["reroutes"]] == ["directory-cap"]
    machine.write(texts(1, "c"))
    machine.apply()
    assert {(path[0], repo) for path, repo in machine.repos().items()} == {
        ("a", "lab/data-2"),
        ("b", "lab/data"),
        ("c", "lab/data"),
    }


def test_a_model_folder_moves_whole_even_with_files_that_left_the_disk(hub, pod):
    machine = pod(ADAPTER, repos=MODELS)
    machine.apply(delete=True)
    leave_room(hub, 0, "lab/models", "model")
    machine.write({"m/README.md": b"new"})
    assert machine.apply().matched == 3
    assert set(machine.repos().values()) == {"lab/models-2"}
    assert_true_record(hub, machine, ADAPTER | {"m/README.md": b"new"})
    machine.forget()
    assert machine.apply().commits == 0


@pytest.mark.parametrize("transport", ["lfs", "xet"])
def test_on_the_public_quota_lfs_files_go_private_and_text_stays(hub, pod, request, transport):
    if transport == "xet":
        request.getfixturevalue("xet")
    hub.public_storage_full = True
    repos = {
        "data": PUBLIC | {"overflow": [{"id": "lab/open-{n}", "private": False}, "lab/data"]},
        "models": PUBLIC | {"type": "model", "overflow": ["lab/closed"]},
    }
    hub.create_repo("lab/open", repo_type="model")
    artifacts = [{"name": "m", "files": "m/", "repo": "models"}, {"name": "d", "files": "d/", "repo": "data"}]
    machine = pod(
        ADAPTER | {"d/a.json": b"1", "d/hidden.npy": tensor(2), "d/text.pkl": b"text"},
        repos=repos,
        artifacts=artifacts,
    )
    machine.apply()
    expected = {"d/a.json": "lab/open", "d/hidden.npy": "lab/data", "d/text.pkl": "lab/data"}
    assert machine.repos() == expected | dict.fromkeys(ADAPTER, "lab/closed")
    assert {reroute["reason"] for reroute in machine.resolved()["reroutes"]} == {"storage-quota"}
    assert data_files(hub, "lab/open", "model") == []
    assert ("dataset", "lab/open-2") not in hub.repos()
    assert b"hidden" not in hub.read("lab/open", record_files(hub, "lab/open")[0])


def test_with_no_private_repo_the_quota_is_exit_6_with_the_text_uploaded(hub, pod):
    hub.public_storage_full = True
    machine = pod(ADAPTER, repos={"models": PUBLIC | {"type": "model"}})
    result = machine.apply(expect=6)
    assert named(result, "quota") == ["m/adapter_model.safetensors"]
    assert machine.statuses()["m/adapter_config.json"] == "uploaded"


@pytest.mark.parametrize(
    "repos",
    [
        {"id": "lab/open", "private": True},
        {"id": "lab/data", "overflow": ["lab/open"]},
        {"id": "lab/new", "overflow": [PUBLIC]},
    ],
)
def test_nothing_private_goes_to_a_public_repo(hub, pod, repos):
    hub.create_repo("lab/open")
    leave_room(hub, 0)
    assert named(pod(texts(1), repos={"data": repos}).apply(expect=6), "visibility") == [None]
    assert not requests(hub, "preupload")


def test_an_overflow_that_someone_creates_public_meanwhile_gets_no_byte(hub, pod):
    leave_room(hub, 0)
    before(hub, "commit", lambda: hub.create_repo("lab/data-2"))
    machine = pod(texts(1))
    machine.apply()
    assert (machine.repos(), requests(hub, "preupload", repo="lab/data-2")) == (
        {"a/0000.json": "lab/data-3"},
        [],
    )


def test_a_public_record_names_nothing_private_or_undeclared(hub, pod):
    repos = {"open": PUBLIC, "closed": {"id": "lab/data", "private": True}}
    artifacts = [
        {"name": "open", "files": "**/*.json", "repo": "open"},
        {"name": "closed", "files": "hush/", "repo": "closed"},
    ]
    files = {
        "a.json": b"1",
        "hush/b.json": b"2",
        "hush/c.txt": b"3",
        "hush/d.pt": tensor(1),
        "hush_stray": b"4",
    }
    machine = pod(files, repos=repos, artifacts=artifacts, discard=[{"files": "**/*.pt", "reason": "big"}])
    assert named(machine.apply(expect=6, keep_going=True), "visibility") == ["hush/b.json"]
    assert not any(b"hush" in path.encode() + hub.read("lab/open", path) for path in hub.files("lab/open"))
    assert data_files(hub) == ["r/hush/c.txt"]


@pytest.mark.parametrize("token", ["reader", "stranger", "unknown", None])
def test_a_token_that_may_not_write_is_exit_6(hub, pod, monkeypatch, token):
    hub.tokens = {"reader": Access("a", {"lab": "write"}, role="read"), "stranger": Access("b")}
    monkeypatch.delenv("HF_TOKEN")
    if token:
        monkeypatch.setenv("HF_TOKEN", token)
    result = pod(texts(1)).apply(expect=6)
    assert "HF_TOKEN" in result.problems[0].message
    assert hub.repos() == [("dataset", "lab/data")]


def test_a_link_cannot_publish_a_private_file_or_a_dotenv(hub, pod):
    repos = {"open": PUBLIC, "closed": {"id": "lab/data", "private": True}}
    artifacts = [{"name": name, "files": f"{name}/", "repo": name} for name in repos]
    files = {"closed/a.json": b"1", "open/b.json": b"2", ".env": b"A=1"}
    machine = pod(files, repos=repos, artifacts=artifacts, ignore=[{"files": ".env", "reason": "secret"}])
    (machine.root / "open/latest").symlink_to("../closed")
    (machine.root / "open/settings").symlink_to("../.env")
    result = machine.apply(expect=6)
    assert (named(result, "visibility"), named(result, "secret")) == (
        ["open/latest/a.json"],
        ["open/settings"],
    )
    assert data_files(hub, "lab/open") == ["r/open/b.json"]


def test_a_refusal_that_new_repos_do_not_escape_creates_no_more_of_them(hub, pod):
    refuse(hub, "commit", refusals.directory_cap("elsewhere"), 20)
    pod(texts(2)).apply(expect=6)
    assert len(hub.repos()) == 2


def test_a_model_folder_that_cannot_be_made_whole_fails(hub, pod):
    for repo, name in (("lab/models", "a"), ("lab/more", "b")):
        hub.create_repo(repo, private=True, repo_type="model")
        hub.put(repo, {f"r/m/{name}": b"1"}, repo_type="model")
        leave_room(hub, 0, repo, "model")
    machine = pod(
        {"m/a": b"1", "m/b": b"1"},
        repos={"m": {"id": "lab/models", "type": "model", "overflow": ["lab/more"]}},
    )
    assert named(machine.verify(expect=7), "divided") == ["m/"]
    assert set(named(machine.apply(expect=6), "no-room")) == {"m/a", "m/b"}


def test_apply_warns_when_an_artifact_comes_to_lie_in_two_repos(hub, pod):
    leave_room(hub, 4)
    machine = pod(texts(3, "a/x") | texts(3, "a/y"))
    (warning,) = [warning for warning in machine.apply().warnings if warning.kind == "divided"]
    assert "3 files in lab/data, 3 files in lab/data-2" in warning.message
    assert machine.apply().warnings == []


def test_a_late_proof_of_where_a_file_was_does_not_undo_its_move(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.upload.queue._LARGE_ROUND_CHANGES", 1000)
    leave_room(hub, 1100)
    prove, has_proven_the_move = CommitAttempt.prove, threading.Event()

    def first_proof_comes_last(attempt, *arguments):
        if attempt.repo.id == "lab/data" and attempt.batch.size.operations > 900:
            assert has_proven_the_move.wait(60)
        proven = prove(attempt, *arguments)
        if attempt.repo.id == "lab/data-2":
            has_proven_the_move.set()
        return proven

    monkeypatch.setattr(CommitAttempt, "prove", first_proof_comes_last)
    machine = pod(texts(600) | texts(600, "b"))
    machine.apply()
    assert {repo for path, repo in machine.repos().items() if path.startswith("b/")} == {"lab/data-2"}
