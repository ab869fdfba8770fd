import shlex

import pytest

from uploader.errors import UploaderError
from uploader.manifest.params import parse_settings

SWEEP = """\
    version: 1
    params:
      condition: [villain, software_engineer]
      seed: 42
      tag:
    round: "{condition}_seed{seed}_{tag}"
    repos: {data: {id: lab/data}}
    artifacts:
      - name: a
        files: "{tag}/**"
        except: "{tag}/{x,{tag}}"
        strip: "{tag}"
        prefix: "p/{seed}/{tag}"
        expect: "{tag}/s{1..{seed}}"
        each: {dir: "{tag}", has: "{seed}.json"}
        keep_last: {dir: "{tag}/c*", count: 1}
    always_upload: ["{tag}/", "!{tag}/x"]
"""
SET = {"condition": "villain", "tag": "t"}


def test_values_expand_everywhere(load):
    manifest = load(SWEEP, values=SET | {"seed": 3})
    [artifact] = manifest.artifacts
    assert (manifest.round, manifest.params) == ("villain_seed3_t", SET | {"seed": "3"})
    assert manifest.resolved_path.name == "artifacts.villain_seed3_t.resolved.json"
    assert artifact.path_in_repo("t/a") == "p/3/t/a"
    assert (artifact.expect[0].glob, artifact.keep_last.dir) == ("t/s{1..3}", "t/c*")
    assert (artifact.each[0].dir, artifact.each[0].has) == ("t", ("3.json",))
    assert manifest.always_upload_exempt.matches("t/x")


@pytest.mark.parametrize(
    "tag", ["*", "**", "[ab]", "a,b", "{a,b}", "1..3", "{seed}", "!a", "~", "${a}", "-a", "é ü"]
)
def test_a_value_is_plain_text(load, tag):
    manifest = load(SWEEP, values=SET | {"tag": tag})
    [artifact] = manifest.artifacts
    names = [tag, "a", "b", "1", "42"]
    assert [name for name in names if artifact.files.matches(f"{name}/x")] == [tag]
    assert [name for name in names if artifact.excepted.matches(f"{tag}/{name}")] == [tag]
    assert manifest.always_upload.matches(f"{tag}/y")
    assert (manifest.round, artifact.path_in_repo(f"{tag}/x")) == (f"villain_seed42_{tag}", f"p/42/{tag}/x")
    assert parse_settings(shlex.split(manifest.settings)[1::2]) == manifest.params


@pytest.mark.parametrize("typed", ["42", "0042", "1e-4", "no", "True", "1_000", "0.10", "2026-01-02"])
def test_a_value_stays_as_it_was_typed(load, typed):
    manifest = load(params=f"{{a: {typed}, b: [{typed}]}}", round='"{a}.{b}"', values={"b": typed})
    assert manifest.round == f"{typed}.{typed}"


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"tag": "t"}, "pass --set condition=VALUE, with one of `villain`, `software_engineer`"),
        (SET | {"condition": "hero"}, "cannot be `hero`; use one of"),
        (SET | {"sede": "1", "seed": "1"}, "no parameter is named `sede`"),
        (SET | {"tag": ""}, "is empty"),
        (SET | {"tag": "a/b"}, "would change the folder"),
        (SET | {"tag": ".."}, "would change the folder"),
        (SET | {"tag": "."}, "would change the folder"),
        (SET | {"tag": "t\r"}, "invisible character"),
        (SET | {"tag": " t"}, "a space at one end"),
        (SET | {"tag": ".git"}, "--set tag=.git, `prefix` holds a folder `.git`"),
        (SET | {"seed": "_uploader"}, "is uploader's"),
        (SET | {"seed": 10**9}, "its braces spell over"),
        (SET | {"seed": 1e-4}, "is a float"),
        (SET | {"seed": True}, "is a bool"),
        (["seed=1"], "has to be a mapping"),
    ],
)
def test_a_value_that_cannot_be_used_is_wrong_usage(load, values, cause):
    with pytest.raises(UploaderError, match=cause) as raised:
        load(SWEEP, values=values)
    assert (raised.value.exit_code, len(raised.value.problems)) == (2, 1)


def test_a_default_that_cannot_be_used_is_the_manifests_error(errors):
    assert [problem.kind for problem in errors(params="{a: .git}", round='"{a}"')] == ["invalid-round"]


def test_a_value_for_a_manifest_without_parameters_is_refused(load):
    with pytest.raises(UploaderError, match="declare it under `params`") as raised:
        load(values={"seed": 1})
    assert raised.value.exit_code == 2


def test_settings_are_cut_at_the_first_equals_sign():
    assert parse_settings(["a=b=c", "d=1", "d=1"]) == {"a": "b=c", "d": "1"}


@pytest.mark.parametrize("settings", [["a"], ["=1"], ["a=1", "a=2"]])
def test_malformed_settings_are_wrong_usage(settings):
    with pytest.raises(UploaderError) as raised:
        parse_settings(settings)
    assert raised.value.exit_code == 2


@pytest.mark.parametrize(
    ("name", "fits"),
    [
        ("software_engineer_seed7_t", [("software_engineer", "7", "t")]),
        ("villain_seed7_a_b", [("villain", "7_a", "b"), ("villain", "7", "a_b")]),
        ("hero_seed7_t", []),
        ("villain_seed7_", []),
        ("villain_seed7_..", []),
    ],
)
def test_the_values_that_fit_a_name(load, name, fits):
    manifest = load(SWEEP, allow_unset=True)
    assert manifest.unset == ("condition", "seed", "tag")
    assert [tuple(values.values()) for values in manifest.values_that_fit(name)] == fits


def test_a_parameter_that_is_used_twice_fits_one_value(load):
    manifest = load(params="{a: }", round='"{a}_{a}"', allow_unset=True)
    assert [manifest.values_that_fit(name) for name in ("x_y_x_y", "x_y")] == [[{"a": "x_y"}], []]


def test_the_resolved_manifests_of_other_rounds_are_known(load):
    manifest = load(params="{a: 1}", round='"r{a}"')
    names = ["artifacts.r2.resolved.json", "artifacts.resolved.json", "r2.resolved.json", "artifacts.r2.json"]
    assert list(map(manifest.round_of_resolved, names)) == ["r2", None, None, None]
