"""A draft from one run of a trainer holds for another, with other hosts, times, steps and seeds."""

import os
import shutil
from pathlib import Path

import pytest

import uploader
from tests.support import cli_runner, outcome
from uploader.cli.main import cli
from uploader.manifest.globs import expand_braces
from uploader.manifest.load import load_manifest

PILOT = {"HOST": "3fa9c1d27be4", "TIME": "1700000000", "DAY": "2026-01-05", "MONTH": "Jan05", "SEED": "1"}
PILOT |= {"STEPS": "10", "CLOCK": "12-00-31", "ID": "ab12" * 8, "WORD": "x7kqzp2m", "PARAM": "lr"}
REAL = {"HOST": "gpu-node", "TIME": "1799999999", "DAY": "2026-03-17", "MONTH": "Mar17", "SEED": "42"}
REAL |= {"STEPS": "{500,1000}", "CLOCK": "03-14-15", "ID": "9f" * 16, "WORD": "mnopqrst", "PARAM": "beta"}
EVENTS = "events.out.tfevents.TIME.HOST.71.0"
TOKENIZER = "added_tokens.json,merges.txt,special_tokens_map.json,tokenizer.json,tokenizer_config.json"
MODEL = f"config.json,generation_config.json,model.safetensors,training_args.bin,{TOKENIZER}"
STATE = "optimizer.pt,rng_state.pth,scheduler.pt,trainer_state.json"
LAYOUTS = {
    "Trainer": [
        f"checkpoint-STEPS/{{{MODEL},{STATE}}}",
        f"final/{{{MODEL}}}",
        f"runs/MONTH_CLOCK_HOST/{EVENTS}",
    ],
    "PEFT": [f"seedSEED/checkpoint-STEPS/{{adapter_config.json,adapter_model.safetensors,{STATE}}}"],
    "Lightning": [
        f"lightning_logs/version_SEED/{{hparams.yaml,metrics.csv,{EVENTS}}}",
        "lightning_logs/version_SEED/checkpoints/epoch=SEED-step=STEPS.ckpt",
    ],
    "DeepSpeed": [
        "checkpoints/global_stepSTEPS/{mp_rank_00_model_states,zero_pp_rank_SEED_mp_rank_00_optim_states}.pt",
        "checkpoints/{latest,zero_to_fp32.py}",
    ],
    "orbax": ["ckpt/STEPS/{_CHECKPOINT_METADATA,default/{_METADATA,manifest.ocdbt,ocdbt.process_0/d/ID}}"],
    "Hydra": ["DAY/CLOCK/{.hydra/{config,hydra,overrides}.yaml,train.log,scores.json}"],
    "W&B": [
        "wandb/run-TIME_120031-WORD/{run-WORD.wandb,logs/debug.log}",
        "wandb/run-TIME_120031-WORD/files/{config.yaml,output.log,wandb-metadata.json,wandb-summary.json}",
    ],
    "MLflow": [
        "mlruns/0/meta.yaml",
        "mlruns/0/ID/{meta.yaml,metrics/PARAM,params/PARAM,tags/mlflow.runName}",
    ],
    "TensorBoard": [f"MONTH_CLOCK_HOST/{EVENTS}", "MONTH_CLOCK_HOST/result.json"],
}
WEIGHTS = (".safetensors", ".ckpt", ".pt", ".ocdbt")


@pytest.fixture(autouse=True)
def in_a_workspace(tmp_path, monkeypatch):
    (tmp_path / "workspace").mkdir()
    monkeypatch.chdir(tmp_path / "workspace")


def write(globs, values=REAL):
    shutil.rmtree("out", ignore_errors=True)
    paths = []
    for glob in globs:
        for name, value in values.items():
            glob = glob.replace(name, value)
        paths += expand_braces(glob)
    for path in paths:
        Path("out", path).parent.mkdir(parents=True, exist_ok=True)
        Path("out", path).write_bytes(b"\0")
    return paths


@pytest.mark.parametrize("has_a_pilot", [True, False], ids=["from a pilot", "starter"])
@pytest.mark.parametrize("trainer", LAYOUTS)
def test_a_draft_holds_for_the_real_run(trainer, has_a_pilot):
    if has_a_pilot:
        write(LAYOUTS[trainer], PILOT)
    draft = uploader.init("out" if has_a_pilot else None, round="r", repo="lab/data", output="artifacts.yaml")
    uploader.check(draft.path, strict=True)
    rules = draft.text.partition("\nartifacts:")[2]
    assert [value for name, value in PILOT.items() if len(value) > 2 and value in rules] == []

    paths = write([*LAYOUTS[trainer], "judge_transcripts.log", "db/000003.log"])
    kept = [path for path in paths if not path.endswith("wandb-metadata.json")]
    assert uploader.plan(draft.path).matched == len(kept)
    artifacts = load_manifest(draft.path).artifacts
    for path in kept:
        artifact = next(each for each in artifacts if each.matches(path))
        assert artifact.chain.type == "model" or not path.endswith(WEIGHTS), path
        assert artifact.live or not ("tfevents" in path or path.endswith(".log")), path


def test_a_checkpoint_is_not_whole_without_the_file_that_is_written_last():
    write(LAYOUTS["Trainer"], PILOT)
    uploader.init("out", repo="lab/data", output="artifacts.yaml")
    write(LAYOUTS["Trainer"])
    os.remove("out/checkpoint-1000/trainer_state.json")
    [problem] = outcome(uploader.plan, "artifacts.yaml").problems
    assert "checkpoint-1000/trainer_state.json" in str(problem)


@pytest.mark.parametrize("root", [None, "out"])
def test_a_starter_s_root_starts_at_the_working_folder_and_all_of_a_job_arrives(hub, root):
    draft = uploader.init(root=root, repo="lab/data", output="manifests/sweep/artifacts.yaml")
    paths = write(["final/{config.json,tokenizer.json,README.md}", "train.log", "odd.npy"])
    assert uploader.apply(draft.path).sent_files == len(paths)


def test_two_experiments_in_folders_of_a_common_name_are_two_rounds():
    write(["a.json"])
    first, second = (uploader.init("out", output=name).path for name in ("one.yaml", "two.yaml"))
    assert load_manifest(first).round != load_manifest(second).round


def test_a_suggested_rule_sends_a_model_to_the_model_repo_and_spells_no_date():
    write(["a/adapter_config.json", "scores.json"])
    uploader.init("out", repo="lab/data", output="artifacts.yaml")
    write(["a/adapter_config.json", "scores.json", "DAY/final/adapter_model.safetensors"])
    rule = outcome(uploader.plan, "artifacts.yaml").suggested_rule
    assert ("*/final/*.safetensors" in rule, "models" in rule, "2026" in rule) == (True, True, False)


def test_run_with_no_manifest_says_so():
    result = cli_runner().invoke(cli, ["run", "--", "sh", "train.sh"])
    assert (result.exit_code, "name the manifest" in result.stderr) == (2, True)


def test_a_starter_does_not_pass_a_root_to_which_the_job_wrote_nothing():
    os.mkdir("out")
    uploader.init(repo="lab/data", output="artifacts.yaml")
    assert [problem.kind for problem in outcome(uploader.plan, "artifacts.yaml").problems] == ["missing"]
