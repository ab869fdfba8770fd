"""`apply` on a Hub that behaves."""

import hashlib
import json
import subprocess
import sys

import pytest

from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import (
    MODELS,
    OVERFLOWING,
    assert_true_record,
    before,
    data_files,
    everything,
    fake_token,
    named,
    on,
    record_files,
    requests,
    tensor,
    texts,
    tree,
)

pytestmark = pytest.mark.hub

DISCARD = [
    {"files": ["**/optimizer.pt"], "reason": "resume state", "regen_recipe": "train /workspace/secret_dir"}
]


def test_a_round_lands_once_and_a_second_run_changes_nothing(hub, pod):
    files = texts(3) | {"w.safetensors": tensor(1)}
    extra = {"run/optimizer.pt": tensor(2), "logs/run.log": b"log"}
    machine = pod(files | extra, discard=DISCARD, ignore=[{"files": ["logs/"], "reason": "logs"}])
    result = machine.apply()
    assert (result.disk, result.matched, result.commits, result.complete) == (5, 5, 1, True)
    assert_true_record(hub, machine, files)
    assert machine.rows()["run/optimizer.pt"]["regen_recipe"] == DISCARD[0]["regen_recipe"]
    assert machine.resolved()["ignored"] == [
        {"reason": "logs", "files": 1, "size": 3, "largest": ["logs/run.log"]}
    ]
    assert b"/workspace" not in hub.read("lab/data", record_files(hub)[0])

    written = machine.resolved_path.read_bytes(), machine.resolved_path.stat().st_mtime_ns
    hub.put("lab/data", {"other_round/x": b"x"})
    machine.apply()
    assert (machine.resolved_path.read_bytes(), machine.resolved_path.stat().st_mtime_ns) == written
    machine.forget()
    machine.apply()
    assert len(requests(hub, "commit")) == 1
    assert_true_record(hub, machine, files)


def test_odd_names_and_empty_files_come_back_unchanged(hub, pod, tmp_path):
    names = [
        "#1?.txt",
        "a%20b.txt",
        "[1].txt",
        "with space/-rf",
        "日本語/é.txt",
        "日本語/e\u0301.txt",
        ".dot",
        "A/x",
        "a/y",
        "a+b&c=d",
        "[phase=done]",
    ]
    files = {name: name.encode() for name in names} | {"a.pkl": b""}
    hub.put("lab/data", {".gitignore": b"*.txt\n*.json\n.dot\n"})
    machine = pod(files, root=".hidden/out")
    (machine.folder / ".hidden").mkdir()
    machine.root.rename(machine.folder / ".hidden/out")
    result = machine.apply()
    assert [warning.kind for warning in result.warnings] == ["lookalike"] * 2
    assert machine.fetched() == files


def test_prefix_and_strip_place_files_in_their_own_repos(hub, pod):
    artifacts = [
        {"name": "adapters", "files": "*/adapter/**", "repo": "models", "prefix": "adapters/r"},
        {"name": "judge", "files": "judge/**", "repo": "data", "strip": "judge", "prefix": "r/raw"},
    ]
    machine = pod(
        {"c/adapter/w.safetensors": tensor(1), "judge/x/1.json": b"1"},
        repos=OVERFLOWING | MODELS,
        artifacts=artifacts,
    )
    machine.apply()
    assert data_files(hub) == ["r/raw/x/1.json"]
    assert data_files(hub, "lab/models", "model") == ["adapters/r/c/adapter/w.safetensors"]
    assert hub.is_private("lab/models", repo_type="model")


def test_other_bytes_are_a_conflict_until_overwrite_and_keep_going_stores_them_aside(hub, pod):
    hub.put("lab/data", {"r/x.txt": b"theirs"})
    machine = pod({"x.txt": b"ours", "y.txt": b"y"})
    assert named(machine.apply(expect=6), "conflict") == ["x.txt"]
    assert machine.statuses() == {"x.txt": "failed", "y.txt": "uploaded"}
    machine.apply(expect=6, keep_going=True)
    machine.apply(expect=6, keep_going=True)
    assert len(requests(hub, "commit")) == 3  # y.txt, the failure, and the copy
    assert (
        hub.read("lab/data", f"r/__uploader/conflicts/{hashlib.sha256(b'ours').hexdigest()}/x.txt") == b"ours"
    )
    assert hub.read("lab/data", "r/x.txt") == b"theirs"
    assert [(warning.kind, warning.path) for warning in pod().verify(expect=7).warnings] == [
        ("stored-aside", "x.txt")
    ]
    machine.apply(overwrite=True)
    assert hub.read("lab/data", "r/x.txt") == b"ours"


