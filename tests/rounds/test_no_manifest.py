"""What only reads takes a round's address, or a resolved manifest."""

import shutil

import fsspec
import pytest

import uploader
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import MODELS, OVERFLOWING, everything, leave_room, outcome, tensor, texts, tree

pytestmark = [pytest.mark.hub, pytest.mark.rules]
ADDRESS = "hf://datasets/lab/data/r"
FILES = texts(20, "a") | texts(20, "b") | {"m/w.bin": tensor(1), "p/small.txt": b"packed"}


@pytest.fixture
def spread(hub, pod, tmp_path, monkeypatch):
    """A round in a repo, its overflow and a model repo. The test's machine has never seen it."""
    leave_room(hub, 30)
    artifacts = [
        {"name": "model", "files": "m/**", "repo": "models", "mutable": True},
        {"name": "packed", "files": "p/**", "repo": "data", "pack": True},
        {"name": "texts", "files": "{a,b}/**", "repo": "data"},
    ]
    machine = pod(FILES, repos=OVERFLOWING | MODELS, artifacts=artifacts)
    machine.apply()
    assert len(set(machine.repos().values())) == 3
    shutil.copy(machine.resolved_path, tmp_path / "then.resolved.json")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "laptop"))
    return machine


def assert_readable(name, folder):
    uploader.fetch(name, folder)
    assert tree(folder) == FILES
    assert uploader.verify(name, deep=True).verdict == "PASS"
    assert uploader.read_file(name, "m/w.bin") == tensor(1)
    assert tree(uploader.fetch_dir(name, "p")) == {"small.txt": b"packed"}
    assert [each.file.repo for each in uploader.locate(name, "m/**").files] == ["lab/models"]
    assert [(row.state, row.files) for row in uploader.status(name).rounds] == [("complete", len(FILES))]
    markdown = uploader.report(name).markdown
    code = markdown.partition("```python\n")[2].partition("```")[0]
    assert ("lab/models" in markdown, name.removeprefix("hf://") in code) == (True, True)
    with fsspec.open(f"uploader://{name}/m/w.bin") as file:
        assert file.read() == tensor(1)
    assert len(fsspec.open_files(f"uploader://{name}/a/*.json")) == 20


@pytest.mark.parametrize("address", [ADDRESS, "hf://lab/models/r"])
def test_an_address_gives_the_whole_round(spread, tmp_path, address):
    assert_readable(address.replace("hf://lab", "hf://models/lab"), tmp_path / "to")
    assert uploader.read_file(address, "a/0000.json") == FILES["a/0000.json"]


def test_a_resolved_manifest_gives_the_round_as_it_was(spread, tmp_path):
    spread.write({"m/w.bin": tensor(2), "a/new.json": b"1"})
    spread.apply()
    spread.forget()
    assert_readable(str(tmp_path / "then.resolved.json"), tmp_path / "to")
    spread.run("gc", yes=True, older_than=0)
    assert outcome(uploader.verify, tmp_path / "then.resolved.json").exit_code == 7


def test_what_writes_takes_neither(spread, tmp_path):
    for name in (ADDRESS, tmp_path / "then.resolved.json"):
        for command in (uploader.apply, uploader.plan, uploader.gc):
            assert outcome(command, name).exit_code in (2, 3)


def test_an_address_of_no_round_or_of_an_unfinished_one_fails(hub, pod, tmp_path):
    assert outcome(uploader.fetch, ADDRESS, tmp_path / "to").exit_code == 7
    artifacts = everything(expect=["{a,b}/0000.json"])
    pod(texts(2, "a"), artifacts=artifacts).apply(partial=True)
    assert outcome(uploader.fetch, ADDRESS, tmp_path / "to").exit_code == 7
    pod(texts(2, "b"), artifacts=artifacts).apply(partial=True)
    assert uploader.fetch(ADDRESS, tmp_path / "to").state == "complete"
    assert outcome(uploader.fetch, f"{ADDRESS}/a", tmp_path / "to").exit_code == 2


def test_status_lists_a_repo_s_rounds_and_no_other_folder(hub, pod):
    pod(texts(3), round="whole").apply()
    pod(texts(2), round="begun", artifacts=everything(prefix="other/place", count=3)).apply(partial=True)
    hub.put("lab/data", {"foreign/a.txt": b"1"})
    for _ in ("cold", "from memory"):
        rows = uploader.status(repo="lab/data").rounds
        assert [(row.round, row.state, row.files) for row in rows] == [
            ("begun", "open", 2),
            ("whole", "complete", 3),
        ]
    assert outcome(uploader.status, repo="lab/nothing").problems[0].kind == "no-repo"
