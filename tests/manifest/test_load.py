import hashlib
import os
from pathlib import Path

import pytest

from uploader.errors import UploaderError
from uploader.manifest.load import load_manifest
from uploader.manifest.model import Count
from uploader.manifest.repo_ids import normalize_repo_id
from uploader.manifest.variables import resolve_roots

FULL = """\
    version: 1
    round: sweep
    repos:
      data:
        id: lab/data
        private: true
        max_files: 500
        overflow: ["lab/data-{n}", {id: lab/last, private: true, max_files: 7}]
      models: {id: lab/models, type: model}
    artifacts:
      - name: adapters
        files: "*/adapter/**"
        except: ["**/checkpoint-*/"]
        repo: models
        each: {dir: "*/adapter/", has: [config.json], count: 4}
        overrides: [scratch]
        keep_local: true
      - name: judge
        files: [judge/]
        repo: data
        strip: judge
        prefix: sweep/raw
        count: {min: 0}
        expect: "judge/{a,b}.json"
        allow_secrets: [judge/keys.txt]
        pack: true
        split: true
    discard:
      - {files: "**/*.pt", reason: resume state, regen_recipe: python train.py}
    ignore:
      - {name: scratch, files: [logs/], reason: not results}
    always_upload: [transcripts/, "!hf_dl/**"]
"""


def artifact(keys):
    return f'[{{name: a, files: "**", {keys}}}]'


def test_every_key_reaches_the_model(load):
    manifest = load(FULL)
    adapters, judge = manifest.artifacts
    assert manifest.sha256 == hashlib.sha256(manifest.path.read_bytes()).hexdigest()
    assert [(repo.id, repo.private, repo.max_files) for repo in judge.chain.repos] == [
        ("lab/data", True, 500),
        ("lab/data-{n}", None, 1_000_000),
        ("lab/last", True, 7),
    ]
    assert (adapters.chain.type, adapters.chain.repos[0].max_files) == ("model", 100_000)
    assert adapters.path_in_repo("a/adapter/x") == "sweep/a/adapter/x"
    assert not adapters.matches("a/adapter/checkpoint-1/x")
    assert [(e.dir, e.has, e.count) for e in adapters.each] == [("*/adapter", ("config.json",), Count(4, 4))]
    assert (adapters.overrides, adapters.keep_local, adapters.pack) == ({"scratch"}, True, False)
    assert judge.path_in_repo("judge/a.json") == "sweep/raw/a.json"
    assert (judge.count, judge.pack, judge.split, judge.mutable) == (Count(0), True, True, False)
    assert [(e.glob, str(e.position)) for e in judge.expect] == [("judge/{a,b}.json", "artifacts.yaml:24:13")]
    assert judge.allow_secrets.matches("judge/keys.txt")
    assert (manifest.discards[0].regen_recipe, manifest.ignores[0].name) == ("python train.py", "scratch")
    assert manifest.always_upload.patterns == ("transcripts/",)
    assert manifest.always_upload_exempt.patterns == ("hf_dl/**",)


