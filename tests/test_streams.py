"""Output that fails, in whatever way, changes neither the work nor the exit code."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

import uploader
from tests.support import data_files, texts

# The program, with less patience for a pipe that nobody reads.
UPLOADER = """
import uploader.cli.main as main, uploader.streams as streams
main.STDOUT_PATIENCE_SECONDS = streams.STDERR_PATIENCE_SECONDS = 0.2
main.main()
"""
TAKE_OVER = "import os, sys; from uploader import streams; streams.take_over()\n"


def python(program, *arguments, redirect="", **popen):
    command = ["sh", "-c", f'exec "$@" {redirect}', "sh", sys.executable, "-c", program, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, **(pipes | popen))


def ended(process):
    try:
        stdout, stderr = process.communicate(timeout=100)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


@contextlib.contextmanager
def full_pipe(*, blocking=True):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, blocking)
    with open(reader, "rb") as reading, open(writer, "wb") as writing:
        yield reading, writing


@pytest.fixture(params=["closed", "full disk", "broken pipe", "unread pipe"])
def failing(request):
    """Arguments for `python` under which both streams fail."""
    redirects = {"closed": "<&- >&- 2>&-", "full disk": ">/dev/full 2>&1"}
    if request.param in redirects:
        yield {"redirect": redirects[request.param]}
        return
    with full_pipe() as (reader, writer):
        if request.param == "broken pipe":
            reader.close()
        yield {"stdout": writer, "stderr": writer}


@pytest.mark.hub
def test_every_manifest_is_uploaded(hub, pod, failing):
    first, second = pod(texts(1)), pod(texts(1), round="s")
    assert ended(python(UPLOADER, "apply", "-v", first.manifest, second.manifest, **failing)).returncode == 0
    assert data_files(hub) == ["r/a/0000.json", "s/a/0000.json"]
    assert first.resolved()["complete"]
    assert second.resolved()["complete"]


def test_a_failure_keeps_its_exit_code(tmp_path, failing):
    (tmp_path / "run.log").write_text("[phase=done]\n")
    (tmp_path / "artifacts.yaml").write_text("version: 1\n")
    runs = [["watch", tmp_path / "run.log"], ["verify", "--nonsense"], ["verify", tmp_path, "--json"]]
    processes = [python(UPLOADER, *words, **failing) for words in runs]
    assert [ended(process).returncode for process in processes] == [0, 2, 3]


@pytest.mark.hub
def test_a_python_script_uploads_and_exits_0(hub, pod, failing):
    program = "import sys, uploader.streams; uploader.streams.STDERR_PATIENCE_SECONDS = 0.2\n"
    program += "uploader.apply(sys.argv[1])"
    assert ended(python(program, pod(texts(1)).manifest, **failing)).returncode == 0
    assert data_files(hub) == ["r/a/0000.json"]


def test_no_file_takes_the_number_of_a_closed_stream():
    program = TAKE_OVER + "assert sys.stdin.read() == '' and os.get_inheritable(2)\n"
    program += "os._exit(os.open(os.devnull, os.O_RDONLY))"
    assert ended(python(program, redirect="<&- >&- 2>&-")).returncode == 3


def test_a_lost_result_is_mentioned_unless_its_reader_left(pod):
    manifest = pod().manifest
    run = ended(python(UPLOADER, "check", manifest, redirect=">/dev/full"))
    assert (run.returncode, run.stderr.count(b"stdout is incomplete (No space left on device)")) == (0, 1)
    with full_pipe() as (reader, writer):
        run = ended(python(UPLOADER, "verify", "--nonsense", "--json", stdout=writer))
        assert b"stdout is incomplete (nothing reads it)" in run.stderr
        reader.close()
        run = ended(python(UPLOADER, "check", manifest, stdout=writer))
        assert (run.returncode, run.stderr) == (0, b"")


def test_a_stuck_stderr_does_not_hold_up_the_result(pod):
    with full_pipe() as (_, writer):
        run = ended(python(UPLOADER, "-v", "check", pod().manifest, "--json", stderr=writer))
    assert json.loads(run.stdout)["verdict"] == "PASS"


@pytest.mark.parametrize("blocking", [True, False])
def test_a_command_that_only_prints_waits_for_a_slow_reader(blocking):
    with full_pipe(blocking=blocking) as (reader, writer):
        process = python(UPLOADER, "init", stdout=writer)
        writer.close()
        assert process.stderr.readline().startswith(b"warning")
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.6)
        assert b"\nartifacts:" in reader.read()
    assert ended(process).returncode == 0


def test_a_signal_ends_the_wait_for_a_reader():
    with full_pipe() as (_, writer):
        process = python(UPLOADER, "init", stdout=writer)
        process.stderr.readline()
        process.send_signal(signal.SIGTERM)
        assert ended(process).returncode == 143


def test_one_log_keeps_the_order_of_both_streams_and_any_encoding_prints():
    program = TAKE_OVER + "for n in range(500): print(n, '\\u4e16', file=(sys.stdout, sys.stderr)[n % 2])"
    run = ended(python(program, redirect="2>&1", env=os.environ | {"PYTHONIOENCODING": "latin-1:strict"}))
    assert run.stdout.decode().splitlines() == [f"{n} \\u4e16" for n in range(500)]


def test_a_log_that_falls_far_behind_loses_lines_and_says_so():
    program = TAKE_OVER + "streams.MOST_WAITING_LINES, streams.STDERR_PATIENCE_SECONDS = 10, 100\n"
    program += "for n in range(5000): sys.stderr.write('line\\n')\nprint('written')"
    with full_pipe() as (reader, writer):
        process = python(program, stderr=writer)
        writer.close()
        assert process.stdout.readline() == b"written\n"
        log = reader.read()
    assert ended(process).returncode == 0
    assert 10 <= log.count(b"line\n") < 5000
    assert log.endswith(b"some lines are left out here, because they were not read in time\n")


@pytest.mark.hub
def test_a_callback_that_raises_is_mentioned_once_and_still_called(hub, pod, tmp_path, capsys):
    lines = []

    def say(line):
        lines.append(line)
        raise RuntimeError("no widget")

    assert uploader.apply(pod(texts(1)).manifest, say=say).complete
    assert len(lines) > 1
    assert capsys.readouterr().err == "uploader: `say` raised RuntimeError('no widget'); the work goes on\n"
    (tmp_path / "run.log").write_text("[phase=done]\n")
    assert uploader.watch(tmp_path / "run.log", say=say).verdict == "OK"
    assert lines[-1] == "uploader: the phase is done"
