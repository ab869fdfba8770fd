import errno
import json
import os
import sys

import pytest

from tests.support import texts
from uploader.cli.main import cli


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Gives the exit code and what was printed."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["uploader", *map(str, words)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize("path", ["x" * 5000, "x" * 300, "loop/x"], ids=["long", "long name", "loop"])
def test_a_path_that_cannot_be_looked_up_is_wrong_usage(run, pod, tmp_path, path):
    (tmp_path / "loop").symlink_to("loop")
    manifest = pod(texts(1)).manifest
    for *words, flag in [
        ["plan", manifest, "--root"],
        ["apply", manifest, "--resolved"],
        ["verify", manifest, "--sandbox"],
        ["fetch", manifest, "--to"],
        ["unpack", "lab/data", "r", "--to"],
        ["preflight", manifest, "--census"],
        ["init", "--output"],
    ]:
        code, printed = run(*words, flag, path, "--json")
        [problem] = json.loads(printed.out)["problems"]
        assert code == 2
        assert flag in problem["message"]
        assert len(problem["message"]) < 400
    assert run("watch", path)[0] == 2
    assert run("plan", path)[0] == 3


def test_a_path_that_fails_inside_a_command_is_a_problem_of_the_disk(run, monkeypatch):
    def plan(manifest, **options):
        raise OSError(number, "Permission denied", "/above/out")

    monkeypatch.setattr("uploader.cli.plan.plan", plan)
    number = errno.EACCES
    code, printed = run("plan", "one.yaml", "two.yaml")
    assert (code, printed.err.count("error[path]: cannot use /above/out: Permission denied")) == (4, 2)
    assert json.loads(run("plan", "one.yaml", "--json")[1].out)["verdict"] == "FAIL"
    number = errno.EBADF
    with pytest.raises(OSError, match="/above/out"):
        run("plan", "one.yaml")


@pytest.mark.hub
def test_a_tilde_that_names_no_user_is_part_of_the_name(run, hub, tmp_path):
    hub.put("lab/data", {"r/a.json": b"{}"})
    assert run("unpack", "lab/data", "r", "--to", "~no-such-user/x")[0] == 0
    assert (tmp_path / "~no-such-user/x/a.json").read_bytes() == b"{}"


def test_a_prefix_that_is_not_utf8_is_wrong_usage(run):
    code, printed = run("consolidate", "lab/data", "\udcff")
    assert (code, "not valid UTF-8" in printed.err) == (2, True)


def test_a_working_folder_that_is_gone_is_named(run, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir("gone")
    (tmp_path / "gone").rmdir()
    for words, expected in [(["init"], 4), (["init", "out"], 2)]:
        code, printed = run(*words)
        assert (code, "working folder no longer exists" in printed.err) == (expected, True)
    os.chdir(tmp_path)
    assert run("init")[0] == 0


def test_a_name_is_utf8_in_any_locale(pod, monkeypatch):
    machine = pod({"caf\u00e9/a.json": b"{}", "b.json": b"{}"})
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    result = json.loads(machine.cli("plan", "--only", "caf\u00e9/", "--json").stdout)
    assert (result["verdict"], result["matched"]) == ("PASS", 1)
