"""Jobs for `run` that are the same command on every pod, and do what a test tells them, step by step."""

import os
import signal
import sys
import time

from tests.support import tree

# Each line of its input is a statement. The working folder is the pod's.
OBEDIENT = """
import os, pathlib, shutil, subprocess, sys
def write(files):
    for path, content in files.items():
        pathlib.Path("out", path).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path("out", path).write_bytes(content)
for line in sys.stdin:
    exec(line)
    print("done", flush=True)
"""


class Job:
    """An `uploader run` in a process of its own. `word` makes it another command."""

    def __init__(self, machine, *flags, word="train", every=0.1):
        self._machine, self._log = machine, machine.folder / f"log-{time.monotonic_ns()}"
        self._released = self._log.with_suffix(".released")
        options = ["--every", every, "--settle", 0, "--grace", 20, "--release", f"mkdir {self._released}"]
        with open(self._log, "w") as log:
            line = ["run", "--verbose", *options, *flags, "--", sys.executable, "-c", OBEDIENT, word]
            self._process = machine.start(*line, stderr=log, cwd=machine.folder)

    @property
    def said(self):
        return self._log.read_text()

    @property
    def has_released(self):
        return self._released.exists()

    def do(self, statement="pass"):
        print(statement, file=self._process.stdin, flush=True)
        assert self._process.stdout.readline() == "done\n", self.said
        return self

    def write(self, files):
        return self.do(f"write({files!r})")

    def saved(self):
        """Wait for a pass that began after this moment."""
        passes, deadline = self.said.count("a pass sent "), time.monotonic() + 60
        while self.said.count("a pass sent ") < passes + 2:
            assert time.monotonic() < deadline, self.said
            assert self._process.poll() is None, self.said
            time.sleep(0.02)
        return self

    def ends(self, expect=0, status=0):
        self._process.communicate(f"exit({status})\n", timeout=100)
        assert self._process.returncode == expect, self.said
        assert expect == 0 or not self.has_released
        return self

    def is_refused(self):
        """The command has not started, since that would have answered."""
        before = tree(self._machine.root)
        stdout, _ = self._process.communicate("pass\n", timeout=100)
        assert (self._process.returncode, stdout, "other-attempt" in self.said) == (6, "", True), self.said
        assert (tree(self._machine.root), self.has_released) == (before, False)
        return self

    def starts_nothing(self):
        stdout, _ = self._process.communicate("pass\n", timeout=100)
        assert (self._process.returncode, stdout, "already finished" in self.said) == (0, "", True), self.said
        return self

    def is_preempted(self):
        self.do()
        self._process.terminate()
        self._process.wait(timeout=100)
        self._process.communicate()
        assert self._process.returncode == 143, self.said

    def is_killed(self):
        """The command ends too, with its input."""
        self.do("pathlib.Path('pid').write_text(str(os.getpid()))")
        self._process.kill()
        os.kill(int((self._machine.folder / "pid").read_text()), signal.SIGKILL)
        self._process.communicate(timeout=100)
