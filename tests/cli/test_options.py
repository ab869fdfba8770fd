import errno
import json
import sys

import pytest

from tests.support import texts
from uploader.cli.main import cli
from uploader.cli.options import FILE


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
    assert (code, printed.out.count("error[path]: cannot use /above/out: Permission denied")) == (4, 2)
    assert printed.out.endswith("verdict: FAIL\n")
    number = errno.EBADF
    with pytest.raises(OSError, match="/above/out"):
        run("plan", "one.yaml")


def test_a_tilde_that_names_no_user_is_part_of_the_name():
    assert FILE.convert("~no-such-user/x", None, None) == "./~no-such-user/x"
    assert FILE.convert("~/x", None, None) == "~/x"


def test_a_name_is_utf8_in_any_locale(pod, monkeypatch):
    machine = pod({"caf\u00e9/a.json": b"{}", "b.json": b"{}"})
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    result = json.loads(machine.cli("plan", "--only", "caf\u00e9/", "--json").stdout)
    assert (result["verdict"], result["matched"]) == ("PASS", 1)
