"""What the manual of the last release shows is still there. More may be."""

import inspect
import sys

import pytest

import uploader
from tests.support import outcome, texts
from uploader.cli.main import cli

HUB = "sandbox retry-budget stall-timeout"
IDLE = "interval idle-after min-gpus gpu-price notify-cmd"
ROUND = f"set resolved {HUB}"
SCOPE = "root only artifact partial require"
# Each is also a keyword of the command's function, where --set is `params`.
FLAGS = {
    "init": "repo output",
    "check": "strict require-manifest",
    "plan": f"set resolved {SCOPE} explain outroot-listing",
    "preflight": f"set {HUB} files repo count census time-limit probe",
    "doctor": "set root live",
    "run": f"{ROUND} {IDLE} root partial require resume resume-only every settle grace release "
    "release-on-failure",
    "apply": f"{ROUND} {IDLE} {SCOPE} keep-going settled settle deadline delete overwrite",
    "watch": f"{IDLE} cpu-phase",
    "verify": f"{ROUND} {SCOPE} outroot-listing deep",
    "close": f"{ROUND} reason",
    "remove": f"{ROUND} reason only artifact yes",
    "status": f"set {HUB} sort strict offline",
    "locate": ROUND,
    "report": ROUND,
    "fetch": f"{ROUND} to only artifact overwrite",
    "cache": "clear",
    "consolidate": f"{HUB} yes commits-per-hour",
    "unpack": f"{HUB} to",
}
ALL = "verdict exit_code problems warnings"
OF_A_ROUND = f"{ALL} manifest round state rehearsal"
JUDGED = f"{OF_A_ROUND} disk matched scope suggested_rule"
SENT = (
    f"{JUDGED} resolved complete sent_files sent_bytes commits created reroutes deleted removed slots_freed "
    "left_files left_bytes"
)
RESTORED = "to written present written_bytes"
FIELDS = {
    "init": f"{ALL} text path",
    "check": f"{ALL} manifests defaults",
    "plan": f"{JUDGED} rules repos commits hub_files explanations uploaded_before",
    "preflight": f"{OF_A_ROUND} user needed probed repos",
    "doctor": f"{ALL} checks guesses scratch_repo",
    "run": f"{SENT} command_exit passes resumed released",
    "apply": SENT,
    "verify": JUDGED,
    "status": f"{ALL} offline rounds",
    "locate": f"{OF_A_ROUND} files",
    "report": f"{OF_A_ROUND} markdown complete",
    "fetch": f"{OF_A_ROUND} {RESTORED}",
    "unpack": f"{ALL} {RESTORED}",
    "cache": f"{ALL} folder files size cleared",
    "consolidate": f"{ALL} dry_run packed shards files_won left estimated_seconds",
    "close": f"{OF_A_ROUND} accepted commits",
    "remove": f"{OF_A_ROUND} dry_run removed slots_freed commits",
}
FIELDS_OF_ROWS = {
    ("preflight", "repos"): "id type files exact max_files room exists chain",
    ("status", "rounds"): "round manifest state files size lfs_size repos params error",
    ("locate", "files"): "round url path status artifact size sha256 repo repo_type revision path_in_repo",
}


@pytest.mark.parametrize("name", FLAGS)
def test_a_command_keeps_its_flags_and_its_function_its_keywords(name):
    flags = {flag for option in cli.get_command(None, name).params for flag in option.opts}
    assert {f"--{flag}" for flag in FLAGS[name].split()} - flags == set()
    assert "--json" in flags or name not in FIELDS
    keywords = {"params" if flag == "set" else flag.replace("-", "_") for flag in FLAGS[name].split()}
    assert keywords - inspect.signature(getattr(uploader, name)).parameters.keys() == set()


@pytest.mark.hub
def test_a_result_keeps_its_fields_in_json_and_as_attributes(hub, pod, tmp_path):
    machine = pod(texts(2))
    arguments = {
        "init": (),
        "cache": (),
        "run": (machine.manifest, [sys.executable, "-c", ""]),
        "fetch": (machine.manifest, tmp_path / "fetched"),
        "unpack": ("lab/data", "r", tmp_path / "unpacked"),
        "consolidate": ("lab/data", "r"),
        "close": (machine.manifest, "enough"),
        "remove": (machine.manifest, "not needed"),
    }
    documents = {}
    for name, fields in FIELDS.items():
        result = outcome(getattr(uploader, name), *arguments.get(name, [machine.manifest]))
        documents[name] = result.to_json()
        assert [f for f in fields.split() if f not in documents[name] or not hasattr(result, f)] == [], name
    for (name, rows), fields in FIELDS_OF_ROWS.items():
        assert set(fields.split()) - documents[name][rows][0].keys() == set(), name


@pytest.mark.hub
def test_the_readers_keep_their_arguments(hub, pod, tmp_path):
    machine = pod({"a/x": b"1"})
    machine.apply()
    assert uploader.read_file(machine.manifest, "a/x") == b"1"
    assert uploader.fetch_file(machine.manifest, "a/x", to=tmp_path / "to").read_bytes() == b"1"
    assert (uploader.fetch_dir(machine.manifest, "a") / "x").read_bytes() == b"1"


def test_an_error_keeps_its_fields(tmp_path):
    (tmp_path / "artifacts.yaml").write_text("version: 1\nrond: r\n")
    with pytest.raises(uploader.UploaderError) as caught:
        uploader.check(tmp_path)
    error = caught.value
    assert (error.exit_code, error.problems) == (3, error.result.problems)
    assert error.problems[0].to_json().keys() >= {
        "kind",
        "path",
        "message",
        "severity",
        "file",
        "line",
        "column",
    }
    assert issubclass(uploader.Interrupted, KeyboardInterrupt)
    assert issubclass(uploader.RoundWarning, Warning)


def test_the_exit_codes_keep_their_numbers():
    names = (
        "OK BUG USAGE INVALID DISK HUB_FAILING HUB_REFUSES HUB_MISMATCH COMMAND_FAILED SIGHUP SIGINT SIGTERM"
    )
    assert [uploader.ExitCode[name] for name in names.split()] == [*range(9), 129, 130, 143]
