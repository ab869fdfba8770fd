import os
from pathlib import Path

import pytest

from uploader.errors import UploaderError
from uploader.manifest.variables import resolve_roots


@pytest.fixture
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("SET", "${not}~expanded")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("UNSET", raising=False)


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        ("out/", "r/out"),
        ("../out", "out"),
        ("a$$b", "r/a$b"),
        ("~/out", "home/out"),
        ("${SET:-x}/out", "r/${not}~expanded/out"),
        ("${EMPTY:-~/x}", "home/x"),
        ("${UNSET:-${EMPTY:-a}/b}/c", "r/a/b/c"),
    ],
)
def test_root_expands(load, environment, tmp_path, monkeypatch, root, expected):
    manifest = load(file="r/artifacts.yaml", root=root)
    monkeypatch.chdir("/")
    assert resolve_roots(manifest) == {"": tmp_path / expected}


@pytest.mark.parametrize(
    ("root", "cause"),
    [(None, "no `root`"), ("${UNSET}/x", "not set"), ("${EMPTY}/x", "empty"), ("${GIT_ROOT}", "work tree")],
)
def test_a_root_that_cannot_be_known_fails_only_when_needed(load, environment, root, cause):
    manifest = load(root=root)
    with pytest.raises(UploaderError, match=f"{cause}.*--root") as raised:
        resolve_roots(manifest)
    assert raised.value.exit_code == 3


@pytest.mark.parametrize(
    ("root", "value", "expected"),
    [
        ("{v}/x", "~", "~/x"),
        ("{v}", "${SET}", "${SET}"),
        ("${UNSET:-a/{v}}/b", "1", "a/1/b"),
        ("~/{v}{other}", "1", "home/1{other}"),
    ],
)
def test_a_value_in_a_root_is_plain_text(load, environment, tmp_path, root, value, expected):
    manifest = load(params="{v: }", root=f'"{root}"', values={"v": value})
    assert resolve_roots(manifest) == {"": tmp_path / expected}


SEVERAL = '{models: m, evals: "${UNSET}"}'


@pytest.mark.parametrize(
    ("root", "override", "expected"),
    [
        (SEVERAL, {"evals": "a=b"}, {"models": "m", "evals": "a=b"}),
        (SEVERAL, {"evals": "~/e"}, {"models": "m", "evals": "home/e"}),
        (SEVERAL, {"evals": Path("e"), "models": "n"}, {"models": "n", "evals": "e"}),
        ("out", {}, {"": "out"}),
        ("out", {"": "a=b"}, {"": "a=b"}),
        (None, {"": Path("x")}, {"": "x"}),
    ],
)
def test_an_override_replaces_just_its_root(load, environment, tmp_path, root, override, expected):
    assert resolve_roots(load(root=root), override) == {name: tmp_path / at for name, at in expected.items()}


@pytest.mark.parametrize(
    ("root", "override", "exit_code", "cause"),
    [
        (SEVERAL, None, 3, "pass --root evals=DIR"),
        (SEVERAL, {"eval": "e"}, 2, "did you mean `evals`"),
        (SEVERAL, {"evals": ""}, 2, "is empty"),
        (SEVERAL, {"evals": "x" * 5000}, 2, "too long"),
        (SEVERAL, {"evals": "m/e"}, 2, "`evals` is, or lies in, the root `models`"),
        ("{a: m, b: link/x}", None, 3, "`b` is, or lies in, the root `a`"),
        ("out", {"a": "x"}, 2, "has one root"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_roots_that_cannot_be_used(load, environment, root, override, exit_code, cause):
    os.symlink("m", "link")
    with pytest.raises(UploaderError, match=cause) as raised:
        resolve_roots(load(root=root), override)
    assert raised.value.exit_code == exit_code
