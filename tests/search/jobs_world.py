"""Pods with jobs on them. Each step is carried out by the real product, and held against the four rules."""

import itertools
import json
import os
import shutil
from concurrent.futures import wait
from contextvars import Context
from dataclasses import dataclass, field

import uploader
from tests.search.four_rules import (
    CHECKPOINT_FILES,
    Asked,
    Model,
    applied,
    checkpoint_of,
    is_in_the_way,
    manifest,
)
from tests.search.world import Fault
from tests.support import outcome, tree
from uploader.threads import spawn

PODS = 3
_SECOND_NS = 10**9
_owners = (f"jobs{number}" for number in itertools.count())


def is_named(path, only):
    return not only or path == only or path.startswith(only.rstrip("/") + "/")


@dataclass
class Pod:
    """`attempt` is the one that surely is current in its root, if any. `borrowed` came from others."""

    folder: object
    runs: list = field(default_factory=list)
    attempt: str | None = None
    asked: Asked = field(default_factory=Asked)
    borrowed: dict = field(default_factory=dict)

    @property
    def root(self):
        return self.folder / "out"

    def files(self):
        return {
            path: data for path, data in tree(self.root).items() if not path.startswith(".uploader-partial/")
        }

    def own_files(self):
        return {path: data for path, data in self.files().items() if self.borrowed.get(path) != data}

    def due(self):
        """What an exit 0 vouches for."""
        files = self.own_files()
        return applied(files, {path: (self.root / path).stat().st_mtime_ns for path in files})


