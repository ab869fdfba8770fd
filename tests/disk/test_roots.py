"""Several roots, from the arguments to the deletion."""

import shutil
from pathlib import Path

import pytest

from tests.disk.helpers import Pass, kinds, outputs_of
from tests.support import everything
from uploader import UploaderError
from uploader.disk.classify import BLOCKING_KINDS
from uploader.disk.delete import delete_if_unchanged, remove_emptied_folder
from uploader.disk.listing import read_listing
from uploader.disk.outputs import Outputs
from uploader.disk.state import state_folder
from uploader.manifest.load import load_manifest
from uploader.manifest.scope import Scope
from uploader.round.arguments import root_of, root_spellings
from uploader.watchdog import Watchdog

ROOTS = {"models": "out/m/1", "evals": "out/e"}


@pytest.fixture
def machine(pod):
    return pod({"m/1/a/w.bin": b"\0", "e/x.json": b"1", "beside": b"2"}, root=ROOTS)


def paths(disk):
    return [item.path for item in disk.declared]


def test_each_root_is_a_top_level_folder_through_hashing_and_deletion(machine):
    done = Pass(machine)
    assert (paths(done.disk), done.changes(), Pass(machine).read) == (
        ["evals/x.json", "models/a/w.bin"],
        [],
        [],
    )
    assert sorted(done.disk.folders) == ["evals", "models", "models/a"]
    for path in paths(done.disk):
        assert delete_if_unchanged(done.outputs.roots, path, done.hasher) is None
    for folder in ("models/a", "evals"):
        assert remove_emptied_folder(done.outputs, folder) is None
    left = sorted(str(path.relative_to(machine.root)) for path in machine.root.rglob("*"))
    assert left == ["beside", "e", "m", "m/1"]
    assert (done.outputs.is_absent("evals/x.json"), done.outputs.is_absent("other/x")) == (True, False)


def test_a_link_may_lead_into_another_root_but_not_beside_it_or_in_a_circle(machine):
    for link, target in {"e/best": "../m/1/a", "e/out": "../beside", "m/1/a/back": "../../../e"}.items():
        (machine.root / link).symlink_to(target)
    done = Pass(machine)
    assert "evals/best/w.bin" in paths(done.disk)
    assert {"evals/out", "evals/best/back", "models/a/back/best"} <= {p.path for p in done.disk.problems}
    assert "evals/best/w.bin" not in {problem.path for problem in done.disk.problems}
    assert "models/a/w.bin" in done.outputs.link_targets(done.watchdog)


@pytest.mark.parametrize(
    ("scope", "passes"),
    [({}, False), ({"only": "**/*.json"}, False), ({"partial": True}, True), ({"only": "models/"}, True)],
)
def test_an_absent_root_passes_only_where_it_is_not_asked_for(machine, scope, passes):
    shutil.rmtree(machine.root / "e")
    absent = outputs_of(machine, **scope).absent_root()
    if passes:
        done = Pass(machine, **scope)
        assert (absent, done.changes(), [p.is_warning for p in done.disk.problems]) == (None, [], [True])
        assert done.disk.problems[0].kind not in BLOCKING_KINDS
        machine.write({"e/late.json": b"1"})
        assert done.changes() == [("changed", "evals/late.json")] * ("partial" in scope)
        shutil.rmtree(machine.root)
        assert ("changed", "models/a/w.bin") in done.changes()
        assert outputs_of(machine, **scope).absent_root().exit_code == 4
    else:
        assert (absent.exit_code, "`evals`" in absent.message, "--partial" in absent.message) == (
            4,
            True,
            True,
        )


@pytest.mark.parametrize(
    ("given", "models", "evals"),
    [
        ("/f", "/f/models", "/f/evals"),
        ("/lr=1", "/lr=1/models", "/lr=1/evals"),
        (["evals=/a=b", "/f"], "/f/models", "/a=b"),
        (["models=/m", "evals=/e"], "/m", "/e"),
        ({"models": Path("/m"), "evals": "/e"}, "/m", "/e"),
    ],
)
def test_root_takes_a_name_or_the_folder_that_fetch_wrote(machine, given, models, evals):
    assert root_of(load_manifest(machine.manifest), given).folders == {"models": models, "evals": evals}


@pytest.mark.parametrize("given", ["model=/m", "models=", "", ["models=/a", "evals=/a/b"]])
def test_an_unknown_empty_or_overlapping_root_is_wrong_usage(machine, given):
    with pytest.raises(UploaderError) as caught:
        root_of(load_manifest(machine.manifest), given)
    assert caught.value.exit_code == 2


@pytest.mark.parametrize("lines", ["{0}/m/1/a\n{0}/e/b", "out/m/1/a\n./out/e/b", "./models/a\nevals/b"])
def test_a_listing_may_spell_each_root_in_any_way(machine, monkeypatch, lines):
    monkeypatch.chdir(machine.folder)
    spellings = root_spellings(root_of(load_manifest(machine.manifest), None), None)
    Path("listing").write_text(lines.format(machine.root))
    tree = read_listing("listing", spellings).tree
    assert [file.path for file in tree.files] == ["evals/b", "models/a"]
    assert outputs_of(machine).of_listing(tree).problems == []
    del tree.files.by_path[min(tree.files.by_path)]
    assert kinds(outputs_of(machine).of_listing(tree).problems) == [("absent-root", None)]
    Path("listing").write_text(lines.format(machine.root) + "\nout/beside")
    with pytest.raises(UploaderError, match="out/beside, which is not under"):
        read_listing("listing", spellings)


def test_uploaders_own_files_are_known_in_any_root_and_for_any_value(pod, tmp_path, monkeypatch):
    machine = pod({"x": b"1"}, root={"here": ".", "other": "../other"}, params={"seed": 1}, round="r{seed}")
    own = ["artifacts.r2.resolved.json", "artifacts.r2.resolved.json.set-aside-1"]
    for name in [*own, ".artifacts.r3.resolved.json.uploader-1a", "artifacts.x.resolved.json"]:
        (machine.folder / name).touch()
    (tmp_path / "other").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    outputs = outputs_of(machine)
    assert paths(outputs.of_disk(Watchdog(60))) == ["here/artifacts.x.resolved.json", "here/out/x"]
    assert outputs.is_manifest("here/artifacts.yaml")
    assert not state_folder(outputs.roots).is_relative_to(tmp_path / "other")


def test_a_root_inside_raw_completions_keeps_only_its_own_text(pod):
    roots = {"a": "out/raw_completions", "b": "out/b"}
    ignore = [{"files": "**", "reason": "x"}]
    machine = pod({"raw_completions/x.json": b"1", "b/x.json": b"2"}, root=roots, ignore=ignore)
    assert paths(Pass(machine).disk) == ["a/x.json"]


def test_a_mapping_needs_no_resolved_manifest_and_a_misfit_is_named(pod):
    machine = pod({"c1/x": b"1", "y": b"2"})
    artifacts = everything(strip="c{n}", prefix="cell{n}")
    keys = {"version": 1, "round": "r", "repos": {"d": {"id": "lab/data"}}, "artifacts": artifacts}
    disk = Outputs(load_manifest(keys), machine.root, Scope(), None).of_disk(Watchdog(60))
    assert kinds(disk.problems) == [("strip", "y")]
