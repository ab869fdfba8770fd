"""`verify`, `locate`, `report` and `fetch`, mostly on a machine that has only the manifest."""

import hashlib
from importlib.metadata import version

import pytest
from click.testing import CliRunner

import uploader
from tests.rounds.reader import one_worker  # noqa: F401
from tests.rounds.test_layouts import git
from tests.support import (
    data_files,
    everything,
    hosted,
    leave_room,
    named,
    on,
    record_files,
    refuse,
    requests,
    tensor,
    texts,
    tree,
)
from uploader.cli.main import cli
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Record, encode_record
from uploader.sandbox import Reply

pytestmark = pytest.mark.hub

FILES = texts(2) | {"w.safetensors": tensor(1, 400_000)}


@pytest.fixture
def uploaded(hub, pod):
    machine = pod(FILES)
    machine.apply()
    return machine


def test_verify_holds_the_records_against_the_head_and_the_disk_against_both(hub, pod, uploaded):
    assert uploaded.verify(deep=True).matched == 3
    uploaded.write({"a/0000.json": b"edited", "new": b"1"})
    hub.put("lab/data", {"r/w.safetensors": tensor(2, 400_000)})
    result = uploaded.verify(expect=7)
    assert {problem.path: problem.kind for problem in result.problems} == {
        "a/0000.json": "differs",
        "new": "not-on-hub",
        "w.safetensors": "not-on-hub",
    }
    assert (result.disk, result.matched) == (4, 1)
    assert named(pod().verify(expect=7), "not-on-hub") == ["w.safetensors"]
    assert len(requests(hub, "commit")) == 1


def test_verify_takes_files_that_another_tool_uploaded_and_fails_on_nothing(hub, pod):
    assert pod().verify(expect=7).problems[0].kind == "no-records"
    hub.put(
        "lab/data", {f"r/{path}": content for path, content in FILES.items()} | {"r/elsewhere/b.json": b"1"}
    )
    machine = pod(FILES | {"b.json": b"1"})
    assert named(machine.verify(expect=7), "not-on-hub") == ["b.json"]

    listing = machine.folder / "listing"
    listing.write_text(
        "".join(f"{hashlib.sha256(content).hexdigest()}  ./{path}\n" for path, content in FILES.items())
    )
    assert machine.verify(outroot_listing=listing, deep=True).scope == "round"
    hub.put("lab/data", {"r/a/0000.json": b"other"})
    assert named(machine.verify(expect=7, outroot_listing=listing), "not-on-hub") == ["a/0000.json"]


def test_bytes_that_arrive_wrong_fail_deep_and_never_get_their_name(hub, pod, uploaded):
    refuse(
        hub,
        "resolve",
        Reply(200, b"x" * len(FILES["a/0000.json"])),
        None,
        lambda request: request.path.endswith("0000.json"),
    )
    assert named(uploaded.verify(expect=7, deep=True), "not-on-hub") == ["a/0000.json"]
    assert set(pod().fetched(expect=7)) == {"a/0001.json", "w.safetensors"}


def test_fetch_is_pinned_resumes_and_replaces_nothing_unasked(hub, pod, uploaded):
    hub.put("lab/data", {"r/a/0000.json": b"overwritten later"})

    def break_off(request, proceed):
        reply = proceed()
        return Reply(
            200,
            reply.body[: 2**18 + 20_000],
            reply.headers | {"Content-Length": str(len(reply.body)), "Connection": "close"},
        )

    reader, ranges = pod(), []
    is_content = {"when": lambda request: "/resolve/" not in request.path}
    on(hub, "resolve", break_off, **is_content)
    assert "w.safetensors" not in reader.fetched(expect=5, retry_budget=0)
    on(
        hub,
        "resolve",
        lambda request, proceed: ranges.append(request.headers["Range"]) or proceed(),
        **is_content,
    )
    assert reader.fetched() == FILES
    # The 0.36 client's HTTP library drops the block in which a download broke off.
    kept = 2**18 if version("huggingface_hub").startswith("0.") else 2**18 + 20_000
    assert ranges == [f"bytes={kept}-"]

    (reader.folder / "fetched/a/0001.json").write_bytes(b"mine")
    assert reader.fetched(expect=4)["a/0001.json"] == b"mine"
    assert reader.fetched(overwrite=True) == FILES


