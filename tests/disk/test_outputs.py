"""What cannot be looked at is never taken for fine."""

import errno
import os
import shutil
import threading

import pytest
import yaml

from tests.disk.helpers import Pass, failing, kinds, outputs_of
from tests.support import everything, texts
from uploader import UploaderError
from uploader.watchdog import Watchdog


def look(machine, **scope):
    return outputs_of(machine, **scope).of_disk(Watchdog(60))


def ignoring(*globs, **keys):
    return [{"files": list(globs), "reason": "not a result", **keys}]


def quoted(message):
    return [yaml.safe_load(word) for word in message.split() if word.startswith('"')]


@pytest.mark.parametrize("glob", ["**/.*", "**", "*"])
@pytest.mark.parametrize(("code", "kind"), [(errno.EACCES, "unreadable"), (errno.ENOENT, "root")])
def test_no_rule_takes_a_root_that_cannot_be_listed(pod, monkeypatch, glob, code, kind):
    machine = pod(texts(1), ignore=ignoring(glob))
    failing(monkeypatch, "scandir", "/out", code)
    assert kinds(look(machine).problems) == kinds(look(machine, only="a/").problems) == [(kind, ".")]


@pytest.mark.parametrize(
    ("folder", "keys"),
    [
        (".hidden", {"ignore": ignoring("**/.*")}),
        ("tmp", {"ignore": ignoring("tmp", "tmp/", **{"except": ["tmp/keep/"]})}),
        ("tmp", {"ignore": ignoring("tmp/"), "always_upload": ["tmp/keep/**"]}),
        ("raw_completions", {"ignore": ignoring("raw_completions/")}),
    ],
)
def test_a_folder_that_cannot_be_listed_is_ignored_only_with_all_it_may_hold(pod, monkeypatch, folder, keys):
    machine = pod({f"{folder}/keep/x.json": b"1"}, **keys)
    failing(monkeypatch, "scandir", f"/{folder}")
    [problem] = look(machine).problems
    assert (problem.kind, problem.path) == ("unreadable", folder)
    glob, *exemptions = quoted(problem.message)
    machine.declare(ignore=ignoring(glob), always_upload=[*keys.get("always_upload", ["x"]), *exemptions])
    assert look(machine).problems == []


def test_a_link_that_cannot_be_followed_ends_no_listing(pod, monkeypatch):
    machine = pod(texts(40), ignore=ignoring("**/.*"))
    for name in ("a/.denied", "a/is.denied"):
        (machine.root / name).symlink_to("/nowhere")
    failing(monkeypatch, "stat", ".denied")
    disk = look(machine)
    assert (len(disk.declared), kinds(disk.problems)) == (40, [("link", "a/is.denied")])


def test_what_is_listed_but_not_found_is_named_unless_it_was_removed(pod, monkeypatch):
    machine = pod({"fine": b"1", "ghost": b"2", "removed": b"3", "dead/x": b"4"})

    real_lstat = os.lstat

    def lstat(path, **options):
        if str(path).endswith("/removed") and os.access(path, os.F_OK):
            os.unlink(path)
        if str(path).endswith(("/ghost", "/removed")):
            raise FileNotFoundError(errno.ENOENT, "No such file or directory")
        return real_lstat(path, **options)

    monkeypatch.setattr(os, "lstat", lstat)

    failing(monkeypatch, "scandir", "/dead", errno.ENOENT)
    disk = look(machine)
    assert [item.path for item in disk.declared] == ["fine"]
    assert kinds(disk.problems) == [("unreadable", "dead"), ("unreadable", "ghost")]


def test_a_maze_of_links_ends_at_the_limit_and_can_be_ignored(pod):
    machine = pod({"maze/30/x": b"1", "fine": b"2"})
    for level in range(30):
        (machine.root / f"maze/{level}").mkdir()
        for name in "ab":
            (machine.root / f"maze/{level}/{name}").symlink_to(f"../{level + 1}")
    problems = machine.plan(expect=4).problems
    assert {(problem.kind, "1,000" in problem.message) for problem in problems} == {("too-many-links", True)}
    machine.declare(ignore=ignoring("maze/"))
    assert machine.plan().matched == 1


