import pytest

from uploader.idle import gpus
from uploader.idle.monitor import IdleMonitor
from uploader.idle.spell import IdleSettings


def monitor(say, phase="upload", **settings):
    settings = IdleSettings(interval=0.01, idle_after=0.02, **settings)
    return IdleMonitor(settings, phase=lambda: phase, remaining=lambda: "12 files (3.1 GB)", say=say)


@pytest.mark.usefixtures("idle_gpus")
def test_idle_gpus_are_printed_and_pushed(bot, eventually):
    lines = []
    with monitor(lines.append, gpu_price=44):
        eventually(lambda: bot.received)
    assert lines[0] == bot.received[0][1]["text"]
    assert "2 GPUs idle" in lines[0]
    assert "Left to upload: 12 files (3.1 GB)" in lines[0]


@pytest.mark.usefixtures("idle_gpus")
def test_a_log_that_cannot_be_written_does_not_stop_the_push(bot, eventually):
    def say(line):
        raise BrokenPipeError

    with monitor(say):
        eventually(lambda: bot.received)
    assert "[gpu-idle-escalation]" in bot.received[0][1]["text"]


@pytest.mark.parametrize(
    ("script", "complaints"),
    [("echo 0; echo 80", 0), ("echo 0; echo 0; echo '[N/A]'", 1), ("echo 0; echo 0; exit 9", 1)],
)
def test_busy_or_unreadable_gpus_do_not_escalate(program, tmp_path, eventually, script, complaints):
    calls = tmp_path / "calls"
    calls.touch()
    program("nvidia-smi", f"echo >> '{calls}'; {script}")
    lines = []
    with monitor(lines.append) as watching:
        eventually(lambda: len(calls.read_text()) > 5)
    assert watching.escalations == []
    assert len(lines) == complaints


def test_sampling_goes_on_after_nvidia_smi_hung(program, tmp_path, eventually, monkeypatch):
    monkeypatch.setattr(gpus, "TIMEOUT_SECONDS", 0.1)
    program("nvidia-smi", f"[ -e '{tmp_path}/well' ] || sleep 300; echo 0; echo 0")
    lines = []
    with monitor(lines.append) as watching:
        eventually(lambda: lines)
        monkeypatch.setattr(gpus, "TIMEOUT_SECONDS", 2)
        (tmp_path / "well").touch()
        eventually(lambda: watching.escalations)
    assert "nvidia-smi did not finish in time" in lines[0]


def test_leaving_kills_a_hung_nvidia_smi(program, hang, eventually, monkeypatch):
    monkeypatch.setattr(gpus, "TIMEOUT_SECONDS", 300)
    program("nvidia-smi", hang.script)
    lines = []
    with monitor(lines.append):
        eventually(hang.started)
    eventually(hang.gone)
    assert lines == []


@pytest.mark.usefixtures("idle_gpus")
def test_leaving_kills_a_hung_notifier(program, hang, bot, eventually):
    bot.reply = None
    lines = []
    with monitor(lines.append, notify_cmd=program("tell", hang.script)):
        eventually(hang.started)
    eventually(lambda: hang.gone() and len(lines) == 3)
    assert "--notify-cmd did not finish" in lines[1]