def test_fetch_writes_nothing_outside_its_folder(hub, pod, tmp_path):
    repo, blob = Repo("lab/data", "dataset"), Blob.of("r/x", b"x")
    paths = ["../x", f"{tmp_path}/x", "linked/x", ".git/hooks/x", "fine/x"]
    name, content = encode_record(
        "r", Record([Entry(path, "r/x", "all", 1, 1, blob.sha256, repo, "", (blob,)) for path in paths]), repo
    )
    hub.put("lab/data", {"r/x": b"x", name: content})
    reader = pod()
    (reader.folder / "fetched").mkdir()
    (reader.folder / "fetched/linked").symlink_to(reader.folder)
    assert len(reader.run("fetch", reader.folder / "fetched", expect=7, unfinished=True).problems) == 4
    assert [str(path.relative_to(reader.folder)) for path in reader.folder.rglob("x")] == ["fetched/fine/x"]
    assert not (tmp_path / "x").exists()


def test_after_a_squash_of_history_the_head_serves(hub, pod, uploaded):
    old = uploaded.rows()["a/0000.json"]["revision"]
    head = hub.put("lab/data", {"other": b"1"})
    gone = Reply.error(404, "Invalid rev id", {"X-Error-Code": "RevisionNotFound"})
    for kind in ("resolve", "paths-info"):
        refuse(hub, kind, gone, None, lambda request: old in request.path)
    assert pod().fetched() == FILES
    uploaded.apply()
    assert {row["revision"] for row in uploaded.rows().values()} == {head}


def test_a_damaged_or_newer_record_is_never_passed_over(hub, pod, uploaded):
    hub.put("lab/data", {record_files(hub)[0]: b"{}"})
    assert uploaded.verify(expect=7).problems[0].kind == "damaged-record"
    assert uploaded.apply(expect=7).matched == 3
    hub.put("lab/data", {f"r/__uploader/v4-{'0' * 20}.json": b"{}"})
    assert "Upgrade" in uploaded.apply(expect=3).problems[0].message


def test_one_call_gives_a_file(hub, pod, uploaded):
    reader = pod()
    assert (
        reader.run("locate", "a/0001.json").files[0].url
        == f"{hub.endpoint}/datasets/lab/data/resolve/{hub.commits('lab/data')[1].oid}/r/a/0001.json"
    )
    assert uploader.read_file(reader.manifest, "a/0001.json") == FILES["a/0001.json"]
    assert uploader.fetch_file(reader.manifest, "w.safetensors").read_bytes() == FILES["w.safetensors"]
    with pytest.raises(uploader.UploaderError, match="matches no"):
        uploader.read_file(reader.manifest, "a/*.json")


def test_the_report_tells_the_round_and_names_cannot_break_it(hub, pod, monkeypatch):
    leave_room(hub, 0)
    discard = [{"files": "*.pt", "reason": "a | b\n<script>", "regen_recipe": "python train.py | tee `log`"}]
    keys = {"artifacts": everything(prefix="odd (1)|x"), "discard": discard}
    machine = pod(texts(2) | {"optimizer.pt": tensor(1)}, **keys)
    machine.apply()
    report = pod(**keys).run("report")
    commit = hub.commits("lab/data-2")[1].oid
    assert f"({hub.endpoint}/datasets/lab/data-2/tree/{commit}/odd%20%281%29%7Cx/a)" in report.markdown
    assert (
        "| a &#124; b &#60;script&#62; | 1 | 3.0 kB | python train.py &#124; tee &#96;log&#96; |"
        in report.markdown
    )
    assert "| lab/data | lab/data-2 | file-cap |" in report.markdown
    assert report.complete

    machine.write({"late/.env": b"1"})
    machine.apply(expect=4)
    monkeypatch.setenv("HF_ENDPOINT", "http://127.0.0.1:9")
    offline = machine.run("report", expect=5)
    assert (offline.complete, offline.warnings[0].kind) == (False, "offline")
    assert "Verdict: FAIL" in offline.markdown


def test_lost_text_is_exit_7_although_its_name_looks_discardable(hub, pod):
    machine = pod({"run/state.pkl": b"text"}, discard=[{"files": "run/", "reason": "state"}])
    machine.apply(delete=True)
    hub.put("lab/data", delete=["r/run/state.pkl"])
    assert named(machine.verify(expect=7), "not-on-hub") == ["run/state.pkl"]