def test_a_root_that_comes_to_lead_elsewhere_fails_the_last_walk(pod):
    machine = pod({"one/x": b"1", "two/x": b"2"}, root="latest")
    (machine.folder / "latest").symlink_to("out/one")
    done = Pass(machine)
    (machine.folder / "latest").unlink()
    (machine.folder / "latest").symlink_to("out/two")
    with pytest.raises(UploaderError, match="lead elsewhere"):
        done.changes()


def test_only_the_file_systems_own_word_makes_a_path_absent(pod, monkeypatch):
    machine = pod({"d/file": b"1", "denied/x": b"2"})
    (machine.root / "unmounted").symlink_to("/nowhere")
    outputs = outputs_of(machine)
    failing(monkeypatch, "lstat", "denied/y")
    absent, others = (
        ["d/x", "x/y/z", "d/file/x"],
        ["d", "d/file", "unmounted", "unmounted/x", "denied/y", "\0"],
    )
    assert list(filter(outputs.is_absent, absent + others)) == absent
    shutil.rmtree(machine.root)
    assert not any(map(outputs.is_absent, absent))


def test_a_root_that_cannot_be_looked_at_is_not_taken_for_absent(pod, monkeypatch):
    machine = pod(texts(1))
    failing(monkeypatch, "stat", "/out")
    for result in (machine.plan(expect=4), machine.verify(expect=4)):
        assert "Permission denied" in result.problems[0].message


def test_a_root_on_a_dead_mount_ends_in_time(pod, monkeypatch):
    machine, over = pod(texts(1)), threading.Event()
    monkeypatch.setattr("uploader.watchdog._SHORTEST_DEADLINE", 0.1)
    outputs = outputs_of(machine)
    outputs.watchdog = Watchdog(0.1)
    monkeypatch.setattr("uploader.disk.outputs._absence", lambda *arguments: over.wait(60))
    with pytest.raises(UploaderError, match="gave no answer"):
        outputs.absent_root()
    over.set()


@pytest.mark.parametrize("option", ["root", "resolved"])
@pytest.mark.parametrize(
    ("path", "code"), [("x" * 5000, 2), ("x" * 300, 4), ("a\0b", 2), ("", 2)], ids=range(4)
)
def test_a_path_that_no_file_can_have_is_refused(pod, option, path, code):
    assert len(pod(texts(1)).plan(expect=code, **{option: path}).problems) == 1


def test_the_manifest_and_what_it_extends_are_known_as_such(pod):
    machine = pod({"x": b"1"}, root=".", extends="base.yaml", artifacts=everything(files=["artifacts.yaml"]))
    (machine.folder / "base.yaml").write_text("version: 1\n")
    paths = ["artifacts.yaml", "base.yaml", "out/x", "out/artifacts.yaml"]
    assert list(map(outputs_of(machine).is_manifest, paths)) == [True, True, False, False]


@pytest.mark.parametrize("files", ["**", "fine"])
def test_where_ignore_alone_cannot_take_a_file_the_advice_says_so(pod, files):
    paths = ["fine", ".cache/[x]/raw_completions/x.json"]
    machine = pod(dict.fromkeys(paths, b"1"), ignore=ignoring(".cache/"), artifacts=everything(files=[files]))
    (machine.root / ".cache/completions.json").symlink_to("/nowhere")
    problems = machine.plan(expect=4).problems
    assert [problem.message.count("adding") for problem in problems] == [1, 1]
    machine.declare(always_upload=[glob for problem in problems for glob in quoted(problem.message)])
    assert machine.plan().matched == 1


def test_the_repos_own_gitattributes_is_refused_with_a_fix_that_works(pod):
    machine = pod({".gitattributes": b"1", "sub/.gitattributes": b"2"}, artifacts=everything(prefix="."))
    [problem] = machine.plan(expect=4).problems
    assert (problem.kind, problem.path, "`prefix`" in problem.message) == (
        "unsafe-name",
        ".gitattributes",
        True,
    )
    machine.declare(artifacts=everything(prefix="p"))
    assert machine.plan().matched == 2
    machine.declare(artifacts=everything(prefix="."), ignore=ignoring(".gitattributes"))
    assert machine.plan().matched == 1