def test_a_path_that_is_taken_during_the_run_is_not_replaced(hub, pod):
    before(hub, "preupload", lambda: hub.put("lab/data", {"r/x.txt": b"theirs"}))
    machine = pod({"x.txt": b"ours", "y.txt": b"y"})
    assert named(machine.apply(expect=6), "conflict") == ["x.txt"]
    assert (hub.read("lab/data", "r/x.txt"), hub.read("lab/data", "r/y.txt")) == (b"theirs", b"y")


def test_a_file_against_a_folder_is_named_without_a_refused_commit(hub, pod):
    hub.put("lab/data", {"r/a": b"file", "r/b/c": b"in a folder"})
    machine = pod({"a/x": b"1", "b": b"2", "fine": b"3"})
    assert named(machine.apply(expect=6), "conflict") == ["a/x", "b"]
    assert [request.status for request in requests(hub, "commit")] == [200, 200]


def test_keep_going_sends_what_is_declared_but_no_secret_or_unsafe_name(hub, pod):
    token = fake_token()
    files = {
        "d/fine.json": b"1",
        "d/leak.txt": f"a\nkey={token}\n".encode(),
        "d/.env": b"A=1",
        "d/a\\b": b"2",
        "stray": b"3",
    }
    files |= {"d/wide.txt": token.encode("utf-16"), "d/known.txt": token.encode()}
    machine = pod(
        files,
        artifacts=[{"name": "d", "files": "d/", "expect": ["d/absent"], "allow_secrets": ["d/known.txt"]}],
    )
    done = machine.cli("apply", "--keep-going", "--json")
    problems = {problem["path"]: problem for problem in json.loads(done.stdout)["problems"]}
    assert {path: problem["kind"] for path, problem in problems.items()} == {
        "stray": "undeclared",
        "d/absent": "missing",
        "d/leak.txt": "secret",
        "d/wide.txt": "secret",
        "d/.env": "secret",
        "d/a\\b": "unsafe-name",
    }
    assert "line 2" in problems["d/leak.txt"]["message"]
    assert token not in done.stdout + done.stderr + machine.resolved_path.read_text()
    assert (done.returncode, data_files(hub)) == (4, ["r/d/fine.json", "r/d/known.txt"])


def test_missing_files_and_collisions_send_nothing(hub, pod):
    assert named(pod({"a": b"1"}, artifacts=everything(expect=["b"])).apply(expect=4), "missing") == ["b"]
    artifacts = [{"name": name, "files": f"{name}/", "strip": name} for name in "ab"]
    machine = pod({"a/x": b"1", "b/x": b"2", "b/y": b"3"}, artifacts=artifacts)
    assert named(machine.apply(expect=4), "collision") == ["a/x", "b/x"]
    assert named(pod().apply(expect=4), "root")
    assert not requests(hub, "preupload")
    machine.apply(expect=4, keep_going=True)
    assert sorted(hub.read("lab/data", path) for path in data_files(hub)) == [b"1", b"2", b"3"]


def test_a_recorded_file_that_is_gone_is_sent_again_or_is_exit_7(hub, pod):
    machine = pod(texts(3))
    machine.apply()
    hub.put("lab/data", delete=["r/a/0000.json", "r/a/0001.json", *record_files(hub)])
    (machine.root / "a/0001.json").unlink()
    for _ in range(2):
        assert named(machine.apply(expect=7), "not-on-hub") == ["a/0001.json"]
    assert data_files(hub) == ["r/a/0000.json", "r/a/0002.json"]
    machine.declare(artifacts=everything(**{"except": ["a/0001.json"]}))
    assert [warning.path for warning in machine.apply().warnings] == ["a/0001.json"]


def test_an_accepted_commit_proves_nothing(hub, pod):
    def drop_a_file(request, proceed):
        request.body = b"".join(
            line for line in request.body.splitlines(True) if b"r/a/0001.json" not in line
        )
        return proceed()

    on(hub, "commit", drop_a_file)
    machine = pod(texts(2))
    assert named(machine.apply(expect=7, delete=True), "not-on-hub") == ["a/0001.json"]
    assert list(tree(machine.root)) == ["a/0001.json"]
    machine.apply()
    assert_true_record(hub, machine, texts(2))


