import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support import cli_runner
from uploader.cli.init import command
from uploader.commands.check import check
from uploader.commands.init import init
from uploader.commands.plan import plan
from uploader.errors import UploaderError
from uploader.manifest.globs import expand_braces
from uploader.manifest.load import load_manifest
from uploader.manifest.rules import Rules
from uploader.manifest.variables import resolve_roots

SWEEP = [
    "{base,villain,tutor}_seed{1,2}/train/adapter/{README.md,adapter_config.json,adapter_model.safetensors}",
    "{base,villain,tutor}_seed{1,2}/train/adapter/checkpoint-9/{adapter_config.json,optimizer.pt}",
    "{base,villain,tutor}_seed{1,2}/train/{eval.json,raw_completions.json,train.log}",
    "base_seed1/train/extra.csv",
    "logs/{metrics.jsonl,worker.out}",
    "summary.json",
]


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def make(*paths, root="out"):
    for path in paths:
        Path(root, path).parent.mkdir(parents=True, exist_ok=True)
        Path(root, path).write_bytes(b"\0")


def expanded(globs):
    return [path for glob in globs for path in expand_braces(glob)]


def passing_draft(root="out", output="round/artifacts.yaml"):
    result = init(root, repo="lab/data", output=output)
    check(output, strict=True)
    plan(output)
    return result, load_manifest(output)


def destination(manifest, path):
    if any(rule.matches(path) for rule in manifest.ignores):
        return "ignored"
    return next((a.chain.repos[0].id for a in manifest.artifacts if a.matches(path)), "undeclared")


def test_a_sweep_gets_a_short_draft_that_fits_further_cells():
    make(*expanded(SWEEP))
    result, manifest = passing_draft()
    expected = {
        "new_seed7/train/adapter/adapter_model.safetensors": "lab/data-models",
        "new_seed7/train/adapter/checkpoint-50/optimizer.pt": "lab/data-models",
        "new_seed7/train/raw_completions.json": "lab/data",
        "new_seed7/train/eval.json": "lab/data",
        "new_seed7/train/train.log": "lab/data",
        "logs/worker.out": "lab/data",
        "logs/metrics.jsonl": "lab/data",
        "new_seed7/train/activations.npz": "undeclared",
    }
    assert {path: destination(manifest, path) for path in expected} == expected
    assert len(result.text.splitlines()) <= 50
    assert (manifest.discards, result.warnings) == ((), [])


@pytest.mark.parametrize("lost", ["adapter/adapter_model.safetensors", "eval.json", "raw_completions.json"])
def test_a_cell_that_lacks_what_all_held_fails(lost):
    make(*expanded(SWEEP))
    passing_draft()
    os.remove(f"out/tutor_seed2/train/{lost}")
    with pytest.raises(UploaderError, match=f"tutor_seed2/train/{lost}"):
        plan("round/artifacts.yaml")


def test_the_commented_discard_works_only_once_it_is_filled_in():
    make(*expanded(SWEEP))
    result, _ = passing_draft()
    uncommented = re.sub(r"(?m)^# (?=discard| )", "", result.text)
    result.path.write_text(uncommented)
    with pytest.raises(UploaderError, match="`reason` has no value"):
        check(result.path)
    result.path.write_text(re.sub(r"(?m)(reason|regen_recipe):$", r"\1: x", uncommented))
    check(result.path, strict=True)
    plan(result.path)
    assert load_manifest(result.path).discards[0].matches("a/checkpoint-9/optimizer.pt")


@pytest.mark.parametrize(
    ("globs", "models", "data"),
    [
        (["{config.json,model.safetensors}", "eval/a.json"], "model.safetensors", "eval/a.json"),
        (["runs/{a,b,c}/model.safetensors", "eval/a.json"], "runs/d/model.safetensors", "eval/b.json"),
        (["{a,b,c,d,e}/model.safetensors", "eval/a.json"], "e/model.safetensors", "eval/a.json"),
        (["s{1,2}/{adapter_config.json,eval/a.json}"], "s3/adapter_config.json", "s3/eval/a.json"),
        (["r/checkpoint-1/optimizer.pt", "r/acts.safetensors"], "r/checkpoint-2/a.pt", "r/acts.safetensors"),
    ],
)
def test_model_folders_are_told_from_data(globs, models, data):
    make(*expanded(globs))
    _, manifest = passing_draft()
    assert (destination(manifest, models), destination(manifest, data)) == ("lab/data-models", "lab/data")


