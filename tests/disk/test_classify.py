"""Rules against plain lists of paths."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.disk.helpers import resolved
from tests.values import entry
from uploader.disk.suggestion import suggested_rule
from uploader.index.files import Files
from uploader.manifest.scope import Scope
from uploader.round.missing import missing_problems
from uploader.text import printable


def fates(disk):
    found = [(item.path, item.artifact.name) for item in disk.declared] + [
        (f.path, "undeclared") for f in disk.undeclared
    ]
    return (
        found
        + [(f.path, "discard") for f, _ in disk.discarded]
        + [(f.path, "ignore") for f, _ in disk.ignored]
    )


def test_the_order_of_rules(rules_of):
    rules = rules_of("""
artifacts:
  - {name: first, files: ["d/*.json", "run/**"], except: ["run/skip/"]}
  - {name: second, files: "**/*.txt"}
  - {name: best, files: "run/best/*", overrides: [state]}
discard: [{name: state, files: "run/**", reason: x}]
ignore: [{files: ["**/*.log", "tmp/", "hf_dl/"], reason: x}]
always_upload: ["tmp/keep/**", "!hf_dl/**"]
""")
    expected = {
        "d/a.json": "first",
        "d/s/b.json": "undeclared",
        "run/o.pt": "discard",
        "run/state.json": "first",
        "run/a.txt": "first",
        "run/skip/a.txt": "second",
        "run/best/w.pt": "best",
        "run/a.log": "ignore",
        "tmp/a.txt": "ignore",
        "tmp/keep/a.txt": "second",
        "tmp/my_completions.json": "undeclared",
        "hf_dl/completions.json": "ignore",
    }
    assert dict(fates(resolved(rules, expected))) == expected


def test_a_root_inside_raw_completions_keeps_its_text(rules_of):
    text = 'artifacts: [{name: a, files: "a"}]\nignore: [{files: "**", reason: x}]'
    assert fates(resolved(rules_of(text, roots_in_raw_completions=[""]), ["x.json"])) == [
        ("x.json", "undeclared")
    ]


SEGMENTS = st.sampled_from(
    ["a", "b", ".c", "raw_completions", "[x]", "{1,2}", 'it\'s "q"', "é *", "#", "[phase=up]"]
)
PATHS = st.sets(
    st.builds(
        lambda parts, suffix: "/".join(parts) + suffix,
        st.lists(SEGMENTS, min_size=1, max_size=4),
        st.sampled_from([".json", ".pt", ".log", "_"]),
    ),
    max_size=30,
)
GLOBS = st.lists(
    st.sampled_from(["**", "a/", "*/*.pt", "**/*.json", "**/b/**", "*", "**/*.{log,pt}"]),
    min_size=1,
    max_size=2,
    unique=True,
)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(PATHS, GLOBS, GLOBS, GLOBS)
def test_each_file_has_one_fate_and_the_suggested_rule_declares_the_rest(
    rules_of, paths, files, discard, ignore
):
    text = (
        f"discard: [{{files: {json.dumps(discard)}, reason: x}}]\nignore: "
        f"[{{files: {json.dumps(ignore)}, reason: x}}]\n"
    )
    text += f"artifacts:\n  - name: a\n    files: {json.dumps(files)}\n"
    rules = rules_of(text)
    disk = resolved(rules, paths)
    assert sorted(path for path, _ in fates(disk)) == sorted(paths)
    assert all(file.path.endswith(".pt") for file, _ in disk.discarded)
    assert not any("/raw_completions/" in f"/{f.path}" and f.path.endswith(".json") for f, _ in disk.ignored)
    assert [problem.path for problem in disk.problems] == [file.path for file in disk.undeclared]
    pasted = printable(suggested_rule(rules.manifest, disk) or "")
    assert resolved(rules_of(text + pasted), paths).undeclared == []


def test_everything_that_is_missing_is_named(rules_of):
    rules = rules_of("""
artifacts:
  - name: a
    files: ["*/adapter/*", "**/*.pt"]
    expect: ["c{0..2}/adapter/*.json"]
    each: {dir: "*/adapter", has: [config.json, w.bin], count: 4}
    count: {max: 2}
discard: [{files: "**/*.pt", reason: x}]
""")
    disk = resolved(rules, ["c0/adapter/config.json", "c0/adapter/w.bin", "c0/o.pt"], ["c2/adapter"])
    missing = missing_problems(
        rules,
        Scope(),
        disk,
        Files(
            [entry("c1/adapter/config.json", 1, "a")._replace(artifact=rules.manifest.artifacts[0].name)]
        ).by_path,
    )
    paths = [
        "c2/adapter/*.json",
        "c1/adapter/w.bin",
        "c2/adapter/config.json",
        "c2/adapter/w.bin",
        "*/adapter",
        "**/*.pt",
        None,
    ]
    assert [problem.path for problem in missing] == paths
    assert missing_problems(rules, Scope(partial=True), disk) == []
