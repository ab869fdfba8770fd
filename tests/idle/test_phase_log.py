import os
import subprocess
from contextlib import closing

import pytest

from uploader.idle import phase_log
from uploader.idle.phase_log import PhaseLog

PROGRESS = b"uploader: 120/1,425 files verified; left to upload: 1,305 files (681.2 MB)\n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.log"


@pytest.fixture
def log(path):
    with closing(PhaseLog(path)) as log:
        yield log


@pytest.fixture
def append(path, log):
    def append_and_poll(data, to=path):
        with to.open("ab") as file:
            file.write(data)
        log.poll()
        return log.phase

    return append_and_poll


def test_the_last_marker_counts(append):
    assert append(b"no marker yet\n") is None
    assert append(b"[phase=train]\n12:00 \xff\xfe [phase=eval] [phase=upload cell=3]\rmore\n") == "upload"
    assert append(b"[phase=] [phase = x] phase=y\n") == "upload"
    assert append(b"[phase=up\xffload]") == "up\ufffdload"


@pytest.mark.parametrize(
    "line",
    [
        b"+ trap 'echo \"[phase=done]\"' EXIT",
        b"++ announce '[phase=done]'",
        b"+ LAST='[phase=done]'",
        b"+run.sh:3> announce '[phase=done]'",
        b"12:00:01 + trap echo [phase=done] EXIT",
        b"\r 50%|###   | + echo [phase=done]",
        b"(run.sh:3) trap -- 'announce [phase=done]' EXIT",
        b"+ trap '\n  sync\n  echo -e \"[phase=done]\"\n' EXIT",
        b"finish() { echo [phase=done]; }",
        b'    print(f"[phase=done] {1 / 0}")',
        b"+ announce " + b"x" * 1000 + b" [phase=done]",
    ],
)
def test_a_command_that_is_only_shown_is_no_marker(append, line):
    assert append(b"[phase=train]\n" + line + b"\n") == "train"
    assert append(b"more\n") == "train"
    assert append(b"[phase=done]\n") == "done"


@pytest.mark.parametrize(
    "line",
    [
        b"+++ [phase=done] +++",
        b"+12.5s INFO [phase=done]",
        b"2 + 2 = 4 [phase=done]",
        b'{"message": "[phase=done]"}',
        b"the echo task ended [phase=done]",
        b"+ python train.py\r[phase=done]",
    ],
)
def test_output_that_resembles_a_command_still_counts(append, line):
    assert append(line + b"\n") == "done"


@pytest.mark.parametrize("shell", ["sh -x", "sh -v", "bash -x", "bash -xv"])
def test_a_traced_script_is_done_only_when_its_trap_runs(path, log, eventually, shell):
    script = path.with_name("run.sh")
    script.write_text("trap 'echo \"[phase=done]\"' EXIT\nprintf 'wait%s\\n' ing\nread line\n")
    command = [*shell.split(), script]
    with path.open("ab") as file, subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, stderr=file):
        eventually(lambda: "waiting" in path.read_text())
        log.poll()
        assert "[phase=done]" in path.read_text()
        assert log.phase is None
    log.poll()
    assert log.phase == "done"


def test_a_marker_counts_only_once_its_name_is_whole(append):
    assert {append(bytes([byte])) for byte in b"[phase=done_training"} == {None}
    assert append(b"]") == "done_training"


def test_the_log_may_appear_later(log, append):
    with pytest.raises(FileNotFoundError):
        log.poll()
    assert append(b"[phase=train]") == "train"


def test_rotation_loses_neither_the_phase_nor_a_late_marker(path, append):
    append(b"[phase=train]\n")
    rotated = path.rename(path.with_suffix(".1"))
    assert append(b"fresh\n") == "train"
    assert append(b"[phase=upload]\n", to=rotated) == "upload"
    assert append(b"[phase=done]\n") == "done"


@pytest.mark.parametrize("filler", [0, 1000, 5000])
def test_a_truncated_log_is_read_from_its_start(path, append, filler):
    append(b"[phase=train]\n" + b"a" * 1000)
    path.write_bytes(b"[phase=judge]\n" + b"b" * filler)
    assert append(b"") == "judge"


def test_a_huge_log_is_read_from_its_end(path, append):
    path.touch()
    os.truncate(path, 1 << 40)
    assert append(b"[phase=upload]\n") == "upload"


def test_a_marker_is_found_across_blocks(append, monkeypatch):
    monkeypatch.setattr(phase_log, "_BLOCK", 32)
    for filler in range(70):
        assert append(b"[phase=p%d]" % filler + b"." * filler) == f"p{filler}"


def test_what_is_left_belongs_to_the_current_phase(log, append):
    append(PROGRESS + b"[phase=upload]\n" + PROGRESS[:-5])
    assert log.remaining is None
    append(PROGRESS[-5:])
    assert log.remaining == "1,305 files (681.2 MB)"
    append(b"[phase=train]\n")
    assert log.remaining is None


def test_a_fifo_is_refused_without_waiting(path, log):
    os.mkfifo(path)
    with pytest.raises(OSError, match="not a regular file"):
        log.poll()