def test_errors_come_all_at_once_with_place_and_fix(errors):
    found = errors("""\
        version: 1
        round: r1
        repos: {data: {id: lab/data}}
        artifacts:
          - name: a
            files: **/*.json
            repo: dta
            prefix: ../x
            prefix: y
          - name: b
            fiels: [x]
    """)
    assert [(p.kind, str(p.position), p.source_line.strip(), p.message.split("; ")[-1]) for p in found] == [
        ("unquoted-glob", "artifacts.yaml:6:12", "files: **/*.json", 'write "**/*.json"'),
        ("unknown-repo", "artifacts.yaml:7:11", "repo: dta", "did you mean `data`?"),
        ("invalid-prefix", "artifacts.yaml:8:13", "prefix: ../x", "write a path without it"),
        ("duplicate-key", "artifacts.yaml:9:5", "prefix: y", "keep one of the two"),
        ("unknown-key", "artifacts.yaml:11:5", "fiels: [x]", "did you mean `files`?"),
    ]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("version", "2", "upgrade uploader"),
        ("version", None, "add `version: 1`"),
        ("round", None, "`round` is missing"),
        ("round", "", "has no value"),
        ("round", "a/b", "one path segment"),
        ("round", ".git", "the Hub refuses"),
        ("round", "${ROUND}", "nothing expands here"),
        ("root", "$OUT", "write `${OUT}`"),
        ("root", "${OUT", "malformed"),
        ("root", "${OUT:-x", "never closed"),
        ("repos", None, "`repos` is missing"),
        ("repos", "{data: lab/data}", "a mapping with keys such as `id`"),
        ("repos", "{data: {id: data}}", "namespace/name"),
        ("repos", "{data: {id: lab/a--b}}", "the Hub refuses `a--b`"),
        ("repos", '{data: {id: "lab/d-{n}"}}', "overflow repos only"),
        ("repos", "{data: {id: lab/d, type: space}}", "one of `dataset`, `model`"),
        ("repos", "{data: {id: hf.co/lab/d, type: dataset}}", "names a model repo"),
        ("repos", "{data: {id: lab/d, max_files: 0}}", "1 or more"),
        ("repos", "{data: {id: lab/d, max_files: 1.000}}", "a whole number"),
        ("repos", "{data: {id: lab/d, private: maybe}}", "true or false"),
        ("repos", "{data: {id: lab/d, overflow: [lab/D]}}", "repeats lab/d"),
        ("repos", '{data: {id: lab/d-2, overflow: ["lab/d-{n}"]}}', "repeats lab/d-2"),
        ("repos", "{d: {id: a/d, private: true, overflow: [{id: a/e, private: false}]}}", "would publish"),
        ("repos", "{a: {id: lab/a}, b: {id: lab/b}}", "`repo` is needed"),
        ("artifacts", "[]", "`artifacts` is empty"),
        ("artifacts", "{name: a}", "`- ` before each entry"),
        ("artifacts", "[{name: a}]", "`files` is missing"),
        ("artifacts", "[{name: a, files: []}]", "`files` is empty"),
        ("artifacts", '[{name: a, files: ["!x"]}]', "use `except`"),
        ("artifacts", '[{name: a, files: "${OUT}/x"}]', "`root` and `extends` only"),
        ("artifacts", "[{name: a, files: /x}]", "relative to the root"),
        ("artifacts", "[{name: a, files: x}, {name: a, files: y}]", "has this name too"),
        ("artifacts", artifact("exclude: x"), "did you mean `except`?"),
        ("artifacts", artifact("repo: lab/data"), "write its key, `data`"),
        ("artifacts", artifact("prefix: /x"), "write `x`"),
        ("artifacts", artifact("prefix: r1/_uploader/x"), "is uploader's"),
        ("artifacts", artifact("prefix: r1/_conflicts"), "is uploader's"),
        ("artifacts", artifact("prefix: a/.cache"), "the Hub refuses"),
        ("artifacts", artifact('prefix: "a/{round}"'), "reserved"),
        ("artifacts", artifact('strip: "*/x"'), "a plain folder"),
        ("artifacts", artifact("count: {min: 3, max: 2}"), "lower `min`"),
        ("artifacts", artifact("each: {dir: x}"), "checks nothing"),
        ("artifacts", artifact("mirror: true, mutable: false"), "`mirror` replaces files"),
        ("artifacts", artifact("live: yes, mutable: no"), "`live` replaces files"),
        ("artifacts", artifact("keep_last: 2"), "keys such as `dir`, `count`"),
        ("artifacts", artifact('keep_last: {dir: "c*"}'), "`count` is missing"),
        ("artifacts", artifact('keep_last: {dir: "c*", count: 0}'), "1 or more"),
        ("artifacts", artifact("keep_last: {dir: ./, count: 1}"), "below the root"),
        ("artifacts", artifact('strip: "{a}{b}", prefix: "{a}"'), "two captures touch"),
        ("artifacts", artifact('strip: "{cell}", prefix: "x/{cel}"'), "did you mean `{cell}`?"),
        ("artifacts", artifact('strip: "{cell}", prefix: "{cell}/_uploader"'), "is uploader's"),
        ("artifacts", artifact('prefix: "{a,b}"'), "holds braces"),
        ("artifacts", artifact('strip: {cell}/x, prefix: "{cell}"'), 'write "{cell}/x"'),
        ("round", '"s{seed}"', "declare it under `params`"),
        ("round", "{seed}", "in double quotes"),
        ("params", "[seed]", "make it a mapping"),
        ("params", "{learning-rate: 1}", "cannot name a parameter"),
        ("params", "{a: x/y}", "would change the folder"),
        ("params", '{a: [x, ""]}', "is empty"),
        ("params", "{a: []}", "is empty"),
        ("params", "{a: {default: 1}}", "make it text or a list"),
        ("root", "{}", "is empty"),
        ("root", "[a, b]", "text or a mapping"),
        ("root", "{a/b: x}", "use a plain name"),
        ("root", "{a: $OUT}", "write `${OUT}`"),
        ("in_git", "[{except: x}]", "`files` is missing"),
        ("artifacts", artifact("overrides: [a]"), "no other rule is named `a`"),
        ("discard", "[{files: x}]", "`reason` is missing"),
        ("ignore", '[{files: x, reason: " "}]', "`reason` is empty"),
        ("always_upload", '["!../x"]', "climbs out"),
    ],
)
def test_one_mistake_gives_one_error(errors, key, value, cause):
    [problem] = errors(**{key: value})
    assert cause in problem.message
    assert problem.position.file == "artifacts.yaml"
    assert problem.source_line