@pytest.mark.parametrize(
    "name",
    [
        "[1]",
        "{a,b}",
        "${X}",
        "!x",
        "~",
        " a ",
        "a: b #c",
        '"',
        "*",
        "null",
        "007",
        "日本\u3000語",
        "[phase=x]",
    ],
)
def test_strange_names_stay_text(name):
    make(f"{name}/{name}", f"c1/{name}/adapter_config.json", f"c2/{name}/{name}", f"{name}.{name}")
    result, _ = passing_draft()
    assert result.warnings == []


def test_links_pipes_and_private_files():
    make("a/x.json", ".env", ".git/HEAD", ".cache/x.json")
    make("big.npz", root="elsewhere")
    os.symlink("../elsewhere", "out/linked")
    os.symlink("gone", "out/dangling")
    os.symlink("..", "out/a/up")
    os.mkfifo("out/pipe")
    result = init("out", repo="lab/data", output="m.yaml")
    manifest = load_manifest("m.yaml")
    assert [(warning.kind, warning.path) for warning in result.warnings] == [("link", "linked")]
    assert (destination(manifest, "linked"), "follow_symlinks" in result.text) == ("undeclared", False)
    assert {destination(manifest, path) for path in (".env", "dangling", "a/up", "pipe")} == {"ignored"}


def test_a_result_that_cannot_be_uploaded_is_named_and_not_given_up():
    make("a\nb.json", "ok.json")
    result = init("out", repo="lab/data", output="m.yaml")
    assert [(warning.kind, warning.path) for warning in result.warnings] == [("unsafe-name", "a\nb.json")]
    assert destination(load_manifest("m.yaml"), "a\nb.json") == "lab/data"


@pytest.mark.parametrize(
    ("root", "cached"),
    [("out", ".cache/hub/raw_completions/x.json"), ("raw_completions/run", "a/.cache/x.json")],
)
def test_completions_in_a_cache_are_exempted_with_a_warning(root, cached):
    make(cached, "raw_completions/y.json", root=root)
    os.symlink("x.json", Path(root, cached).with_name("linked.json"))
    result, manifest = passing_draft(root)
    assert [warning.kind for warning in result.warnings] == ["exempted"]
    assert manifest.always_upload_exempt.patterns == ("**/.cache/**",)
    assert destination(manifest, "raw_completions/y.json") == "lab/data"


def test_only_many_small_files_are_packed():
    make(*(f"judge/{number}.json" for number in range(2001)), "summary.json")
    _, manifest = passing_draft()
    assert [(a.name, a.pack) for a in manifest.artifacts[1:]] == [("judge", True), ("results", False)]


@pytest.mark.parametrize("root", ["out", "~$HOME {x}"])
@pytest.mark.parametrize("output", ["m.yaml", "a/b/artifacts.yaml", "ROOT/artifacts.yaml"])
def test_root_is_right_wherever_the_draft_is_written(root, output):
    make("a.json", root=root)
    _, manifest = passing_draft(root, output.replace("ROOT", root))
    assert resolve_roots(manifest) == {"": Path(root).absolute()}


def test_stdout_holds_the_draft_alone_and_can_be_saved_anywhere():
    make("sub/a.json")
    Path("out/artifacts.yaml").touch()
    result = cli_runner().invoke(command, ["out"])
    assert "placeholder" in result.stderr
    Path("out/artifacts.yaml").write_text(result.stdout)
    assert plan("out/artifacts.yaml").verdict == check("out", strict=True).verdict == "PASS"