class JobsWorld:
    """Each public method is a step. The `storage` is a "repo" alone, one with "scratch", or a "bucket"."""

    def __init__(self, hub, worker, stage, folder, monkeypatch, pack=False, storage="repo"):
        monkeypatch.setenv("HF_HUB_DISABLE_XET", "1" if storage == "repo" else "0")
        self._type = "bucket" if storage == "bucket" else "dataset"
        self.hub, self.folder = hub, folder
        self._worker, self._stage, self._monkeypatch = worker, stage, monkeypatch
        self.repo, self.model, self.log, self.commands = f"{next(_owners)}/data", Model(), [], 0
        self._manifest = json.dumps(manifest(self.repo, pack, self._type))
        self.pods = [self._machine(f"pod{number}") for number in range(PODS)]
        self._clock, self._seen_at, self._notes = itertools.count(1), None, {}
        self.has_raced, self._fetched, self._ever, self._before_start = False, {}, set(), {}
        # For each attempt, the pods that have worked for it.
        self._copies = {}
        hub.create_repo(self.repo, private=True, repo_type=self._type)
        worker.moment = ("prepare", "transfer_to_bucket")

    def clear_away(self):
        for pod in self.pods:
            for run in pod.runs:
                run.kill()
        for kind, repo in self._repos():
            self.hub.delete_repo(repo, repo_type=kind)
        self.hub.requests.clear()
        shutil.rmtree(self.folder)

    # What a job or a person does on a disk

    def write(self, pod, path, content=None):
        machine, tick = self.pods[pod], next(self._clock)
        for other in machine.files():
            if is_in_the_way(path, other):
                self.delete(pod, other)
        file = machine.root / path
        if file.is_dir():
            shutil.rmtree(file)
        file.parent.mkdir(parents=True, exist_ok=True)
        # `state` is binary, so that it is bound for LFS.
        file.write_bytes(content or b"\0" * path.endswith("/state") + b"%d\n" % tick)
        os.utime(file, ns=(tick * _SECOND_NS, tick * _SECOND_NS))
        for run in machine.runs:
            run.show_life()

    def save(self, pod, folder):
        for name in CHECKPOINT_FILES:
            self.write(pod, f"{folder}/{name}")

    def delete(self, pod, path):
        """A checkpoint goes whole."""
        machine = self.pods[pod]
        if checkpoint_of(path):
            shutil.rmtree(machine.root / checkpoint_of(path))
        else:
            (machine.root / path).unlink()
        machine.attempt = None

    def wipe(self, pod, keeps_identity):
        machine = self.pods[pod]
        for entry in machine.root.iterdir() if machine.root.exists() else ():
            if entry.name != ".uploader" or not keeps_identity:
                shutil.rmtree(entry)
        machine.attempt = None
        if not keeps_identity and not machine.runs:
            machine.asked, machine.borrowed = Asked(), {}

    def copy(self, pod, source, leaving_out=None):
        """`leaving_out` is the identity's folder, or a file whose copy was cut off."""
        machine, original = self.pods[pod], self.pods[source]
        shutil.rmtree(machine.root, ignore_errors=True)
        shutil.copytree(original.root, machine.root)
        machine.attempt, machine.borrowed = None, dict(original.borrowed)
        machine.asked = Asked(
            original.asked.may_replace, original.asked.may_continue, set(original.asked.resumes)
        )
        if leaving_out == ".uploader":
            shutil.rmtree(machine.root / leaving_out, ignore_errors=True)
            machine.asked, machine.borrowed = Asked(), {}
        elif leaving_out:
            self.delete(pod, leaving_out)

    def damage(self, pod):
        machine = self.pods[pod]
        for file in machine.root.glob(".uploader/" + "?" * 24):
            file.write_bytes(file.read_bytes()[:-20])
        machine.attempt, machine.asked, machine.borrowed = None, Asked(), {}

    # Commands

    def start(self, pod, word="train", code="1", **flags):
        machine, model = self.pods[pod], self.model
        disk, commits = machine.files(), self._commits()
        self._before_start = disk
        must_start = self._must_start(machine, word, code, flags)
        must_be_refused = self._must_be_refused(machine, flags)
        self._become(machine)
        run = self._stage.start(
            machine.folder / "artifacts.yaml", word, code, retry_budget=20, grace=600, **flags
        )
        self._note("run", flags, run.result)
        if not run.has_started and run.result.exit_code:
            kinds = {problem.kind for problem in run.result.problems}
            is_blocked = any(is_in_the_way(path, other) for path in disk for other in model.restored)
            if not (is_blocked and kinds == {"local-write"}):
                assert (run.result.exit_code, kinds - {"other-attempt", "conflict"}) == (6, set())
                assert not must_start, "the run was refused"
            if not run.result.passes and not flags.get("take_over") and run.result.exit_code == 6:
                assert (machine.files(), self._commits()) == (disk, commits), (
                    "a refusal has changed something"
                )
            self._observe(machine, None, machine.files())
            return
        assert not must_be_refused or not run.has_started, "the run has started beside another attempt"
        machine.asked.may_replace |= flags.get("fresh", False)
        machine.asked.may_continue |= flags.get("take_over", False)
        is_resumed = any(flags.get(flag) for flag in ("resume", "resume_only", "take_over"))
        if is_resumed:
            machine.asked.resumes.add((word, code))
        if not run.has_started:
            assert any((word, code) in attempt.commands for attempt in model.live.values()), (
                "it has not run before"
            )
            self._observe(machine, run.result.attempt, machine.files())
            machine.attempt = None
            self._note_borrowed(machine, run.result.attempt, flags.get("job"))
            return
        run.key, run.name = flags.get("job") or word, (word, code)
        was_current = machine.attempt == run.attempt or bool(machine.runs)
        is_new = run.attempt not in model.live
        machine.runs.append(run)
        self._observe(machine, run.attempt, {})
        self._go_on_in(machine, run.attempt)
        attempt = model.live[run.attempt]
        attempt.commands.add(run.name)
        attempt.is_finished = attempt.may_be_finished = attempt.has_only_handed_over = False
        if flags.get("take_over") or flags.get("partial") or flags.get("job"):
            attempt.failed.clear()  # It may have become their successor.
        if is_new:
            machine.borrowed = {}
        if is_resumed:
            self._check_restore(machine, attempt, is_new and not was_current, flags.get("resume_only"))
            self._note_borrowed(machine, run.attempt, flags.get("job"))

    def make_a_pass(self, pod, which=0, fault=None, rival=None):
        machine = self.pods[pod]
        run, due = machine.runs[which], machine.due()
        result, is_disturbed = self._command(machine, run.make_a_pass, fault, rival)
        self._note("a pass", {}, result)
        self._observe(machine, run.attempt, machine.own_files(), has_raced=bool(rival))
        if run.attempt in self.model.live and not result.exit_code:
            self._check_sent(run.attempt, due, result)
        elif not is_disturbed:
            assert self._may_fail(machine, run.attempt), "a pass in mid-run has failed"
        self._after_a_pass(machine, run.attempt, result)

    def end(self, pod, which=0, status=0, fault=None, rival=None):
        machine, model = self.pods[pod], self.model
        run, disk, due = machine.runs.pop(which), machine.own_files(), machine.due()
        was_ousted, (word, _) = run.attempt not in model.live, run.name
        has_deleted = not was_ousted and model.live[run.attempt].may_stay - disk.keys()
        may_fail = self._may_fail(machine, run.attempt) or has_deleted or not machine.root.exists()
        result, is_disturbed = self._command(machine, lambda budget: run.end(status, budget), fault, rival)
        self._note(f"the end with {status}", {}, result)
        self._observe(machine, run.attempt, disk, judges=False, has_raced=bool(rival))
        if was_ousted and not is_disturbed and machine.root.exists():
            assert result.exit_code == 6, "a run that was continued or replaced has not said so"
            self._check_aside(due)
        if not is_disturbed and not may_fail:
            assert result.exit_code == (8 if status else 0), "the run has failed for no reason of the design"
        if attempt := model.live.get(run.attempt):
            if status:
                attempt.may_have_failed.add(run.key)
                if result.exit_code == 8 and not result.warnings:
                    attempt.failed.add(run.key)
            else:
                # A run with no name for its job goes by its command, which a named one may share.
                attempt.failed -= set(attempt.failed) if run.key == word else {run.key, word}
            if result.exit_code in (0, 8):
                self._check_sent(run.attempt, due, result)
            if not status and not machine.runs:
                self._after_finishing(machine, run.attempt, due, result, has_doubts=len(attempt.commands) > 1)
        self._after_a_pass(machine, run.attempt, result)
        model.check_state()

    def preempt(self, pod, which=0, fault=None):
        machine = self.pods[pod]
        run = machine.runs.pop(which)
        result, _ = self._command(machine, run.preempt, fault, None)
        self._note("the notice", {}, result)
        assert result.exit_code == 143
        self._observe(machine, run.attempt, machine.own_files())
        self._note_cut_off(machine, run)

    def kill(self, pod, which=0):
        machine = self.pods[pod]
        run = machine.runs.pop(which)
        run.kill()
        self._note_cut_off(machine, run)

    def apply(self, pod, fault=None, rival=None, **flags):
        machine, model = self.pods[pod], self.model
        is_narrow, is_partial = "only" in flags, flags.get("partial") or flags.get("job")
        is_whole = not (is_narrow or is_partial or flags.get("settled"))
        may_begin = flags.get("fresh") or flags.get("take_over") or not machine.attempt
        # A new attempt would take them for its own.
        is_sure_of_borrowed = not (may_begin and machine.borrowed)
        disk, due = machine.files(), machine.due()
        due = {path: data for path, data in due.items() if is_named(path, flags.get("only"))}
        machine.asked.may_replace |= flags.get("fresh", False)
        machine.asked.may_continue |= flags.get("take_over", False) or (
            is_whole and model.restored.keys() <= disk.keys()
        )
        is_plain = machine.attempt and not (flags.get("job") or flags.get("fresh") or flags.get("take_over"))
        may_fail = not is_plain or self._may_fail(machine, machine.attempt)

        def command(budget):
            return outcome(
                uploader.apply, machine.folder, retry_budget=budget, settle=0, say=lambda line: None, **flags
            )

        commits = self._commits()
        result, is_disturbed = self._command(machine, command, fault, rival)
        self._note("apply", flags, result)
        actor = result.attempt or (machine.runs[0].attempt if machine.runs else None)
        is_new = actor not in model.live
        self._observe(
            machine, actor, disk, overwrite=flags.get("overwrite", False), judges=False, has_raced=bool(rival)
        )
        if is_new and actor in model.live:
            machine.borrowed = {}
        assert is_disturbed or may_fail or not result.exit_code, (
            "`apply` has failed for no reason of the design"
        )
        for path in disk.keys() - machine.files().keys():
            assert model.restored.get(path) == disk[path], f"{path} was deleted, and cannot be restored"
        if not result.exit_code:
            self._check_sent(actor, due, result, is_own=is_sure_of_borrowed)
        if attempt := model.live.get(actor):
            if self._commits() != commits:
                attempt.is_finished = False
                attempt.may_be_finished &= is_disturbed
            attempt.has_only_handed_over &= is_narrow
            attempt.must_stay.update(result.deleted)
            if flags.get("take_over"):
                attempt.may_stay.update(attempt.maybe.keys() - disk.keys())
                if is_new and not result.exit_code:
                    attempt.must_stay.update(attempt.sure.keys() - disk.keys())
            attempt.may_stay.update(result.deleted)
            if is_narrow:
                attempt.may_stay.update(path for path in disk if is_named(path, flags["only"]))
                if not result.exit_code:
                    attempt.promised.update(
                        (path, data) for path, data in due.items() if attempt.sure.get(path) == data
                    )
            elif not flags.get("settled") and not machine.runs:
                self._after_finishing(machine, actor, due, result, has_doubts=False)
        self._after_a_pass(machine, actor, result, is_narrow=is_narrow)
        model.check_state()
        return result

    def remove(self, only=None):
        model, options = self.model, {"only": only} if only else {}
        result = self._as_a_person(uploader.remove, "not needed", yes=True, **options)
        self._look()
        model.removed.update(result.removed)
        assert not self._fetched.keys() & set(result.removed)
        if not only and not result.exit_code:
            assert (self._fetched, model.state) == ({}, "empty")
            model.gone.update(model.live)
            model.live.clear()
        model.note_restored(self._fetched)
        model.check_state()

    def close(self):
        if not self._as_a_person(uploader.close, "good enough").exit_code:
            for attempt in self.model.live.values():
                attempt.may_be_finished = True
                attempt.failed.clear()
            self._look()
            assert (self._fetched, self.model.state) == (self.model.restored, "closed")

    def gc(self):
        """Beside any jobs. Whatever is resumed afterwards shows that it has left what that needs."""
        self._look()
        before = self._fetched
        assert not self._as_a_person(uploader.gc, yes=True, older_than=0).exit_code
        self._look()
        assert self._fetched == before

    def finish(self, pod):
        """Whatever has happened, one flag makes the round what one root holds."""
        for number, machine in enumerate(self.pods):
            while machine.runs:
                self.end(number)
        self.write(pod, "all/last")
        machine = self.pods[pod]
        machine.borrowed = {}
        shutil.rmtree(machine.root / ".uploader", ignore_errors=True)
        due = machine.due()
        assert not self.apply(pod, fresh=True).exit_code
        assert (self.model.restored, self.model.state) == (due, "complete")
        if '"pack": false' in self._manifest:
            files = self.hub.files(self.repo, repo_type=self._type)
            at_head = {path[2:] for path in files if path.startswith("r/") and "__" not in path}
            assert at_head == due.keys() or self.has_raced
        self.gc()
        assert not [path for _, repo, path in self._stored() if repo != self.repo], "scratch is not empty"

    # The checks

    def _must_start(self, machine, word, code, flags):
        live, is_empty = self.model.live, not machine.files() and not machine.runs
        if flags.get("job") or any(pod.runs for pod in self.pods if pod is not machine):
            return False
        if flags.get("fresh"):
            return is_empty
        if machine.runs and machine.attempt not in live:
            return False
        if flags.get("take_over") or flags.get("partial"):
            return not self._has_rivals()
        if attempt := live.get(machine.attempt):
            is_plain = not (flags.get("resume") or flags.get("resume_only")) or len(live) == 1
            return (
                attempt.may_have_failed <= {word}
                and len(attempt.commands) <= 1
                and is_plain
                and not any(
                    other.maybe and other.job == attempt.job for other in self.model.others(machine.attempt)
                )
            )
        if is_empty and flags.get("resume") and len(live) == 1:
            [attempt] = live.values()
            return (
                attempt.commands == {(word, code)}
                and not attempt.may_be_finished
                and not attempt.may_have_failed - {word}
            )
        return False

    def _must_be_refused(self, machine, flags):
        if machine.root.exists() or machine.runs or any(flags.values()):
            return False
        return any(
            each.sure and not each.job and not each.has_only_handed_over for each in self.model.live.values()
        )

    def _has_rivals(self):
        jobs = [attempt.job for attempt in self.model.live.values() if attempt.maybe]
        return len(set(jobs)) < len(jobs)

    def _may_fail(self, machine, attempt):
        has_copies = any(
            pod is not machine and pod.folder.name in self._copies.get(attempt, ()) for pod in self.pods
        )
        return has_copies or self.model.may_fail(attempt, machine.files()) or not machine.root.exists()

    def _check_restore(self, machine, attempt, is_new, only):
        disk = machine.files()
        for path, data in attempt.sure.items():
            if only and not path.startswith(only):
                if path not in disk and is_new:
                    attempt.must_stay.add(path)
            elif is_new:
                is_half = (
                    checkpoint_of(path)
                    and sum(checkpoint_of(p) == checkpoint_of(path) for p in attempt.sure) < 2
                )
                assert disk.get(path) == data or is_half or self._has_worked_here(machine, path), (
                    f"{path} is not restored"
                )
        attempt.must_stay -= disk.keys()
        if only:
            attempt.may_stay.update(attempt.maybe.keys() - disk.keys())

    def _has_worked_here(self, machine, path):
        """Then the root may have a later version, or a later save of its checkpoint."""
        return any(
            other == path or checkpoint_of(other) == (checkpoint_of(path) or 0)
            for other in self._before_start
        )

    def _note_borrowed(self, machine, actor, job):
        """A job borrows just the checkpoints that it shares."""
        own = self.model.live[actor].sure if actor in self.model.live else {}
        for path, data in machine.files().items():
            is_offered = not job or checkpoint_of(path) in set(map(checkpoint_of, own)) - {None}
            if self.model.restored.get(path) == data and path not in own and actor and is_offered:
                machine.borrowed[path] = data

    def _check_sent(self, actor, due, result, is_own=True):
        barred = {warning.path for warning in result.warnings if warning.kind == "removed"}
        assert barred <= self.model.removed
        attempt = self.model.live.get(actor)
        for path, data in due.items():
            is_given_up = checkpoint_of(path) and attempt and any(map(checkpoint_of, attempt.must_stay))
            if path not in barred and not (is_given_up and self.model.restored.get(path) != data):
                assert self.model.restored.get(path) == data, f"exit 0, and {path} cannot be restored"
                if attempt and is_own:
                    attempt.sure[path] = data

    def _check_aside(self, due):
        stored = set(self._contents("/conflicts/"))
        for path, data in due.items():
            assert data in stored or (path, data) in self._ever or path in self.model.removed, (
                f"{path} is not stored aside"
            )

    def _after_finishing(self, machine, actor, due, result, *, has_doubts):
        model, attempt = self.model, self.model.live[actor]
        attempt.may_be_finished = True
        confirmed = {path for path, data in machine.files().items() if attempt.maybe.get(path) == data}
        has_finished = (
            not result.exit_code and not result.warnings and not attempt.may_have_failed and not has_doubts
        )
        if has_finished:
            model.check_no_trace(actor, due | machine.borrowed)
            attempt.promised.update(
                (path, data) for path, data in due.items() if attempt.sure.get(path) == data
            )
            attempt.is_finished = True
        attempt.may_stay |= confirmed
        for other in model.others(actor):
            if other.has_only_handed_over or not other.sure or other.job == attempt.job:
                other.may_be_finished = True
                if not other.maybe:
                    other.failed.clear()

    def _after_a_pass(self, machine, actor, result, is_narrow=False):
        if actor in self.model.live and not result.exit_code and (not is_narrow or machine.attempt):
            self._go_on_in(machine, actor)
        elif result.exit_code:
            machine.attempt = None

    def _go_on_in(self, machine, actor):
        for pod in self.pods:
            if pod.attempt == actor:
                pod.attempt = None
        # An empty root has no identity, unless a run is alive in it.
        machine.attempt = actor if machine.runs or machine.files() else None

    def _note_cut_off(self, machine, run):
        """A run that is cut off beside another keeps the attempt open, as a second command would."""
        if machine.runs and (attempt := self.model.live.get(run.attempt)):
            attempt.commands.add(("cut off", ""))

    # Carrying a command out, and looking at what it has done

    def _command(self, machine, command, fault, rival):
        fault, races = fault and Fault(*fault), []

        def race():
            name, arguments = rival
            self.log.append(f"RACE: {name} {arguments}")
            self.has_raced, self.hub.intercept = True, None
            # The rival is another pod, and must not end with the pass that this hook runs in.
            races.append(Context().run(spawn, lambda: getattr(self, name)(**arguments)))
            wait(races)
            self._become(machine)

        self._become(machine)
        self.hub.intercept, self._worker.before_first_commit = fault, rival and race
        try:
            result = command(0 if fault and fault.kind != "lost reply" else 20)
        finally:
            self.hub.intercept = self._worker.before_first_commit = None
        for each in races:
            each.result()
        return result, bool(races or (fault and fault.has_ended_it))

    def _as_a_person(self, function, *arguments, **options):
        machine = self._machine(f"person{next(self._clock)}")
        self._become(machine)
        result = outcome(function, machine.folder, *arguments, say=lambda line: None, **options)
        self._note(function.__name__, options, result)
        return result

    def _observe(self, machine, actor, disk, *, overwrite=False, judges=True, has_raced=False):
        self._look()
        self._copies.setdefault(actor, set()).add(machine.folder.name)
        known = set(self.model.live)
        self.model.take_in(self._notes, actor, machine.asked)
        if actor in self.model.live.keys() - known and not self.model.restored:
            for other in self.model.others(actor):
                other.may_be_finished = True
                other.failed.clear()
        self.model.check_changes(
            actor,
            disk,
            self._fetched,
            overwrite=overwrite,
            is_late=has_raced and actor not in self.model.live,
        )
        self.model.note_shared(actor, machine.files())
        if judges and not machine.runs:
            self.model.check_state()

    def _look(self):
        if self._commits() == self._seen_at:
            return
        self._seen_at, reader = self._commits(), self._machine(f"reader{next(self._clock)}")
        self._become(reader)
        result = outcome(uploader.fetch, reader.folder, reader.root, unfinished=True, say=lambda line: None)
        self.commands += 1
        self._fetched, self.model.state = reader.files(), result.state or "empty"
        self._ever.update(self._fetched.items())
        # A commit that was under way when its pod was continued may change the head, though not the round.
        kinds = ("not-on-hub", "conflict") if self.has_raced else ("not-on-hub", "conflict", "differs")
        faults = [p for p in (*result.problems, *result.warnings) if p.kind in kinds]
        assert not faults, faults
        notes = [
            note
            for record in self._contents("/__uploader/v")
            for note in json.loads(record).get("attempts", ())
        ]
        self._notes = {note["id"]: note for note in sorted(notes, key=lambda note: note["number"])}
        self.log.append(f"    the round is {self.model.state}: {self._fetched}")

    def _note(self, what, options, result):
        self.commands += 1
        if result:
            self.log.append(
                f"    {what} {options or ''} exits {result.exit_code:d} as {getattr(result, 'attempt', '')}"
            )
            self.log += [f"      {each.kind}: {each}" for each in (*result.problems, *result.warnings)]
            assert result.exit_code not in (1, 2, 3), result.problems

    def _commits(self):
        """It changes with every write that has landed."""
        in_buckets = [
            file for file in self._stored() if file[0] == "bucket" and "__uploader/writing" not in file[2]
        ]
        return len(self.hub.commits(self.repo)) if self._type == "dataset" else 0, in_buckets

    def _repos(self):
        return [
            (kind, repo) for kind, repo in self.hub.repos() if repo.startswith(self.repo.removesuffix("data"))
        ]

    def _stored(self):
        return [
            (kind, repo, path)
            for kind, repo in self._repos()
            for path in self.hub.files(repo, repo_type=kind)
        ]

    def _contents(self, part):
        return [
            self.hub.read(repo, path, repo_type=kind) for kind, repo, path in self._stored() if part in path
        ]

    def _machine(self, name):
        (self.folder / name).mkdir(parents=True)
        (self.folder / name / "artifacts.yaml").write_text(self._manifest)
        return Pod(self.folder / name)

    def _become(self, machine):
        self._monkeypatch.setenv("XDG_CACHE_HOME", str(machine.folder / "cache"))