@pytest.mark.parametrize(
    ("keys", "flags"),
    [
        ("mirror: true", (True, False, True)),
        ("live: true, mutable: true", (False, True, True)),
        ("mirror: false, mutable: false", (False, False, False)),
    ],
)
def test_mirror_and_live_imply_mutable(load, keys, flags):
    [loaded] = load(artifacts=artifact(keys)).artifacts
    assert (loaded.mirror, loaded.live, loaded.mutable, loaded.keep_last) == (*flags, None)


def test_keep_last_names_folders_without_their_slash(load):
    kept = load(artifacts=artifact('keep_last: {dir: "**/checkpoint-*/", count: 2}')).artifacts[0].keep_last
    assert (kept.dir, kept.count, kept.position.line) == ("**/checkpoint-*", 2, 4)


@pytest.mark.parametrize("key", ["pack", "split"])
def test_a_model_repo_is_neither_packed_nor_split(errors, key):
    [problem] = errors(repos="{m: {id: lab/m, type: model}}", artifacts=artifact(f"{key}: true"))
    assert f"after `{key}`" in problem.message


@pytest.mark.parametrize(("written", "prefix"), [("./a//b/", "a/b"), (".", ""), ('""', ""), ("007", "007")])
def test_a_prefix_is_tidied(load, written, prefix):
    assert load(artifacts=artifact(f"prefix: {written}")).artifacts[0].prefix == prefix


@pytest.mark.parametrize(
    ("text", "repo_type"),
    [
        ("lab/x", "dataset"),
        ("datasets/lab/x", "dataset"),
        ("https://huggingface.co/datasets/lab/x/tree/main", "dataset"),
        ("hf://datasets/lab/x/", "dataset"),
        ("https://hf.co/lab/x?library=peft", "model"),
    ],
)
def test_a_pasted_url_gives_id_and_type(load, text, repo_type):
    [chain] = load(repos=f'{{data: {{id: "{text}"}}}}').chains
    assert (chain.repos[0].id, chain.type) == ("lab/x", repo_type)
    assert normalize_repo_id(text) == "lab/x"


@pytest.mark.parametrize("text", ["x", "https://example.org/lab/x", "hf.co/spaces/lab/x", "lab/x/folder"])
def test_a_bad_repo_on_the_command_line_is_wrong_usage(text):
    with pytest.raises(UploaderError) as raised:
        normalize_repo_id(text)
    assert raised.value.exit_code == 2


def test_a_folder_stands_for_its_manifest(write):
    assert load_manifest(Path(write(file="r/artifacts.yaml")).parent).round == "r1"


def test_a_missing_file_or_a_pipe_is_invalid(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name in ("absent", "pipe"):
        with pytest.raises(UploaderError, match="cannot read the manifest") as raised:
            load_manifest(tmp_path / name)
        assert raised.value.exit_code == 3


def as_mapping(**artifact):
    return {
        "version": 1,
        "round": "r{seed}",
        "params": {"seed": 42},
        "root": Path("out$"),
        "repos": {"data": {"id": "lab/data", "private": True}},
        "artifacts": ({"name": "a", "files": "**", **artifact},),
    }


def test_a_mapping_is_a_manifest_without_a_file(write, tmp_path, monkeypatch):
    write("ignore: [{files: logs/, reason: r}]", file="defaults.yaml")
    manifest = load_manifest(as_mapping(pack=True, count=3) | {"extends": "defaults.yaml"})
    monkeypatch.chdir("/")
    assert (manifest.round, manifest.path, manifest.sources) == ("r42", None, (tmp_path / "defaults.yaml",))
    assert (manifest.artifacts[0].pack, manifest.artifacts[0].count) == (True, Count(3, 3))
    assert (manifest.chains[0].repos[0].private, len(manifest.ignores)) == (True, 1)
    assert resolve_roots(manifest) == {"": tmp_path / "out$"}
    with pytest.raises(UploaderError, match="pass `resolved=`"):
        _ = manifest.resolved_path


def test_the_digest_of_a_mapping_follows_its_content_and_not_its_order():
    first, reordered = as_mapping(), dict(reversed(as_mapping().items()))
    digests = [load_manifest(each).sha256 for each in (first, reordered, as_mapping(pack=True))]
    assert digests[0] == digests[1] != digests[2]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"fiels": "x"}, "<mapping> artifacts[0].fiels: unknown key `fiels`; did you mean `files`?"),
        ({"files": ["a", "/b"]}, "<mapping> artifacts[0].files[1]: `/b`: it starts with /"),
        ({"files": {"a"}}, "<mapping> artifacts[0].files: this is a set"),
        ({"prefix": 1e-4}, "<mapping> artifacts[0].prefix: this is a float"),
    ],
)
def test_an_error_in_a_mapping_names_its_keys(keys, said):
    with pytest.raises(UploaderError) as raised:
        load_manifest(as_mapping(**keys))
    assert str(raised.value).startswith(said)
    assert raised.value.exit_code == 3


def test_a_mapping_that_holds_itself_meets_a_limit():
    mapping = {}
    mapping["root"] = mapping
    with pytest.raises(UploaderError, match="20 levels"):
        load_manifest(mapping)
