"""Who gets a signal, with real processes."""

import shlex
import signal
import sys
import time
from contextlib import closing

import pytest

from uploader.job.process import JobProcess

# It notes each signal, and ends a moment after the first.
COUNTER = """
import pathlib, signal, time
signals = []
for number in (signal.SIGTERM, signal.SIGINT):
    signal.signal(number, lambda number, frame: signals.append(number))
pathlib.Path("ready").touch()
while not signals and time.process_time() < 30:
    time.sleep(0.01)
time.sleep(0.5)
print("saved", flush=True)
pathlib.Path("signals").write_text(str(len(signals)))
"""
FORWARDER = """
import signal, subprocess, sys
child = subprocess.Popen(sys.argv[2:], start_new_session=True)
def forward(number, frame):
    child.terminate()
    if sys.argv[1] == "leaves":
        sys.exit()
signal.signal(signal.SIGTERM, forward)
child.wait()
"""
TRAIN = shlex.join([sys.executable, "-c", COUNTER])
LAUNCH = shlex.join([sys.executable, "-c", FORWARDER])

LINES = {
    "alone": (f"exec {TRAIN}", signal.SIGTERM),
    "under a shell": (f"{TRAIN}; true", signal.SIGTERM),
    "under a shell that waits on SIGINT": (f"{TRAIN}; true", signal.SIGINT),
    "under two shells": (f"sh -c {shlex.quote(TRAIN + '; true')}; true", signal.SIGTERM),
    "under a shell that cleans up": (f"trap true EXIT; {TRAIN}; true", signal.SIGTERM),
    "under an inner shell that does": (
        f"bash -c {shlex.quote(f'trap true EXIT; {TRAIN}; true')}; true",
        signal.SIGTERM,
    ),
    "under a shell that forwards it": (f"trap 'kill $!' TERM; {TRAIN} & wait", signal.SIGTERM),
    "under a shell whose trap has to wait": (f"trap true EXIT INT TERM; {TRAIN}; true", signal.SIGTERM),
    "behind a shell that only cleans up": (f"trap true EXIT; {TRAIN} & wait", signal.SIGTERM),
    "before tee": (f"{TRAIN} | tee log", signal.SIGTERM),
    "behind a pipe": (f"yes | {TRAIN}", signal.SIGTERM),
    "under a launcher": (f"exec {LAUNCH} waits {TRAIN}", signal.SIGTERM),
    "under a launcher that leaves": (f"exec {LAUNCH} leaves {TRAIN}", signal.SIGTERM),
    "under a launcher in a script": (f"{LAUNCH} leaves {TRAIN}; true", signal.SIGTERM),
    "left behind by its command": (f"setsid {TRAIN} &", signal.SIGTERM),
}


@pytest.mark.parametrize(("line", "number"), LINES.values(), ids=LINES)
def test_a_trainer_gets_the_signal_once(tmp_path, monkeypatch, line, number):
    monkeypatch.chdir(tmp_path)
    with closing(JobProcess.start(["bash", "-c", line], tmp_path / "notes", None)) as job:

        def wait_until(condition):
            deadline = time.monotonic() + 20
            while not condition():
                assert time.monotonic() < deadline
                job.look_after()
                time.sleep(0.02)

        try:
            wait_until((tmp_path / "ready").exists)
            job.pass_on(number, is_ending=True)
            wait_until(lambda: not job.members())
        finally:
            job.signal_all(signal.SIGKILL)
    assert (tmp_path / "signals").read_text() == "1"
