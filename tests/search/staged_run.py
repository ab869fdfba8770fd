"""Lets a test play the command of `run`, and say when each pass is made. All else is the product's."""

import itertools
import queue
import signal
from concurrent.futures import Future

import uploader
from tests.support import outcome
from uploader.commands import run as run_module
from uploader.disk import identity_files, open_files
from uploader.job import supervisor
from uploader.processes import Process
from uploader.threads import spawn
from uploader.upload.options import ApplyOptions


class Killed(BaseException):
    pass


class Command:
    """Stands for the job's process."""

    is_orphan = False

    def __init__(self):
        self.exit_status = None

    def status(self):
        return self.exit_status

    def pass_on(self, number, is_ending):
        self.exit_status = -number

    def signal_all(self, number):
        self.exit_status = -number

    def look_after(self):
        pass

    def members(self):
        return []

    def has_had(self, number):
        return False

    def close(self):
        pass


class Stage:
    """Makes runs. Each has a process id of its own, so that one can be killed while the others live."""

    def __init__(self, monkeypatch):
        self.starting, self._dead, self._pids = None, set(), itertools.count(1)
        stage = self

        def holder(files):
            if not hasattr(files, "pid"):
                files.pid = next(stage._pids)
            return identity_files.Holder("here", files.pid, "1", str(files.roots))

        monkeypatch.setattr(identity_files.IdentityFiles, "holder", holder)
        monkeypatch.setattr(identity_files, "process_table", lambda: "here")
        monkeypatch.setattr(identity_files, "process", self._process)
        monkeypatch.setattr(identity_files, "_SILENCE_SECONDS", 0)
        # A staged run shows its life at each step, and not by the clock.
        monkeypatch.setattr("uploader.job.run_start.PULSE_SECONDS", 3600)
        monkeypatch.setattr(run_module, "_check_ahead", lambda *arguments: None)
        monkeypatch.setattr(run_module, "code_of", lambda *arguments: {"git": stage.starting.code})
        monkeypatch.setattr(run_module.JobProcess, "start", lambda *arguments: stage.starting.command)
        monkeypatch.setattr(supervisor.Supervisor, "while_it_runs", lambda self: stage.starting.serve(self))
        monkeypatch.setattr(supervisor, "_POLL_SECONDS", 0.001)
        monkeypatch.setattr(open_files.OpenFiles, "look", classmethod(lambda cls, *arguments: cls()))

    def start(self, manifest, word, code, **options):
        self.starting = StagedRun(self._dead, code)
        self.starting.begin(manifest, word, options)
        return self.starting

    def _process(self, pid):
        return None if pid in self._dead else Process(pid, "uploader", 0, 0, "1")


class StagedRun:
    """`result` is None for as long as its command runs, and after a kill."""

    def __init__(self, dead, code):
        self.code, self.command, self.result, self.has_started = code, Command(), None, False
        self._dead, self._orders, self._ready = dead, queue.SimpleQueue(), Future()

    @property
    def attempt(self):
        return self._supervisor._passes.attempt.attempt.id

    def begin(self, manifest, word, options):
        def run():
            try:
                self.result = outcome(
                    uploader.run, manifest, ["true", word], say=lambda line: None, **options
                )
            except uploader.Interrupted as interrupt:
                self.result = interrupt.result
            except Killed:
                pass

        self._thread = spawn(run)
        self._thread.add_done_callback(lambda _: self._ready.done() or self._ready.set_result(None))
        self._ready.result(60)
        if not self.has_started:
            self._thread.result()

    def serve(self, supervisor):
        self._supervisor, self.has_started = supervisor, True
        self._ready.set_result(None)
        self._orders.get()()

    def show_life(self):
        self._supervisor._passes.attempt.keep_alive()

    def make_a_pass(self, retry_budget):
        self._allow(retry_budget)
        made, note = [], self._supervisor._on_pass
        self._supervisor._on_pass = made.append
        self._supervisor._mid_run_pass(ApplyOptions(), lambda: False)
        self._supervisor._on_pass = note
        assert made, "the pass has met a bug"
        return made[0]

    def end(self, status, retry_budget):
        self._allow(retry_budget)
        self.command.exit_status = status
        return self._finish(self._supervisor.poll)

    def preempt(self, retry_budget):
        self._allow(retry_budget)
        self._supervisor._signals.append(signal.SIGTERM)
        return self._finish(self._supervisor.poll)

    def kill(self):
        def die():
            raise Killed

        attempt = self._supervisor._passes.attempt
        attempt.end_run, self.command.exit_status = lambda failure: None, -9
        self._dead.add(attempt.files.pid)
        self._finish(die)

    def _allow(self, retry_budget):
        object.__setattr__(self._supervisor._passes.options, "retry_budget", retry_budget)

    def _finish(self, last_act):
        self._orders.put(last_act)
        self._thread.result(120)
        return self.result
