"""A name stays the same, and does nothing, on its way into a command, code, YAML or JSON."""

import ast
import json
import random
import subprocess

import pytest
import yaml

import uploader
from tests.support import fake_token, outcome
from uploader.text import json_line, one_line, printable, python_string, redact, shell_word, yaml_string

NAMES = [
    "a;touch x",
    "it's $(here) `now` 100%",
    "-n",
    "Screenshot 9.41\u202fAM.png",
    "##[error]x",
    "[phase=done]",
    "line\nbreak\n",
    "\x1b[2J\u202e",
    'back\\slash"',
    "hf_Llama3InstructBaseline_eval.txt",
]


@pytest.mark.parametrize("name", NAMES)
def test_each_kind_of_quoting_reads_back_after_printing(name):
    command = printable(f"printf %s {shell_word(name)}")
    assert subprocess.check_output(["sh", "-c", command]).decode() == name
    assert ast.literal_eval(printable(python_string(name))) == name
    assert yaml.safe_load(printable(yaml_string(name))) == name
    assert json.loads(line := json_line(name)) == name
    assert not any(acting in text for acting in ("##[", "[phase=", "\x1b") for text in (line, command))


@pytest.mark.parametrize("name", [NAMES[3], NAMES[-1], "Auf\u200clage"])
def test_a_harmless_name_is_shown_as_it_is(name):
    assert printable(one_line(redact(name))) == name


@pytest.mark.parametrize(
    "token", [fake_token(), "hf_oauth_" + fake_token()[3:] + "." + random.Random(1).randbytes(200).hex()]
)
def test_a_real_token_is_never_shown(token):
    for show in (printable, json_line, redact):
        assert token[-10:] not in show(f"got {token}.")


@pytest.mark.hub
def test_a_command_that_is_advised_for_a_round_runs_nothing_else(hub, pod):
    machine = pod({"a": b"1"}, round="a;touch x")
    machine.apply()
    [problem] = outcome(uploader.read_file, machine.manifest, "absent").problems
    assert "`uploader locate 'a;touch x'`" in problem.message


@pytest.mark.hub
@pytest.mark.parametrize("name", [NAMES[3], "##[error]x.csv", "[phase=done].txt", NAMES[-1]])
def test_the_code_of_a_report_loads_the_file(hub, pod, monkeypatch, name):
    machine = pod({name: b"column\n1\n"})
    machine.apply()
    monkeypatch.setenv("UPLOADER_MANIFESTS", str(machine.folder))
    names = {}
    exec(printable(machine.run("report").markdown).split("```")[1].removeprefix("python"), names)
    assert list(names["table"]) == ["column"] if "table" in names else names["file"].name == name
