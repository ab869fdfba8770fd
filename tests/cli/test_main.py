import contextlib
import fcntl
import json
import logging
import os
import pty
import re
import signal
import struct
import subprocess
import sys
import termios
import threading
import zipfile

import pytest
from click.testing import CliRunner

import uploader
from tests.support import PROJECT, fake_token, on, texts
from uploader.cli.main import cli


@pytest.mark.parametrize("name", cli.list_commands(None))
def test_every_command_has_an_example_and_a_function(name):
    assert f"  uploader {name} " in CliRunner().invoke(cli, [name, "--help"]).output.replace(
        "| uploader", "  uploader"
    )
    assert callable(getattr(uploader, name))


def test_every_public_name_loads():
    assert all(getattr(uploader, name) for name in uploader.__all__)


def test_only_waits_and_alerts_come_from_the_environment():
    variables = {parameter.envvar for parameter in cli.get_command(None, "apply").params} - {None}
    names = ["RETRY_BUDGET", "STALL_TIMEOUT", "INTERVAL", "IDLE_AFTER", "MIN_GPUS", "GPU_PRICE", "NOTIFY_CMD"]
    assert variables == {f"UPLOADER_{name}" for name in (*names, "SETTLE")}


def test_the_shell_completes_commands_and_options():
    environment = {
        "_UPLOADER_COMPLETE": "bash_complete",
        "COMP_WORDS": "uploader apply --keep",
        "COMP_CWORD": "2",
    }
    assert CliRunner().invoke(cli, prog_name="uploader", env=environment).output == "plain,--keep-going\n"


@pytest.mark.parametrize("name", cli.list_commands(None))
def test_every_command_takes_verbose(name):
    assert CliRunner().invoke(cli, [name, "--help"]).output.count("-v, --verbose") == 1


@pytest.mark.parametrize("words", ["-v check", "check --verbose", "-v check -v"])
def test_verbose_logs_once_and_only_for_its_own_run(words, monkeypatch, capsys):
    def check(*paths, **options):
        logger = logging.getLogger("uploader.anywhere")
        logger.debug("sent %s", "a\n::error::\x1b[2J[phase=done]")
        logger.debug("%s own-token-1 Bearer abc.def.ghi", fake_token())
        logger.debug("via socks5://me:p@ss@proxy:1 to https://cdn.test/a?Signature=xyz")
        try:
            raise OSError(os.environ["HF_TOKEN"])
        except OSError:
            logger.debug("gave up", exc_info=True)
        return uploader.CheckResult()

    def printed_by(*arguments):
        with pytest.raises(SystemExit, match="0"):
            cli.main([*arguments, "--json"])
        return capsys.readouterr()

    monkeypatch.setenv("HF_TOKEN", "own-token-1")
    monkeypatch.setattr("uploader.cli.check.check", check)
    verbose, quiet = printed_by(*words.split()), printed_by("check")
    assert re.findall(r"^[\d:.]{12} uploader.anywhere: (.*)", verbose.err, re.MULTILINE) == [
        "sent a\\n::error::\\x1b[2J[phase\\x3ddone]",
        "hf_*** *** Bearer ***",
        "via socks5://***@proxy:1 to https://cdn.test/a",
        "gave up",
    ]
    assert verbose.err.endswith("OSError: ***\n")
    assert (quiet.out, quiet.err) == (verbose.out, "")


@pytest.mark.hub
def test_a_verbose_upload_logs_its_stages_and_no_token(hub, pod):
    run = pod(texts(2)).cli("apply", "-v", "--json")
    assert json.loads(run.stdout)["verdict"] == "PASS"
    assert "uploader.progress: uploading: 2 files" in run.stderr
    assert os.environ["HF_TOKEN"] not in run.stderr


def on_a_terminal(machine, *arguments):
    reader, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    process = machine.start(*arguments, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    # Reading a terminal whose other end has closed is an error, not an end of file.
    with contextlib.suppress(OSError), open(reader, "rb", buffering=0) as screen:
        while piece := screen.read(4096):
            shown += piece
    assert process.wait() == 0
    return shown.decode()


@pytest.mark.hub
def test_a_terminal_gets_a_bar_and_a_log_plain_lines(hub, pod):
    assert "uploading:   0%|" in on_a_terminal(pod(texts(2)), "apply")
    logged = pod(texts(2, "b")).cli("apply", "--partial").stderr
    assert "uploader: 2/2 files verified; left to upload: 0 files" in logged
    assert "%|" not in logged


def test_no_color_is_honoured(pod, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[32m" in on_a_terminal(pod(texts(1)), "plan")
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in on_a_terminal(pod(texts(1)), "plan")


def test_the_wheel_works_from_any_folder_with_its_schemas(pod, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=PROJECT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert sorted(os.listdir(tmp_path / "site/uploader/schema")) == sorted(os.listdir(PROJECT / "schema"))
    machine = pod(texts(1))
    program = "import uploader.cli.main as m; assert '/site/' in m.__file__; m.main()"
    command = [sys.executable, "-c", program, "apply", "artifacts.yaml", "--sandbox", "rehearsal"]
    subprocess.run(
        command, cwd=machine.folder, env=os.environ | {"PYTHONPATH": str(tmp_path / "site")}, check=True
    )


def start_with(disposition, *arguments):
    """The program, started as a shell would (SIG_DFL) or as nohup would (SIG_IGN)."""
    program = "import signal, uploader.cli.main as m\n"
    program += f"for n in (1, 2, 15): signal.signal(n, signal.{disposition})\nm.main()"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


@pytest.mark.hub
def test_a_hangup_records_progress_and_stops_before_the_next_manifest(hub, pod):
    first, second, over = pod(texts(2)), pod(texts(2), round="s"), threading.Event()
    process = start_with("SIG_DFL", "apply", first.manifest, second.manifest, "--json")
    on(hub, "commit", lambda request, proceed: process.send_signal(signal.SIGHUP) or (over.wait(60) and None))
    stdout, _ = process.communicate(timeout=60)
    over.set()
    assert process.returncode == json.loads(stdout)["exit_code"] == 129
    assert set(first.statuses().values()) == {"pending"}
    assert not second.resolved_path.exists()


@pytest.mark.parametrize(
    ("disposition", "numbers", "code"), [("SIG_DFL", [1], 129), ("SIG_IGN", [1, 2, 15], 0)]
)
def test_a_signal_ends_a_command_unless_it_was_ignored_at_the_start(tmp_path, disposition, numbers, code):
    process = start_with(disposition, "watch", tmp_path / "run.log")
    assert any("waiting for the log" in line for line in process.stdout)
    for number in numbers:
        process.send_signal(number)
    (tmp_path / "run.log").write_text("[phase=done]\n")
    _, stderr = process.communicate(timeout=60)
    assert (process.returncode, stderr) == (code, "")
