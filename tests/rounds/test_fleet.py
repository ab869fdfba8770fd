"""`status`, and `verify` and `locate` over a folder of manifests."""

import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

import uploader
from tests.released.stored import replay
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import (
    OVERFLOWING,
    everything,
    leave_room,
    outcome,
    refuse,
    requests,
    tensor,
    texts,
)
from uploader.formats.attempts import Attempt, Origin, Stage
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Record, encode_record
from uploader.sandbox import Access, Reply

pytestmark = [pytest.mark.hub, pytest.mark.rules]

SEEDS = {"params": {"condition": None, "tag": None}, "round": "{condition}_{tag}"}


@pytest.fixture
def lab(tmp_path):
    """A folder of manifests."""
    (tmp_path / "lab").mkdir()
    return tmp_path / "lab"


def declare(lab, name, **keys):
    manifest = {"version": 1, "round": name, "root": "out", "repos": OVERFLOWING, "artifacts": everything()}
    (lab / name).mkdir(exist_ok=True)
    (lab / name / "artifacts.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(manifest | keys))))
    return lab / name / "artifacts.yaml"


def land(hub, name, files, state="complete", params=()):
    """Put a round on the Hub as `apply` would, but at once."""
    repo, blobs = (
        Repo("lab/data", "dataset"),
        {p: Blob.of(f"{name}/{p}", c) for p, c in sorted(files.items())},
    )
    entries = [
        Entry(p, b.path, "all", 1, b.size, b.sha256, repo, "", (b,), origin=Origin("m", 1))
        for p, b in blobs.items()
    ]
    note = Attempt(
        "m",
        1,
        stage=Stage.FINISHED if state == "complete" else Stage.OPEN,
        failure="a pass ended with exit 4" if state == "failed" else "",
        params=dict(params),
    )
    record = Record(entries, [note])
    path, content = encode_record(name, record, repo)
    hub.put(repo.id, {f"{name}/{p}": content for p, content in files.items()} | {path: content})
    return path


def states(result):
    return {row.round or row.manifest.rsplit("/", 2)[1]: row.state for row in result.rounds}


def kinds(problems):
    return sorted(problem.kind for problem in problems)


def cli(*arguments, **options):
    command = [sys.executable, "-m", "uploader", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


def write(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def test_status_tells_each_state_and_offline_agrees(hub, lab, tmp_path):
    replay(hub, tmp_path / "released")
    shutil.move(tmp_path / "released", lab / "old")
    big = texts(3) | {"w/probe.npy": tensor(1, 50_000)}
    packed = [{"name": "packed", "files": "a/", "pack": True}, {"name": "weights", "files": "w/"}]
    for name, files in {"whole": big, "begun": texts(2), "broken": texts(1) | {"stray": b"x"}}.items():
        write(lab / name / "out", files)
    uploader.apply(declare(lab, "begun"), only="a/0000.json")
    outcome(uploader.apply, declare(lab, "broken", artifacts=packed[:1]), keep_going=True)
    leave_room(hub, 2)
    uploader.apply(declare(lab, "whole", artifacts=packed))
    declare(lab, "planned")
    hub.requests.clear()

    result = uploader.status(lab, sort="size")
    expected = {"whole": "complete", "begun": "open", "broken": "failed", "planned": "empty", "r": "unknown"}
    assert (states(result), result.warnings) == (expected, [])
    assert result.to_json()["rounds"][0] == {
        "round": "whole",
        "manifest": str(lab / "whole/artifacts.yaml"),
        "state": "complete",
        "files": 4,
        "size": sum(map(len, big.values())),
        "lfs_size": 50_008,
        "repos": ["lab/data", "lab/data-2"],
        "params": {},
        "error": None,
        "dead_size": 0,
        "last_upload": result.rounds[0].last_upload,
        "cause": None,
        "stale": False,
        "uses": [],
    }
    assert all("_uploader" in r.path for r in (*requests(hub, "resolve"), *requests(hub, "tree")))

    hub.requests.clear()
    offline = outcome(uploader.status, lab, sort="size", offline=True, strict=True)
    assert (offline.rounds, hub.requests) == (
        [replace(row, dead_size=None, last_upload=None, cause=None, stale=None) for row in result.rounds],
        [],
    )
    assert (offline.exit_code, kinds(offline.problems), kinds(offline.warnings)) == (
        7,
        ["unfinished"] * 2,
        ["resolved"],
    )

    uploader.close(lab / "broken", "the stray file is of no use")
    done = cli("status", "--strict", cwd=tmp_path, env=os.environ | {"UPLOADER_MANIFESTS": "lab"})
    assert [line.split()[:3] for line in done.stdout.splitlines()[1:3]] == [
        ["begun", "open", "1"],
        ["broken", "closed", "1"],
    ]
    assert (done.returncode, done.stderr.count("error[unfinished]: in round begun")) == (7, 1)
    uploader.apply(lab / "begun")
    assert json.loads(cli("status", lab, "--strict", "--json").stdout)["exit_code"] == 0


def test_what_cannot_be_read_is_a_row_and_never_passes_strictly(hub, lab):
    records = {name: land(hub, name, texts(1)) for name in ("sound", "damaged", "newer", "failing")}
    for name in records:
        declare(lab, name)
    declare(lab, "invalid", rond="x")
    declare(lab, "hidden", repos={"data": {"id": "other/data"}})
    hub.create_repo("other/data", private=True)
    hub.tokens = {"a-test-token": Access("me", {"lab": "write"})}
    hub.put("lab/data", {records["damaged"]: b"{}", f"newer/__uploader/v99-{'0' * 20}.json": b"{}"})
    refuse(hub, "resolve", Reply.error(500, "down"), None, lambda request: "/failing/" in request.path)

    result = uploader.status(lab, retry_budget=0)
    unread = dict.fromkeys(["newer", "failing", "invalid", "hidden"])
    assert states(result) == {"sound": "complete", "damaged": "open", **unread}
    assert [row.round for row in result.rounds if not row.error] == ["sound"]
    causes = ["damaged-record", "hub-failing", "newer-record", "token", "unknown-key"]
    assert kinds(result.warnings) == causes
    strict = outcome(uploader.status, lab, strict=True, retry_budget=0)
    assert (strict.rounds, kinds(strict.problems)) == (result.rounds, sorted([*causes, "unfinished"]))
    assert outcome(uploader.status, lab / "failing", retry_budget=0).exit_code == 5
    table = cli("status", lab / "sound", lab / "invalid")
    assert (table.returncode, table.stdout.splitlines()[1].split()[1]) == (0, "unreadable")


def test_a_hub_that_has_gone_down_is_not_waited_for_round_by_round(hub, lab):
    for number in range(6):
        land(hub, f"r{number}", texts(1))
        declare(lab, f"r{number}")
    tries = refuse(hub, "resolve", Reply.error(500, "down"), None)
    result = outcome(uploader.verify, lab, retry_budget=0)
    assert (result.exit_code, [each.exit_code for each in result.rounds], len(tries)) == (5, [5] * 6, 3)


@pytest.mark.parametrize("folder_ids", ["git", "first-file"])
def test_a_listing_is_remembered_only_under_a_real_tree_id(hub, lab, folder_ids):
    hub.folder_ids = folder_ids
    for number in range(20):
        land(hub, f"r{number}", texts(1))
        declare(lab, f"r{number}", repos={f"key{number}": OVERFLOWING["data"]})
    assert set(states(uploader.status(lab)).values()) == {"complete"}
    for number in range(10):
        land(hub, f"r{number}", {"late": b"x"}, "open")
    hub.requests.clear()
    assert [row.files for row in uploader.status(lab, sort="size").rounds] == [2] * 10 + [1] * 10
    assert len(requests(hub, "tree")) == (10 if folder_ids == "git" else 20)
    assert len(requests(hub, "resolve")) == 10
    # The repo, four of its overflow, and one look at all the folders.
    assert len(hub.requests) - len(requests(hub, "tree")) - 10 == 7

    (lab / "defaults.yaml").write_text("version: 1\n")
    manifest = declare(lab, "r19", extends="../defaults.yaml")
    assert states(uploader.status(manifest)) == {"r19": "complete"}
    (lab / "defaults.yaml").write_text("version: 1\nartifacts: [{name: more, files: promised}]\n")
    assert states(uploader.status(manifest)) == {"r19": "open"}


def test_parameters_stand_for_each_round_on_the_hub_that_fits(hub, lab):
    manifest = declare(lab, "sweep", **SEEDS, artifacts=everything(expect="{tag}.json"))
    declare(lab, "plain_round")
    declare(lab, "unused", params={"n": None}, round="never-{n}")
    write(lab / "sweep/out", {"b_c.json": b"1"})
    uploader.apply(manifest, params={"condition": "a", "tag": "b_c"})
    shutil.rmtree(lab / "sweep/out")
    land(hub, "x_y_z", {"z.json": b"2"}, params={"condition": "x_y", "tag": "z"})
    land(hub, "no_params", {"other.json": b"3"})
    land(hub, "cut_two_ways", texts(1))
    land(hub, "plain_round", texts(1))
    land(hub, "unfitting", texts(1))
    hub.put("lab/data", {"no_records/file": b"x"})

    result = uploader.status(lab)
    assert [(row.round, row.state, row.params.get("tag")) for row in result.rounds] == [
        ("a_b_c", "complete", "b_c"),
        ("cut_two_ways", None, None),
        ("no_params", "open", "params"),
        ("plain_round", "complete", None),
        ("x_y_z", "complete", "z"),
    ]
    assert kinds(result.warnings) == ["ambiguous-round", "no-records"]
    advised = uploader.status(manifest, params={"condition": "cut_two", "tag": "ways"})
    assert states(advised) == {"cut_two_ways": "open"}
    unknown = dict.fromkeys(["dead_size", "last_upload", "stale"])
    assert uploader.status(lab / "sweep", offline=True).rounds == [replace(result.rounds[0], **unknown)]
    assert states(uploader.status(manifest, params={"tag": "z"}, strict=True)) == {"x_y_z": "complete"}

    hub.put("lab/data", delete=["a_b_c/", "no_params/", "cut_two_ways/"])
    verified = outcome(uploader.verify, lab)
    assert {each.round: each.exit_code for each in verified.rounds} == {
        "a_b_c": 7,
        "plain_round": 0,
        "x_y_z": 0,
    }
    assert str(lab / "unused/artifacts.yaml") in [problem.path for problem in verified.problems]


@pytest.mark.parametrize(
    ("change", "state"),
    [
        ({}, "complete"),
        ({"state": "closed", "files": [{"path": "x", "status": "failed"}]}, "closed"),
        ({"files": [{"path": "x", "status": "pending"}]}, "open"),
        ({"state": "of-a-later-release"}, "open"),
        ({"version": 99}, None),
        ({"files": "none"}, None),
    ],
)
def test_offline_a_resolved_manifest_passes_only_if_it_left_nothing_behind(lab, change, state):
    declare(lab, "r")
    head = {"version": 1, "round": "r", "complete": True, "state": "complete", "endpoint": "e"}
    rest = {"manifest_sha256": "", "reroutes": [], "ignored": [], "files": []}
    (lab / "r/artifacts.resolved.json").write_text(json.dumps(head | rest | change))
    result = outcome(uploader.status, lab, offline=True, strict=True)
    assert (states(result), not result.problems) == ({"r": state}, state in ("complete", "closed"))


def test_wrong_usage_is_named(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(lab)
    assert outcome(uploader.status, lab, offline=True).exit_code == 3
    declare(lab, "r")
    for result in (
        outcome(uploader.status, offline=True),
        outcome(uploader.status, lab, sort="age"),
        outcome(uploader.status, lab, offline=True, sandbox=tmp_path / "sandbox"),
        outcome(uploader.status, lab, offline=True, params={"seed": 1}),
        outcome(uploader.verify, lab, root=tmp_path),
        outcome(uploader.verify, lab, outroot_listing="-"),
        outcome(uploader.locate, lab, resolved="r.json"),
    ):
        assert kinds(result.problems) == ["usage"]
    (lab / ".git").mkdir()
    assert (
        states(uploader.status(offline=True)) == states(uploader.status("r", offline=True)) == {"r": "empty"}
    )


def test_verify_judges_every_round_of_a_folder_in_one_session(hub, lab):
    for name in ("here", "away", "lost"):
        land(hub, name, texts(2))
        declare(lab, name)
    write(lab / "here/out", texts(2))
    result = uploader.verify(lab, deep=True)
    assert [(each.round, each.scope) for each in result.rounds] == [
        ("away", "records"),
        ("here", "round"),
        ("lost", "records"),
    ]
    assert (result.scope, result.matched, len(requests(hub, "repo-info", repo="lab/data"))) == (
        "records",
        6,
        1,
    )

    hub.put("lab/data", delete=["lost/a/0001.json"])
    write(lab / "here/out", {"unsent": b"x"})
    land(hub, "failed", texts(1), "failed")
    declare(lab, "failed")
    declare(lab, "never")
    declare(lab, "invalid", rond="x")
    done = cli("verify", lab, "--json")
    codes = {each["round"]: each["exit_code"] for each in json.loads(done.stdout)["rounds"]}
    assert (done.returncode, codes) == (
        3,
        {None: 3, "away": 0, "failed": 7, "here": 7, "lost": 7, "never": 7},
    )
    text = cli("verify", lab).stdout
    assert "a/0001.json: in round lost: is recorded at" in text
    assert text.splitlines()[-1].startswith("verdict: FAIL")


def test_locate_finds_a_file_by_path_repo_path_or_hash_in_any_round(hub, lab):
    artifacts = [
        {"name": "packed", "files": "a/", "pack": True},
        {"name": "w", "files": "w/", "prefix": "kept"},
    ]
    manifest = declare(lab, "one", artifacts=artifacts)
    write(lab / "one/out", texts(2) | {"w/[x].npy": tensor(1), "w/x.npy": tensor(2)})
    rows = uploader.apply(manifest).files
    for name, files in {"two": {"copy.npy": tensor(1)}, "three": texts(1, "b")}.items():
        land(hub, name, files)
        declare(lab, name)
    declare(lab, "planned")

    def found(source, text):
        return [(each.round, each.file.path) for each in uploader.locate(source, text).files]

    sha256 = hashlib.sha256(tensor(1)).hexdigest()
    assert found(lab, sha256.upper()) == [("one", "w/[x].npy"), ("two", "copy.npy")]
    assert found(manifest, "kept/w/[x].npy") == [("one", "w/[x].npy")]
    assert found(manifest, rows["a/0000.json"].path_in_repo) == [("one", path) for path in texts(2)]
    [location] = pickle.loads(pickle.dumps(uploader.locate(lab, "one/a/0001.json"))).files
    file, url = location.file, location.url
    assert (location.round, file, file.revision in url) == ("one", rows["a/0001.json"], True)

    declare(lab, "invalid", rond="x")
    done = cli("locate", lab, "**/0000.json")
    assert [line.split("\t")[:3] for line in done.stdout.splitlines()] == [
        ["one", "a/0000.json", "lab/data"],
        ["three", "b/0000.json", "lab/data"],
    ]
    assert (done.returncode, "warning[unknown-key]" in done.stderr) == (0, True)
    assert kinds(outcome(uploader.locate, lab, "nothing").problems) == ["no-match", "unknown-key"]


def test_verify_compares_the_roots_that_are_here_and_takes_the_records_for_the_rest(hub, lab):
    manifest = declare(lab, "r", root={"a": "one", "b": "two"})
    land(hub, "r", {"a/x": b"1", "b/y": b"2"})
    write(lab / "r/one", {"x": b"1"})
    result = uploader.verify(manifest)
    assert (result.scope, result.matched, kinds(result.warnings)) == ("records", 2, ["absent-root"])
    write(lab / "r/one", {"unsent": b"3"})
    land(hub, "r", {"b/late": b"4"}, "open")
    declare(lab, "r", root={"a": "one", "b": "two"}, artifacts=everything(expect="b/promised"))
    assert kinds(outcome(uploader.verify, manifest).problems) == ["missing", "not-on-hub", "unfinished"]
