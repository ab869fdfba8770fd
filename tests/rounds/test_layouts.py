"""Parameters, captures, several roots and files in git, through every command."""

import json
import subprocess

import pytest
import yaml

import uploader
from tests.rounds.reader import one_worker  # noqa: F401
from tests.support import data_files, everything, hosted, named, record_files, requests, texts

pytestmark = [pytest.mark.hub, pytest.mark.rules]


def git(folder, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-C", folder, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


@pytest.fixture
def in_git(hub, pod, tmp_path):
    """A pod whose root is a work tree with one figure, which is committed and not pushed."""
    keys = {"in_git": [{"files": "figures/"}], "ignore": [{"files": ".git/", "reason": "git"}]}
    machine = pod(texts(1) | {"figures/loss.svg": b"<svg/>"}, **keys)
    git(tmp_path, "init", "--bare", "remote.git")
    git(machine.root, "init", "-b", "main")
    git(machine.root, "remote", "add", "origin", hosted(tmp_path / "remote.git"))
    git(machine.root, "add", "figures")
    git(machine.root, "commit", "-m", "figure")
    return machine, pod(**keys)


def test_a_file_in_git_fails_the_round_until_it_is_pushed_and_holds_back_no_other(hub, in_git):
    machine, elsewhere = in_git
    machine.plan()
    assert named(machine.apply(expect=4, delete=True), "not-pushed") == ["figures/loss.svg"]
    assert (data_files(hub), elsewhere.verify(expect=7).state) == (["r/a/0000.json"], "failed")

    git(machine.root, "push", "origin", "main")
    result = machine.apply(delete=True)
    assert (result.disk, result.matched, result.state) == (2, 2, "complete")
    row, commit = machine.rows()["figures/loss.svg"], git(machine.root, "rev-parse", "HEAD")
    assert (row["status"], row["revision"]) == ("in-git", commit)
    assert (machine.root / "figures/loss.svg").exists()
    assert (machine.apply().commits, machine.verify().matched) == (0, 2)
    elsewhere.root.mkdir()
    assert elsewhere.apply().files["figures/loss.svg"].revision == commit

    machine.write({"figures/loss.svg": b"<svg>new</svg>"})
    assert named(machine.verify(expect=4), "not-pushed") == ["figures/loss.svg"]


def test_parameters_name_the_round_and_go_into_the_records(hub, pod):
    keys = {"params": {"seed": None}, "round": "r{seed}", "artifacts": everything(prefix="runs/{seed}")}
    machine = pod(texts(1), **keys)
    assert machine.cli("apply").returncode == machine.cli("apply", "--set", "sed=1").returncode == 2
    done = machine.cli("apply", "--set", "seed=7", "--json")
    assert json.loads(done.stdout)["resolved"] == str(machine.folder / "artifacts.r7.resolved.json")
    assert json.loads(hub.read("lab/data", record_files(hub)[0]))["attempts"][0]["params"] == {"seed": "7"}
    assert data_files(hub) == ["runs/7/a/0000.json"]
    assert pod(**keys).fetched(params={"seed": 7}) == texts(1)
    for command, *more in (["plan"], ["verify"], ["report"], ["locate", "**"], ["preflight"]):
        assert machine.cli(command, *more, "--set", "seed=7").returncode == 0


def test_captures_and_roots_work_with_pack_split_only_delete_and_mirror(hub, pod, tmp_path, monkeypatch):
    monkeypatch.setattr("uploader.limits.SPLIT_ABOVE_BYTES", 100)
    captured = {"strip": "runs/{cell}/out", "prefix": "cells/{cell}", "pack": True}
    artifacts = [
        {"name": "long", "files": "runs/*/out/long.jsonl", **captured, "pack": False, "split": True},
        {"name": "cells", "files": "runs/*/out/**", **captured},
        {"name": "evals", "files": "evals/**", "mirror": True},
    ]
    keys = {"root": {"runs": "out/one", "evals": "out/two"}, "artifacts": artifacts}
    runs = texts(2, "c0/out") | texts(2, "c1/out") | {"c1/out/long.jsonl": b"a line\n" * 100}
    machine = pod({f"one/{path}": content for path, content in runs.items()}, **keys)
    (tmp_path / "volume").mkdir()
    for name in "xy":
        (tmp_path / "volume" / name).write_text(name)
    assert named(machine.apply(expect=4), "root") == [str(machine.root / "two")]
    machine.apply(only="runs/c0/", delete=True)
    assert machine.cli("apply", "--root", f"evals={tmp_path / 'volume'}").returncode == 0
    (tmp_path / "volume/y").unlink()
    assert machine.apply(root={"evals": tmp_path / "volume"}).removed == ["evals/y"]
    assert {path.rsplit("/", 1)[0] for path in data_files(hub)} == {
        "cells/c0/packed",
        "cells/c1/packed",
        "cells/c1",
        "r/evals",
    }
    reader = pod(**keys)
    assert reader.fetched() == {f"runs/{path}": content for path, content in runs.items()} | {"evals/x": b"x"}
    assert reader.verify(root=reader.folder / "fetched").matched == 6


def test_two_files_that_a_capture_maps_to_one_path_collide(hub, pod):
    artifacts = everything(strip="{cell}_seed{seed}", prefix="{cell}")
    machine = pod({"a_seed1/x": b"1", "a_seed2/x": b"2"}, artifacts=artifacts)
    assert named(machine.apply(expect=4), "collision") == ["a_seed1/x", "a_seed2/x"]
    assert not requests(hub, "commit")


def test_a_mapping_writes_a_resolved_manifest_only_where_it_is_told_to(hub, pod, monkeypatch):
    machine = pod(texts(1))
    mapping = yaml.safe_load(machine.manifest.read_text())
    machine.manifest.unlink()
    monkeypatch.chdir(machine.folder)
    assert (
        uploader.plan(mapping).matched
        == uploader.apply(mapping).matched
        == uploader.verify(mapping).matched
        == 1
    )
    assert sorted(path.name for path in machine.folder.iterdir()) == ["out"]
    assert uploader.apply(mapping, resolved="kept.json").resolved == machine.folder / "kept.json"
    assert uploader.read_file(mapping, "a/0000.json") == texts(1)["a/0000.json"]
    assert uploader.close(mapping, "enough").state == "closed"
