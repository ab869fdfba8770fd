import pytest

from tests.disk.helpers import resolved
from uploader.disk.layout import layout_problems


@pytest.mark.parametrize(
    "path",
    ["a\\b", "a\nb", "\udcff", "x/.git/HEAD", ".cache/x", "_uploader/x", "_conflicts/x", "a/" * 500 + "x"],
)
def test_names_that_the_hub_cannot_hold_are_refused(rules_of, path):
    rules = rules_of('artifacts: [{name: a, files: "**"}]')
    problems = layout_problems(rules.manifest, resolved(rules, [path, ".gitkeep", "x/_uploader"]).declared)
    assert [(problem.kind, problem.path) for problem in problems] == [("unsafe-name", path)]


@pytest.mark.parametrize(
    ("pack", "extra", "kinds"),
    [("false", [], []), ("false", ["d/sub/x"], ["too-wide"]), ("true", ["d/x"], [])],
)
def test_a_directory_may_hold_10000_entries_unless_it_is_packed(rules_of, pack, extra, kinds):
    rules = rules_of(f'artifacts: [{{name: a, files: "**", pack: {pack}}}]')
    problems = list(
        layout_problems(rules.manifest, resolved(rules, [f"d/{n}" for n in range(10_000)] + extra).declared)
    )
    assert [problem.kind for problem in problems] == kinds
    assert all("pack: true" in problem.message for problem in problems)
