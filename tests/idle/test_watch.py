import threading

import pytest
from click.testing import CliRunner

from uploader.cli.watch import command
from uploader.commands.watch import watch


def test_a_run_is_followed_from_before_its_log_exists_to_done(program, tmp_path, eventually):
    program("nvidia-smi", "echo 0; echo 0")
    log, lines, results = tmp_path / "run.log", [], []

    def follow():
        results.append(watch(log, cpu_phase="*upload*,judge", interval=0.01, idle_after=0, say=lines.append))

    def announce(text, expected):
        with log.open("a") as file:
            file.write(text)
        eventually(lambda: any(expected in line for line in lines))

    threading.Thread(target=follow, daemon=True).start()
    eventually(lambda: lines)
    announce("[phase=train]\n", "the phase is train")
    announce("[phase=judge n=3]\n", "in phase judge")
    announce("[phase=upload]\nuploader: 1/2 files verified; left to upload: 1 file (5 B)\n", "1 file (5 B)")
    announce("[phase=done]\n", "the phase is done")
    eventually(lambda: results)

    assert "waiting for the log" in lines[0]
    assert {escalation["phase"] for escalation in results[0].to_json()["escalations"]} == {"judge", "upload"}
    assert not any("[phase=" in line for line in lines)


@pytest.mark.usefixtures("idle_gpus")
def test_the_command_reads_its_options_from_the_environment(program, tmp_path):
    log = tmp_path / "run.log"
    log.write_text("[phase=final_upload]\n")
    finish = program("finish", f"echo '[phase=done]' >> '{log}'")
    env = {"UPLOADER_IDLE_AFTER": "0", "UPLOADER_GPU_PRICE": "44", "UPLOADER_NOTIFY_CMD": finish}
    result = CliRunner().invoke(command, [str(log), "--interval", "0.01"], env=env)
    assert result.exit_code == 0
    assert "2 GPUs idle for 0.0 s in phase final_upload. $0.00 burnt so far at $44.00" in result.output


def test_without_nvidia_smi_it_warns_and_passes(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "run.log").write_text("[phase=done]")
    result = watch(tmp_path / "run.log")
    assert (result.verdict, [warning.kind for warning in result.warnings]) == ("OK", ["no-gpu"])
    assert "nvidia-smi is not on PATH" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments", [["."], ["-"], ["x.log", "--cpu-phase", ","], ["x.log", "--interval", "0"]]
)
def test_wrong_usage_exits_2(arguments):
    result = CliRunner().invoke(command, arguments)
    assert result.exit_code == 2
    assert "error[usage]" in result.output


def test_help_has_an_example_and_no_marker():
    text = CliRunner().invoke(command, ["--help"]).output
    assert "uploader watch run.log" in text
    assert "[phase=" not in text
