import pytest

from uploader.authoring.lint import lint

SEEDED = {"params": "{seed: }", "round": '"r{seed}"'}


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
        ("no-effect", {"artifacts": artifacts('files: a/, strip: "b/{c}", prefix: "{c}"')}),
        ("no-effect", {"root": "{a: x, b: y}", "artifacts": artifacts('files: [a/, "*.json"]')}),
        ("always-uploaded", {"in_git": '[{files: "raw_completions/*.json"}]'}),
        ("shadowed", {"in_git": "[{files: a/}]", "artifacts": artifacts('files: "a/*.png"')}),
        ("shadowed", {"in_git": "[{files: a/b/}]", "ignore": ignore("files: a/")}),
        ("shadowed", SEEDED | {"artifacts": artifacts('files: "s*/"', 'files: "s{seed}/x"')}),
        ("parameter-not-in-round", {"params": "{seed: 1}"}),
        ("unexpanded", {"round": "r$SEED"}),
        ("unexpanded", {"artifacts": artifacts("files: a, prefix: x/$SEED")}),
        ("unexpanded", {"artifacts": artifacts('files: "*/x", strip: "{cell}"')}),
        ("count-too-low", {"artifacts": artifacts(keeping_two_of("a/c*"))}),
        ("count-too-low", {"artifacts": artifacts('files: "*", expect: "s{1..3}", count: 2')}),
    ],
)
def test_warns(load, kind, keys):
    findings = lint(load(allow_unset=True, **keys))
    assert {(finding.kind, finding.is_warning) for finding in findings} == {(kind, True)}


@pytest.mark.parametrize(
    "keys",
    [
        {"artifacts": artifacts("files: a/b/", "files: a/")},
        {"artifacts": artifacts('files: "m/s[0-9]/a/", strip: "m/s{seed}/a", prefix: "{seed}"')},
        {"artifacts": artifacts('files: "{x}/", strip: "{x}"'), "root": '"{y}"'},
        SEEDED | {"artifacts": artifacts('files: "s[0-9]/", expect: "s{seed}/x", strip: "s{seed}"')},
        SEEDED | {"artifacts": artifacts('files: "s[0-9]", expect: "s{0..{seed}}"')},
        SEEDED | {"artifacts": artifacts('files: "s{seed}/"', "files: s1/")},
        SEEDED | {"artifacts": artifacts("files: '\\{x}'"), "root": '"${OUT}"'},
        {"params": "{only: [one]}"},
        {"root": '{a: ., b: ../b, c: "${OUT}", d: /x, e: /xy}'},
        {"in_git": "[{name: g, files: a/}]", "artifacts": artifacts("files: a/x, overrides: g")},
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
    assert lint(load(allow_unset=True, **keys)) == []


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


@pytest.mark.parametrize(
    ("kind", "keys", "column", "fix"),
    [
        ("unknown-parameter", {"artifacts": artifacts('files: "s{sed}/"')}, 31, "did you mean `{seed}`?"),
        ("unknown-parameter", {"root": '"${OUT}/{tag}"'}, 7, "declare it under `params`"),
        ("unknown-parameter", {"always_upload": '["{x}"]'}, 17, "for a brace in a file's name"),
        (
            "expect-unmatchable",
            {"artifacts": artifacts('files: a/, expect: "b/{seed}"')},
            43,
            "correct either",
        ),
        ("roots-overlap", {"root": '{a: "${OUT}", b: "${OUT}/b"}'}, 24, "folders that lie apart"),
    ],
)
def test_errors_are_found_without_any_value(load, kind, keys, column, fix):
    [problem] = lint(load(allow_unset=True, **SEEDED, **keys))
    assert (problem.kind, problem.exit_code, problem.position.column) == (kind, 3, column)
    assert problem.message.endswith(fix)