def test_a_starter_passes_check_and_points_at_the_schema():
    result = init(repo="https://huggingface.co/datasets/lab/d", model_repo="lab/m", output="sweep_3/")
    check(result.path, strict=True)
    manifest = load_manifest(result.path)
    assert (manifest.round, [chain.repos[0].id for chain in manifest.chains]) == (
        "sweep_3",
        ["lab/d", "lab/m"],
    )
    assert result.text.startswith("# yaml-language-server: $schema=file://")
    assert result.text.splitlines()[0].endswith("/schema/artifacts.schema.json")


@pytest.mark.parametrize(
    ("arguments", "exit_code"),
    [
        (["-o", "mine"], 2),
        (["--round", "a/b"], 2),
        (["--repo", "x"], 2),
        (["absent"], 4),
        (["-o", "mine/x"], 4),
    ],
)
def test_refusals_leave_files_alone(arguments, exit_code):
    Path("mine").write_text("mine")
    result = cli_runner().invoke(command, arguments)
    assert (result.exit_code, result.stdout, Path("mine").read_text()) == (exit_code, "", "mine")


def test_model_folders_that_repeat_get_one_rule_with_a_prefix_for_each_cell():
    make(*expanded(["{a,b,c}_seed{1,2}/{adapter/adapter_config.json,merged/model.safetensors}"]))
    _, manifest = passing_draft()
    _, adapter, merged = manifest.artifacts
    assert adapter.path_in_repo("new_seed7/adapter/x") == "round/adapter/new_seed7/x"
    assert merged.path_in_repo("a_seed1/merged/x") == "round/merged/a_seed1/x"


def test_several_folders_become_several_roots():
    make("c1/adapter/adapter_config.json", "c2/adapter/adapter_config.json", root="work/my models")
    make("a.json", root="one/evals")
    make("b.json", root="two/evals")
    folders = {"my_models": "work/my models", "one_evals": "one/evals", "two_evals": "two/evals"}
    result, manifest = passing_draft(list(folders.values()))
    assert resolve_roots(manifest) == {name: Path(folder).absolute() for name, folder in folders.items()}
    assert destination(manifest, "my_models/c3/adapter/x") == "lab/data-models"
    assert (plan(result.path).matched, result.warnings) == (4, [])
    assert cli_runner().invoke(command, ["one", "one/evals"]).exit_code == 2


def test_several_empty_folders_get_a_starter():
    for folder in "ab":
        os.mkdir(folder)
    check(init(["a", "b"], repo="lab/data", output="m.yaml").path, strict=True)


def track(*paths):
    make(*paths)
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", "--", *(f"out/{path}" for path in paths)], check=True)


def test_tracked_files_stay_in_git_but_for_completions_and_models():
    at_home = ["figures/a.png", "figures/sub/b.pdf", "evals/c1/scores.json", "table.csv"]
    for_the_hub = ["figures/raw_completions.json", "m/adapter_config.json"]
    track(*at_home, *for_the_hub)
    make(*(untracked := ["evals/c1/acts.npz", "m/adapter_model.safetensors", "new.csv"]))
    result, manifest = passing_draft()
    assert manifest.in_git[0].files.patterns == ("evals/**/*.json", "figures/**", "table.csv")
    assert (all(map(Rules(manifest).declaring, for_the_hub + untracked)), result.warnings) == (True, [])


def test_tracked_folders_that_repeat_get_one_glob():
    track(*expanded(["{a,b,c}/figures/x.png"]))
    make(*expanded(["{a,b,c}/samples/x.png"]))
    assert passing_draft()[1].in_git[0].files.patterns == ("*/figures/**",)


def test_a_tree_that_is_all_in_git_still_gets_a_draft_that_passes():
    track("a.png")
    make("run.log", ".cache/completions.json")
    assert passing_draft()[1].in_git[0].matches("a.png")


def test_where_git_cannot_tell_the_files_are_uploaded_with_a_warning():
    make("a.png", ".git")
    result, manifest = passing_draft()
    assert ([warning.kind for warning in result.warnings], manifest.in_git) == (["git"], ())
