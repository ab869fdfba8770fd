import pytest

from uploader.authoring.lint import lint


def artifacts(*rules):
    return "[" + ", ".join(f"{{name: a{index}, {keys}}}" for index, keys in enumerate(rules)) + "]"


def ignore(keys):
    return f"[{{name: i, reason: r, {keys}}}]"


def keeping_two_of(glob):
    return f'files: a/, keep_last: {{dir: "{glob}", count: 2}}, each: {{dir: "{glob}", count: 3}}'


def discard(files):
    return f'[{{name: d, reason: r, regen_recipe: x, files: "{files}"}}]'


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("no-overflow", {"repos": "{d: {id: lab/d}}"}),
        ("no-regen-recipe", {"discard": '[{files: "*.pt", reason: r}]'}),
        ("discards-text", {"discard": discard("**/*.{json,txt}")}),
        (
            "ignores-everything",
            {"ignore": ignore('files: "**/*"'), "artifacts": artifacts("files: a, overrides: i")},
        ),
        ("always-uploaded", {"ignore": ignore('files: "raw_completions/*.json"')}),
        ("shadowed", {"artifacts": artifacts('files: "**/*.json"', 'files: ["a/s_[0-9].json", b.json]')}),
        ("shadowed", {"artifacts": artifacts("files: a/", "files: b/", "files: [a/x, b/x]")}),
        ("shadowed", {"artifacts": artifacts("files: a/", 'files: "**", expect: a/x')}),
        ("shadowed", {"ignore": ignore("files: logs/"), "artifacts": artifacts('files: [a, "logs/*.json"]')}),
        ("shadowed", {"discard": discard("ckpt/"), "artifacts": artifacts('files: "ckpt/*.pt"')}),
        ("shadowed", {"ignore": "[{files: logs/, reason: r}, {files: logs/a/, reason: r}]"}),
        ("no-effect", {"artifacts": artifacts("files: a/b/, except: a/")}),
        ("no-effect", {"artifacts": artifacts("files: judge/, strip: jugde")}),
        ("no-effect", {"artifacts": artifacts('files: "*/adapter/", each: {dir: "*/merged", has: x}')}),
        ("no-effect", {"artifacts": artifacts('files: a/, keep_last: {dir: "ckpt-*", count: 2}')}),
        ("no-effect", {"artifacts": artifacts("files: a/, keep_last: {dir: a/ckpt, count: 2}")}),
        ("count-too-low", {"artifacts": artifacts(keeping_two_of("a/c*"))}),
        ("count-too-low", {"artifacts": artifacts('files: "*", expect: "s{1..3}", count: 2')}),
    ],
)
def test_warns(load, kind, keys):
    assert {(finding.kind, finding.is_warning) for finding in lint(load(**keys))} == {(kind, True)}


@pytest.mark.parametrize(
    "keys",
    [
        {"artifacts": artifacts("files: a/b/", "files: a/")},
        {"artifacts": artifacts(keeping_two_of("a/*/c*"))},
        {"artifacts": artifacts('files: "*.json"', 'files: "**/*.json"')},
        {"artifacts": artifacts("files: a/, except: a/b/", "files: a/b/")},
        {"artifacts": artifacts("files: a/", "files: a/b/, overrides: a0")},
        {"artifacts": artifacts('files: "*/x.json", expect: ["a*/*", "{a,b}/x.json"]')},
        {"ignore": ignore("files: logs/"), "artifacts": artifacts("files: logs/a.csv, overrides: i")},
        {"ignore": ignore("files: w/"), "artifacts": artifacts('files: "**"', "files: w/a, overrides: i")},
        {"ignore": ignore("files: w/"), "artifacts": artifacts('files: "w/*completions.json"')},
        {"ignore": ignore("files: w/"), "always_upload": "w/t/", "artifacts": artifacts("files: w/")},
        {"ignore": ignore("files: dl/raw_completions/a.json"), "always_upload": '"!dl/"'},
        {"ignore": ignore('files: "**", except: out/'), "artifacts": artifacts("files: out/")},
        {"discard": discard("ckpt/"), "artifacts": artifacts("files: ckpt/")},
        {
            "repos": "{d: {id: a/d, overflow: a/e}, idle: {id: a/f}}",
            "artifacts": artifacts("files: a, repo: d"),
        },
    ],
)
def test_raises_no_false_alarm(load, keys):
    assert lint(load(**keys)) == []


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ('files: "raw/*.json", expect: "raw/{a,deep/b}.json"', "raw/deep/b.json"),
        ('files: "raw/**/*.json", expect: "raw/*.jsonl"', "raw/*.jsonl"),
        ('files: raw/, except: "**/*.tmp", expect: raw/a.tmp', "raw/a.tmp"),
        ('files: "s_{0..98}", expect: "s_{0..99}"', "s_99"),
    ],
)
def test_an_expect_that_cannot_match_is_an_error(load, keys, named):
    [problem] = lint(load(artifacts=artifacts(keys)))
    assert (problem.kind, problem.exit_code) == ("expect-unmatchable", 3)
    assert f"`{named}`" in problem.message