def test_a_hub_with_sha256_blob_ids_is_compared_by_content(hub, pod):
    hub.blob_hash = "sha256"
    machine = pod(texts(3))
    machine.apply()
    assert not requests(hub, "resolve")
    hub.put("lab/data", {"r/a/0001.json": texts(3, salt="")["a/0002.json"]})
    assert named(pod().verify(expect=7), "not-on-hub") == ["a/0001.json"]


def test_many_small_commits_merge_their_records_and_keep_their_pins(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.remote.records._MERGE_FROM_RECORDS", 2)
    machine, files = pod(), texts(3)
    for path, content in files.items():
        machine.write({path: content})
        machine.apply(only=path)
    assert len(record_files(hub)) == 1
    located = pod().run("locate")
    assert [each.file.revision for each in located.files] == [
        commit.oid for commit in hub.commits("lab/data")[1:]
    ]


def test_large_files_go_by_xet(hub, xet, pod):
    files = {
        "w.safetensors": tensor(1, 300_000),
        "long.jsonl": b'{"a": 1}\n' * 1_200_000,
        "small.json": b"{}",
    }
    machine = pod(files)
    machine.apply()
    assert requests(hub, "xet-xorb")
    assert not requests(hub, "lfs-put")
    assert_true_record(hub, machine, files)


def test_lfs_files_that_would_bloat_gitattributes_are_refused_with_the_fix(hub, pod):
    nearly_full = hub.read("lab/data", ".gitattributes") + b"# padding\n" * 949_900
    hub.put("lab/data", {".gitattributes": nearly_full})
    machine = pod(
        {f"acts/{n}.act": tensor(n, 10) for n in range(40)} | {"w.safetensors": tensor(1), "a.json": b"1"}
    )
    result = machine.apply(expect=6)
    assert len(named(result, "gitattributes")) == 40
    assert data_files(hub) == ["r/a.json", "r/w.safetensors"]
    fix = result.problems[0].message.split("`")[-2]
    hub.put("lab/data", {".gitattributes": nearly_full + fix.encode() + b"\n"})
    machine.apply()
    assert len(hub.read("lab/data", ".gitattributes")) == len(nearly_full) + len(fix) + 1


def test_an_unchanged_round_reads_no_file_and_asks_about_no_unchanged_folder(hub, pod, monkeypatch):
    machine = pod(texts(1100) | texts(300, "b"))
    machine.apply()
    machine.apply()
    monkeypatch.setattr("uploader.disk.hasher.digest_file", None)
    # A slow pass reads the records a second time.
    monkeypatch.setattr("uploader.upload.stages._RECORDS_FRESH_SECONDS", 600)
    hub.requests.clear()
    assert machine.apply().matched == 1400
    assert len(hub.requests) <= 11  # three of them look past a missing overflow repo
    assert sum(request.reply_size for request in hub.requests) < 10_000


def test_the_host_program_never_imports_the_client_or_forks(hub, pod):
    machine = pod(texts(1))
    program = (
        "import os, sys, uploader; os.register_at_fork(before=lambda: os._exit(9)); "
        "environment = dict(os.environ);"
        "uploader.apply(sys.argv[1]); assert 'huggingface_hub' not in sys.modules and environment "
        "== os.environ"
    )
    subprocess.run([sys.executable, "-c", program, machine.manifest], check=True)
    assert data_files(hub) == ["r/a/0000.json"]


def test_names_that_are_not_utf8_are_named_or_discarded(hub, pod):
    machine = pod({"a": b"1", "\udcff/optimizer.pt": tensor(1), "\udcfe": b"2"}, discard=DISCARD)
    assert (
        named(machine.apply(expect=4), "unsafe-name")
        == named(machine.verify(expect=7), "unsafe-name")
        == ["\udcfe"]
    )
    assert machine.statuses() == {"a": "uploaded", "\udcfe": "failed", "\udcff/optimizer.pt": "discarded"}


def test_small_files_do_not_wait_while_large_ones_are_hashed(hub, pod, monkeypatch):
    monkeypatch.setattr("uploader.upload.send_order._SLOW_TO_HASH_BYTES", 0)
    files = texts(2) | {"a/w.bin": tensor(1, 10_000_000)}
    machine = pod(files)
    machine.apply()
    assert [len(commit.added) for commit in hub.commits("lab/data")[1:]] == [3, 2]
    assert_true_record(hub, machine, files)


def test_offline_mode_is_named_not_retried(hub, pod, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert (pod(texts(1)).apply(expect=6).problems[0].kind, hub.requests) == ("offline", [])
