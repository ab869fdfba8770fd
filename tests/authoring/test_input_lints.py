"""`check` finds what is wrong with inputs, and says where."""

import pytest

import uploader
from tests.support import outcome

HEAD = "version: 1\nround: {}\nroot: out\nrepos: {{data: {{id: lab/data}}}}\n"
RULES = "artifacts: [{name: all, files: '*.json'}]\ninputs:\n"


def checked(folder, **inputs_by_round):
    for name, inputs in inputs_by_round.items():
        (folder / name).mkdir()
        lines = "".join(f"  - {{{each}}}\n" for each in inputs)
        (folder / name / "artifacts.yaml").write_text(HEAD.format(name) + RULES + lines)
    return outcome(uploader.check, folder).problems


URL = "url: 'hf://datasets/lab/data/mix'"


@pytest.mark.parametrize(
    ("second", "kind"),
    [
        ("name: y, round: nobody, to: y", "unknown-round"),
        ("name: y, round: one, to: y", "input-cycle"),
        (f"name: y, {URL}, to: out/y", "input-in-root"),
        (f"name: y, {URL}, to: .", "input-in-root"),
        (f"name: y, {URL}, to: x", "invalid-input"),
        (f"name: y, {URL}, round: 'hf://datasets/lab/data/r', to: y", "invalid-input"),
        ("name: y, to: y", "invalid-input"),
        ("name: y, url: 's3://bucket/key', to: y", "invalid-input"),
        ("name: y, round: 'sweep_{n}', to: y", "unknown-parameter"),
        (f"name: x, {URL}, to: y", "duplicate-name"),
    ],
)
def test_a_faulty_input_is_named_with_its_line(tmp_path, second, kind):
    [problem] = checked(tmp_path, one=[f"name: x, {URL}, to: x", second])
    assert (problem.kind, "artifacts.yaml:8:" in str(problem)) == (kind, True)


def test_a_circle_is_spelt_out_for_the_rounds_in_it(tmp_path):
    def using(name):
        return [f"name: x, round: {name}, to: x"]

    problems = checked(tmp_path, a=using("b"), b=using("c"), c=using("a"), beside=using("a"))
    assert [(problem.kind, problem.message.count("->")) for problem in problems] == [("input-cycle", 3)] * 3
