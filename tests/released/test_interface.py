"""All that 0.1.0 offered is still offered. More may be."""

import pytest

import uploader
from tests.released import interface
from tests.released.stored import STORED, replay
from uploader.cli.main import cli

RELEASED = set((STORED / "interface.txt").read_text().splitlines())


@pytest.mark.hub
def test_nothing_that_was_released_is_gone(hub, tmp_path):
    assert sorted(RELEASED - interface.describe(hub, replay(hub, tmp_path / "pod").parent)) == []


def test_a_changed_function_is_noticed_and_a_new_parameter_is_not():
    def lost(function):
        released = {fact for fact in RELEASED if fact.startswith(("call check ", "parameter check("))}
        return released - set(interface.parameter_facts("check", function))

    def extended(paths=(".",), *, new=1, strict=False, require_manifest=False, plan_glob="plan.md"): ...
    def changed(*, paths=(".",), strict=True, needs_manifest=False, plan_glob="plan.md"): ...

    assert lost(extended) == set()
    assert lost(changed) == {
        "call check with just 1 positional",
        "parameter check(paths) at position 0",
        "parameter check(strict) defaults to False",
        "parameter check(require_manifest) by keyword",
        "parameter check(require_manifest) defaults to False",
    }


def test_a_renamed_flag_is_noticed(monkeypatch):
    before = set(interface.command_line_facts())
    strict = next(option for option in cli.get_command(None, "check").params if option.name == "strict")
    monkeypatch.setattr(strict, "opts", ["--pedantic"])
    assert RELEASED & before - set(interface.command_line_facts()) == {"flag check --strict takes no value"}


def test_a_renamed_nested_key_and_a_removed_attribute_are_noticed(tmp_path, monkeypatch):
    def facts():
        return set(interface.facts_of_a_run("an invalid manifest", "check", tmp_path / "artifacts.yaml"))

    def renamed(problem, to_json=uploader.Problem.to_json):
        return {key.replace("column", "col"): value for key, value in to_json(problem).items()}

    (tmp_path / "artifacts.yaml").write_text("version: 1\nrond: r\n")
    before = facts()
    monkeypatch.setattr(uploader.Problem, "to_json", renamed)
    monkeypatch.setattr(uploader.Problem, "__dir__", lambda problem: [*vars(problem), "severity", "to_json"])
    assert RELEASED & before - facts() == {
        "json check.problems[].column",
        "json check.problems[].column is a number",
        "attribute Problem.is_warning",
    }
