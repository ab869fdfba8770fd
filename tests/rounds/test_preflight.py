import json
import subprocess
import threading
import time

import pytest

from tests.support import ONE_REPO, everything, hosted, on, refuse, requests, texts
from uploader.sandbox import Access, Reply, refusals

pytestmark = pytest.mark.hub


def capped(files, **keys):
    return {"data": {"id": "lab/data", "max_files": files, **keys}}


def counted(result):
    return [(repo.id, repo.files, repo.exact, repo.room) for repo in result.repos]


def test_a_chain_that_can_grow_settles_it_without_a_count_or_a_write(hub, pod):
    result = pod().run("preflight", files=5_000_000)
    assert counted(result) == [("lab/data", None, False, None), ("lab/data-2", 0, True, 999_999)]
    assert sorted(request.kind for request in hub.requests) == [
        "auth-check",
        "lfs-batch",
        *["repo-info"] * 5,
        "whoami",
    ]


def test_room_is_counted_against_what_the_manifest_promises(hub, pod):
    hub.put("lab/data", texts(5) | texts(4, "b/deep"))
    fits = pod(repos=capped(21), artifacts=everything(expect=["s{0..9}"]))
    printed = json.loads(fits.cli("preflight", "--json").stdout)
    assert printed["verdict"] == "PASS"
    assert (
        printed["repos"][0].items()
        >= {
            "id": "lab/data",
            "type": "dataset",
            "files": 10,
            "exact": True,
            "max_files": 21,
            "room": 11,
        }.items()
    )
    assert fits.run("preflight", files=11, expect=6).problems[0].kind == "no-room"


def test_access_and_visibility_are_checked_for_every_repo(hub, pod):
    hub.create_repo("lab/open")
    hub.create_repo("other/data", private=True)
    hub.tokens = {"a-test-token": Access("me", {"lab": "write", "other": "read"})}
    result = pod(repos=capped(9, overflow=["lab/open", "other/data"])).run("preflight", expect=6)
    assert [problem.kind for problem in result.problems] == ["visibility", "token"]
    foreign = pod(repos=capped(9, overflow=["other/data-{n}"])).run("preflight", files=50, expect=6)
    assert (foreign.problems[0].kind, foreign.warnings[0].kind) == ("no-room", "token")
    hub.tokens = {}
    pod().run("preflight", expect=6)


def test_a_second_count_lists_only_what_changed_also_on_a_new_pod(hub, pod, tmp_path):
    hub.put(
        "lab/data",
        {f"p{n}/x": b"1" for n in range(399)} | {f"big/s{n % 12}/{n}": b"1" for n in range(12_000)},
    )
    census = tmp_path / "census.json"
    assert pod(repos=ONE_REPO).run("preflight", census=census).repos[0].files == 12_400
    hub.put("lab/data", {"big/s3/new": b"1"}, delete=["p7/x"])
    hub.requests.clear()
    assert counted(pod(repos=ONE_REPO).run("preflight", census=census)) == [
        ("lab/data", 12_400, True, 987_600)
    ]
    assert len(hub.requests) <= 9
    census.write_text("<<<<<<< a merge conflict")
    pod().run("preflight", census=census, expect=3)


def test_an_unfinished_count_is_never_room_and_keeps_its_progress(hub, pod):
    hub.put("lab/data", texts(50))
    hub.page_size = 10
    over = threading.Event()
    on(
        hub,
        "tree",
        lambda request, proceed: over.wait(30) and None,
        when=lambda request: len(requests(hub, "tree")) == 5,
    )
    machine = pod(repos=ONE_REPO)
    assert counted(machine.run("preflight", time_limit=2, expect=5)) == [("lab/data", 31, False, None)]
    over.set()
    hub.requests.clear()
    assert counted(machine.run("preflight")) == [("lab/data", 51, True, 999_949)]
    assert len(requests(hub, "tree")) == 2


def test_a_prefix_that_is_too_large_to_list_is_counted_by_its_folders(hub, pod):
    hub.put("lab/data", texts(3, "huge/a") | texts(2, "huge/b") | texts(1, "huge"))
    is_whole = lambda request: request.path.endswith("/huge") and request.query["recursive"] == ["True"]  # noqa: E731
    refuse(hub, "tree", Reply.gateway(504), None, is_whole)
    assert pod(repos=ONE_REPO).run("preflight").repos[0].files == 7


def test_counting_stays_within_the_rate_limit(hub, pod):
    hub.put("lab/data", {f"p{n}/x": b"1" for n in range(30)})
    lock, window = threading.Lock(), {"left": 0, "ends": 0.0}

    def limited(request, proceed):
        with lock:
            if time.monotonic() >= window["ends"]:
                window.update(left=20, ends=time.monotonic() + 1)
            window["left"] -= 1
            left = window["left"]
        reply = proceed() if left >= 0 else refusals.request_rate(1)
        reply.headers |= refusals.rate_headers(max(left, 0), 1)
        return reply

    hub.intercept = limited
    assert pod(repos=ONE_REPO).run("preflight").repos[0].files == 31
    assert not requests(hub, "tree", 429)


def test_the_probe_writes_text_and_lfs_and_removes_them(hub, pod):
    assert pod().run("preflight", probe=True).probed == ["lab/data"]
    assert (len(requests(hub, "lfs-put", 200)), hub.files("lab/data")) == (1, [".gitattributes"])
    assert [len(commit.added) for commit in hub.commits("lab/data")[1:]] == [2, 0]
    refuse(hub, "lfs-batch", refusals.private_storage(), None)
    assert "storage limit" in pod().run("preflight", probe=True, expect=6).problems[0].message