def test_a_round_is_read_from_the_head_where_the_hub_is_too_slow_to_tell_commits(hub, pod, uploaded):
    head = hub.put("lab/data", {"r/a/0000.json": b"overwritten later"})
    slow = refuse(
        hub,
        "paths-info",
        Reply.error(504, "timeout"),
        None,
        lambda request: b"expand=true" in request.body.lower(),
    )
    reader = pod()
    result = reader.run("fetch", reader.folder / "fetched", expect=7)
    assert slow
    assert named(result, "not-on-hub") == ["a/0000.json"]
    assert tree(reader.folder / "fetched") == {path: FILES[path] for path in ("a/0001.json", "w.safetensors")}
    assert reader.run("locate", "a/0001.json").files[0].file.revision == head
    assert uploader.read_file(reader.manifest, "a/0001.json") == FILES["a/0001.json"]


def test_files_in_git_are_shown_with_their_commit(hub, pod, tmp_path):
    keys = {"in_git": [{"files": "a/*.svg"}], "ignore": [{"files": ".git/", "reason": "git"}]}
    machine, reader = pod(texts(1) | {"a/loss.svg": b"<svg/>"}, **keys), pod(**keys)
    git(tmp_path, "init", "--bare", "remote.git")
    git(machine.root, "init", "-b", "main")
    git(machine.root, "remote", "add", "origin", hosted(tmp_path / "remote.git"))
    git(machine.root, "add", "a/loss.svg")
    git(machine.root, "commit", "-m", "figure")
    git(machine.root, "push", "origin", "main")
    commit = git(machine.root, "rev-parse", "HEAD")
    machine.apply()

    [location] = reader.run("locate", "**/*.svg").files
    row, url = location.file, location.url
    assert (row.status, row.revision, url) == ("in-git", commit, None)
    report = machine.run("report")
    assert f"| {commit} | 1 | 6 B | a/loss.svg |" in report.markdown
    assert report.complete
    [warning] = reader.run("fetch", reader.folder / "fetched", only="a/loss.svg").warnings
    assert (warning.kind, warning.path, commit in warning.message) == ("in-git", "a/loss.svg", True)
    with pytest.raises(uploader.UploaderError, match=f"is in git, at commit {commit}"):
        uploader.read_file(reader.manifest, "a/loss.svg")
    with pytest.warns(uploader.RoundWarning, match="a/loss.svg is in git"):
        assert tree(uploader.fetch_dir(reader.manifest, "a")) == {"0000.json": texts(1)["a/0000.json"]}


@pytest.mark.parametrize("prefix", ["r", "shared/cells"])
def test_unpack_leaves_out_packed_members_that_were_removed(hub, pod, tmp_path, prefix):
    machine = pod(texts(3), artifacts=everything(pack=True, prefix=prefix))
    machine.apply()
    machine.run("remove", "a bad sample", only="a/0001.json", yes=True)
    assert uploader.unpack("lab/data", prefix, tmp_path / "to").warnings == []
    assert sorted(tree(tmp_path / "to")) == ["a/0000.json", "a/0002.json"]


def test_every_command_takes_the_rounds_name_and_says_so(hub, pod, monkeypatch):
    machine = pod(texts(2), params={"seed": None}, round="r{seed}")
    monkeypatch.setenv("UPLOADER_MANIFESTS", str(machine.folder))
    more = {
        "locate": ["**"],
        "fetch": ["--to", str(machine.folder / "to")],
        "close": ["--reason", "enough"],
        "remove": ["--reason", "a dry run"],
    }
    for name in ("check", "plan", "preflight", "apply", "verify", "report", *more):
        done = CliRunner().invoke(cli, [name, "r7", *more.get(name, ()), "--json"])
        assert done.exit_code == 0, done.output
        assert "round's name" in " ".join(CliRunner().invoke(cli, [name, "--help"]).output.split()), name
    assert data_files(hub) == ["r7/a/0000.json", "r7/a/0001.json"]
    assert tree(uploader.fetch_dir("r7", ".")) == tree(machine.folder / "to") == texts(2)
