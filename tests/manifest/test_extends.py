from uploader.manifest.variables import resolve_roots

DEFAULTS = """\
    root: out
    repos: {data: {id: fleet/data, private: true}, models: {id: fleet/models, type: model}}
    ignore: [{name: logs, files: logs/, reason: fleet}]
    always_upload: [a/]
"""


def test_repos_merge_by_key_and_lists_are_joined(write, load, tmp_path):
    (tmp_path / ".git").mkdir()
    write(DEFAULTS, file="fleet/defaults.yaml")
    manifest = load(
        file="rounds/r1/artifacts.yaml",
        extends="${GIT_ROOT}/fleet/defaults.yaml",
        artifacts='[{name: all, files: "**", repo: data, overrides: logs}]',
        ignore="[{files: tmp/, reason: own}]",
        always_upload="b/",
    )
    assert [(c.repos[0].id, c.repos[0].private) for c in manifest.chains] == [
        ("lab/data", None),
        ("fleet/models", None),
    ]
    assert [rule.reason for rule in manifest.ignores] == ["own", "fleet"]
    assert manifest.always_upload.patterns == ("b/", "a/")
    assert manifest.sources == (tmp_path / "rounds/r1/artifacts.yaml", tmp_path / "fleet/defaults.yaml")
    assert resolve_roots(manifest) == {"": tmp_path / "fleet/out"}


def test_a_cycle_is_named(write, errors):
    write("extends: artifacts.yaml", file="base.yaml")
    [problem] = errors(extends="base.yaml")
    assert (problem.kind, str(problem.position)) == ("extends-cycle", "base.yaml:1:10")


def test_an_error_in_an_extended_file_points_there(write, errors):
    write("ignor: []", file="base.yaml")
    assert [str(problem.position) for problem in errors(extends="base.yaml")] == ["base.yaml:1:1"]


def test_what_an_unreadable_file_might_define_is_not_missed(errors):
    found = errors(extends="gone.yaml", repos=None, artifacts="[{name: a, files: x, repo: d, overrides: o}]")
    assert [problem.kind for problem in found] == ["extends-unreadable"]


def test_a_round_is_never_inherited(write, errors):
    write(file="other.yaml")
    assert "`round` is missing" in errors("version: 1\nextends: other.yaml")[0].message


def test_depth_is_limited(write, errors):
    for depth in range(12):
        write(f"extends: {depth + 1}.yaml", file=f"{depth}.yaml")
    assert [problem.kind for problem in errors(extends="0.yaml")] == ["limit"]


def test_parameters_merge_by_name_and_reach_the_extended_rules(write, load, tmp_path):
    defaults = """\
        params: {seed: 1, tag: a}
        root: {m: "m{seed}", e: e}
        in_git: [{files: "e/{tag}/"}]
    """
    write(defaults, file="fleet/defaults.yaml")
    manifest = load(
        extends="fleet/defaults.yaml", params="{seed: 2}", round='"{tag}{seed}"', in_git="[{files: x}]"
    )
    assert (manifest.round, [rule.files.patterns for rule in manifest.in_git]) == ("a2", [("x",), ("e/a/",)])
    assert resolve_roots(manifest) == {"m": tmp_path / "fleet/m2", "e": tmp_path / "fleet/e"}
    assert load(extends="fleet/defaults.yaml", root="{own: x}").root_names == ("own",)


def test_a_parameter_that_an_unreadable_file_might_declare_is_not_called_unknown(errors):
    assert [problem.kind for problem in errors(extends="gone.yaml", round='"{a}"')] == ["extends-unreadable"]