def kinds(findings):
    """Less the one that depends on the machine under the test."""
    return {finding.kind for finding in findings} - {"free-space"}


def test_a_rename_and_a_hub_that_cannot_tell_access_are_warnings(hub, pod):
    hub.has_auth_check = False
    hub.rename("lab/data", "lab/archive")
    result = pod().run("preflight")
    assert kinds(result.warnings) == {"renamed", "access-unknown"}
    assert any("lab/archive" in warning.message for warning in result.warnings)


@pytest.mark.parametrize("repo", ["lab/new", "lab/public"])
def test_an_organizations_policy_is_named(hub, pod, repo):
    hub.create_repo("lab/public")
    hub.tokens = {"a-test-token": Access("me", {"lab": "write"}, restrictions={"lab": ["sso"]})}
    result = pod(repos={"data": {"id": repo, "private": False}}).run("preflight", expect=6)
    assert "(sso)" in result.problems[0].message


def test_absurd_arguments_get_a_message(hub, pod, tmp_path, monkeypatch):
    machine = pod(repos=ONE_REPO)
    assert kinds(machine.run("preflight", files=10**400, time_limit=1e300, expect=6).problems) == {"no-room"}
    for census in ("", "a\0b", "x" * 5000):
        machine.run("preflight", census=census, expect=2)
    monkeypatch.chdir(tmp_path)
    machine.run("preflight", census="~no-such-user")
    assert (tmp_path / "~no-such-user").is_file()


def test_parameters_captures_and_several_roots_count_toward_the_promise(hub, pod):
    cells = {"files": "models/**", "strip": "models/{cell}", "prefix": "{tag}/{cell}", "pack": True}
    machine = pod(
        params={"tag": None},
        round="r_{tag}",
        root={"models": "m/{tag}", "evals": "e"},
        artifacts=[
            {"name": "cells", "expect": ["models/c{1..30}/s{0..1}.json"], **cells},
            {"name": "scores", "files": "evals/**", "expect": ["evals/{tag}_{0..4}.json"]},
        ],
    )
    machine.run("preflight", expect=2)
    (machine.folder / "e").write_text("no folder")
    result = machine.run("preflight", params={"tag": "x"})
    # A shard for each cell, five scores, and a record.
    assert (result.round, result.needed, kinds(result.warnings)) == ("r_x", {"data": 36}, {"unreadable"})


def test_a_remote_of_git_that_cannot_be_asked_fails_before_the_job(hub, pod):
    def git(*arguments):
        subprocess.run(["git", "-C", machine.folder, *arguments], check=True, capture_output=True)

    machine = pod(root={"evals": "work/results", "logs": "logs"}, in_git=[{"files": "evals/figures/**"}])
    assert kinds(machine.run("preflight").warnings) == {"git-remote"}
    git("init", "work")
    assert "git remote add" in machine.run("preflight", expect=4).problems[0].message
    git("-C", "work", "remote", "add", "origin", hosted(machine.folder / "remote.git"))
    assert "git ls-remote -- origin" in machine.run("doctor", expect=4).problems[0].message
    git("init", "--bare", "remote.git")
    assert not kinds(machine.run("preflight").warnings)


PUBLIC = {"id": "lab/open", "private": False}


@pytest.mark.parametrize(
    ("full", "repo", "keys", "exit_code", "warnings"),
    [
        ("private", {"id": "lab/data"}, {"files": "**/*.{json,safetensors}"}, 6, []),
        ("private", {"id": "lab/data"}, {"files": "checkpoint-*/"}, 6, []),
        ("private", {"id": "lab/data"}, {"keep_last": {"dir": "s*", "count": 1}}, 6, []),
        ("private", {"id": "lab/data"}, {"each": {"dir": "s*", "has": "w.pt"}}, 6, []),
        ("private", {"id": "lab/new", "type": "model"}, {}, 6, []),
        ("private", {"id": "lab/data"}, {"files": "checkpoint-*/*.json"}, 0, ["account"]),
        ("private", {"id": "lab/data"}, {}, 0, ["account"]),
        ("private", PUBLIC | {"type": "model"}, {}, 0, []),
        ("public", {"id": "lab/data"}, {"files": "*.pt"}, 0, []),
        ("public", PUBLIC, {"files": "*.pt"}, 6, []),
        (
            "public",
            PUBLIC | {"overflow": [{"id": "lab/more", "private": True}]},
            {"files": "*.pt"},
            0,
            ["quota"],
        ),
    ],
)
def test_a_full_quota_is_found_with_no_commit_and_fails_only_where_weights_have_nowhere_to_go(
    hub, pod, full, repo, keys, exit_code, warnings
):
    hub.create_repo("lab/open")
    setattr(hub, f"{full}_storage_full", True)
    result = pod({"x": b"1"}, repos={"data": repo}, artifacts=everything(**keys)).run(
        "preflight", expect=exit_code
    )
    assert [warning.kind for warning in result.warnings] == warnings
    assert all("nowhere to go" in each.message and "uploader gc" in each.message for each in result.problems)
    assert requests(hub, "commit") == requests(hub, "create-repo") == []


def test_run_starts_no_command_whose_weights_would_have_nowhere_to_go(hub, pod):
    hub.private_storage_full = True
    machine = pod(artifacts=everything(files="*.safetensors"))
    assert machine.run("run", ["true"], expect=6).command_exit is None


def test_a_hub_that_does_not_tell_its_quota_gives_a_warning(hub, pod):
    refuse(hub, "lfs-batch", Reply.error(404, "Not Found"))
    assert [warning.kind for warning in pod({"x": b"1"}).run("preflight").warnings] == ["quota-unknown"]
