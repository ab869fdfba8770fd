"""Pods and a Hub, on which each step is carried out by the real product and then held against the model."""

import itertools
import json
import shutil
import subprocess
from concurrent.futures import wait
from contextvars import Context
from dataclasses import replace
from functools import partial as bound

import uploader
from tests.search.layout import CHECKPOINT_FILES, FIGURE, ROOTS, Layout, Scope, content, exclude_each_other
from tests.search.model import Model, Pass
from tests.support import outcome, tree
from uploader.threads import spawn

PODS = 3
_owners = (f"lab{number}" for number in itertools.count())


def _files_in(folder):
    return {path: data for path, data in tree(folder).items() if not path.startswith(".uploader-partial/")}


class Disk:
    """One machine. Its folder is a git work tree where the manifest needs one."""

    def __init__(self, folder):
        self.folder, self.root, self.manifest = folder, folder / "out", folder / "artifacts.yaml"

    def mount(self):
        for root in ROOTS:
            (self.root / root).mkdir(parents=True, exist_ok=True)
        return self

    def files(self):
        return tree(self.root)

    def write(self, path, data):
        for other in self.files():
            if exclude_each_other(path, other):
                self.erase(other)
        if (self.root / path).is_dir():
            shutil.rmtree(self.root / path)
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_bytes(data)

    def erase(self, path):
        (self.root / path).unlink()
        for folder in (self.root / path).parents:
            if folder.parent == self.root or any(folder.iterdir()):
                break
            folder.rmdir()

    def erase_folder(self, folder):
        if (self.root / folder).exists():
            shutil.rmtree(self.root / folder)

    def resolved(self):
        return {path: path.read_bytes() for path in self.folder.glob("*.resolved.json")}

    def git(self, *arguments, check=True):
        return subprocess.run(["git", "-C", self.folder, *arguments], check=check, capture_output=True).stdout

    def init_git(self):
        if not (self.folder / ".git").exists():
            self.git("init", "--template=", "--bare", "../remote-" + self.folder.name)
            self.git("init", "--template=", "-b", "main")
            self.git("remote", "add", "origin", f"git.test:{self.folder.parent}/remote-{self.folder.name}")

    def is_pushed(self, data):
        remote = "--git-dir=../remote-" + self.folder.name
        return data in self.git(remote, "log", "--all", "--format=", "-p", check=False).replace(b"\n+", b"\n")


class Fault:
    """Strikes at one of a command's requests, or of its commits.

    - `lost reply`: the Hub does the work, and the client has to find that out.
    - `cut off`: from that request on, nothing arrives.
    - `killed`: that request is the last to arrive, and the pod writes no resolved manifest.
    """

    def __init__(self, kind, at, counting):
        self.kind, self._at, self._counting = kind, at, counting
        self._numbers, self.has_struck = itertools.count(), False

    def __call__(self, request, proceed):
        if self.has_struck:
            return proceed() if self.kind == "lost reply" else None
        kind = "commit" if request.kind == "bucket-batch" else request.kind
        if self._counting not in ("request", kind) or next(self._numbers) != self._at:
            return proceed()
        self.has_struck = True
        if self.kind != "cut off":
            proceed()
        return None

    @property
    def has_ended_it(self):
        return self.has_struck and self.kind != "lost reply"


class World:
    """Each public method is a step. All pods have the same manifest."""

    def __init__(self, hub, worker, folder, monkeypatch, has_params=False):
        self._worker = worker
        self.hub, self.folder, self._monkeypatch = hub, folder, monkeypatch
        self.layout, self.model = Layout(next(_owners), has_params), Model()
        self.pods = [Disk(folder / f"pod{number}").mount() for number in range(PODS)]
        self.restored, self.commands, self.log = {}, 0, []
        self._caps, self._new_repos_cap = {}, 1000
        self._looked_at = self.fetched = self._verified_at = self._verified = None
        self.numbers, self.freed = itertools.count(), 0
        for name, seconds in (("LOOK_HOLDS", 1.5), ("ALL_CLEAR", 2), ("POLL", 0.1)):
            monkeypatch.setattr(f"uploader.hub.condemned.{name}_SECONDS", seconds)
        hub.max_files = lambda kind, repo: self._caps.get(repo, self._new_repos_cap)

    def clear_away(self):
        for kind, repo in self.hub.repos():
            self.hub.delete_repo(repo, repo_type=kind)
        self.hub.requests.clear()
        shutil.rmtree(self.folder)

    # What happens on a disk

    def write(self, pod, path, version):
        self.pods[pod].write(path, content(path, version))

    def save_checkpoint(self, pod, folder, version):
        for name in CHECKPOINT_FILES:
            self.write(pod, f"{folder}/{name}", version)

    def erase(self, pod, which):
        if files := sorted(self.pods[pod].files()):
            self.pods[pod].erase(files[which % len(files)])

    def rename(self, pod, which, to):
        if files := sorted(self.pods[pod].files().items()):
            path, data = files[which % len(files)]
            self.pods[pod].erase(path)
            self.pods[pod].write(to, data)

    # Edits of the manifest

    def edit(self, root, **changes):
        self.layout = self.layout.with_artifact(root, **changes)

    def share_a_folder(self, prefix):
        """evals/a/x.json and logs/a/x.json get one path in the repo."""
        for root in ("evals", "logs"):
            self.edit(root, prefix=prefix, strip="/")

    def rename_artifact(self, root):
        self.edit(root, name=f"{root}{next(self.numbers)}")

    def toggle(self, switch):
        self.layout = replace(self.layout, **{switch: not getattr(self.layout, switch)})

    def toggle_ignore(self, place):
        self.layout = replace(self.layout, ignored=self.layout.ignored ^ {place})

    def toggle_overflow(self, key):
        if key in self.layout.overflows and any(
            repo.startswith(self.layout.repo_id(key) + "-") for _, repo in self.hub.repos()
        ):
            self.model.after_dropping_a_repo()
        self.layout = replace(self.layout, overflows=self.layout.overflows ^ {key})

    def change_repo(self, key):
        generations = self.layout.generations
        self.layout = replace(self.layout, generations=generations | {key: generations[key] + 1})
        self.model.after_dropping_a_repo()

    # What happens to the Hub

    def cap(self, room, new_repos):
        """Leave so much room in each repo that exists. `new_repos` holds a file in parts with its record."""
        self._new_repos_cap = new_repos
        self._caps = {
            repo: len(self.hub.files(repo, repo_type=kind)) + room for kind, repo in self.hub.repos()
        }

    # Commands

    def apply(self, pod, only="", root="", partial=False, fault=None, rival=None, **flags):
        """`rival` is another pod's command, which runs whole just before this one's first commit."""
        disk, scope = self.pods[pod], Scope(only, root, partial, flags.get("settled", False))
        before, files, commits = self.look(), disk.files(), self._commits()
        uses_git = self.layout.fate(FIGURE) == "in git" and FIGURE in files
        if uses_git:
            disk.init_git()
        if partial and flags.get("take_over"):
            flags["job"] = f"pod{pod}"
        fault, races = fault and Fault(*fault), []

        def race():
            nonlocal before, commits
            command, arguments = rival
            self.log.append(f"RACE: {command} {arguments}")
            # Another pod, which must not end with the pass that this hook runs in.
            races.append(
                Context().run(spawn, lambda: getattr(self, command)(**arguments | {"pod": (pod + 1) % PODS}))
            )
            wait(races)
            before, commits = self.restored, self._commits()
            self._become(disk)

        self._worker.before_first_commit = rival and race
        result = self._run(disk, "apply", fault, **self._selecting(scope), partial=partial, **flags)
        for each in races:
            each.result()
        restored = self._fetch()
        tied = (
            {p.path for p in self.fetched.problems if p.kind in ("conflict", "collision")} if races else set()
        )
        findings = (*result.problems, *result.warnings)
        done = Pass(
            pod=pod,
            layout=self.layout,
            disk=files,
            scope=scope,
            overwrite=flags.get("overwrite", False),
            keep_going=flags.get("keep_going", False),
            take_over=flags.get("take_over", False),
            barred={finding.path for finding in result.warnings if finding.kind == "removed"},
            has_passed=result.exit_code == 0,
            was_cut_off=bool(fault and fault.has_ended_it),
            has_committed=self._commits() != commits,
            has_raced=bool(races),
            named={finding.path for finding in findings},
            kinds={problem.kind for problem in result.problems},
            warnings={warning.kind for warning in result.warnings},
            tied=tied,
            is_pushed=uses_git and disk.is_pushed(files[FIGURE]),
        )
        self.model.note_arrivals(self.layout, before, restored)
        self.model.after_pass(done, before, restored)
        self.model.check_restored(self.layout, restored)
        self.model.deleted.update(result.deleted)
        remaining = disk.files()
        for path, data in files.items():
            if remaining.get(path) != data:
                assert flags.get("delete"), f"{path} was touched without --delete"
                assert restored.get(path) == data, f"{path} was deleted, and cannot be restored"
        if scope.settled and not races and restored.keys() - before.keys() and done.has_committed:
            assert self.verify().exit_code != 0, "`verify` passes a round that a job is still writing to"
        if done.has_passed and restored and not scope.settled:
            assert not self._colliding() & done.files("declared").keys(), "exit 0 with files that collide"
        if done.has_passed and scope.is_whole and not partial and restored:
            assert self.fetched.exit_code == 0, (
                f"`apply` passes, and `fetch` does not: {self.fetched.problems}"
            )
        self.check_verify()
        return result

    def remove(self, pod, only="", root="", fault=None):
        scope = Scope(only, root)
        self.look()
        options = self._selecting(scope)
        result = self._run(
            self.pods[pod], "remove", fault and Fault(*fault), "not needed", yes=True, **options
        )
        self.model.after_removal(scope, self._fetch(), has_passed=result.exit_code == 0)
        self.model.check_restored(self.layout, self.restored)
        self.check_verify()
        return result

    def close(self, pod, fault=None):
        self.look()
        commits = self._commits()
        result = self._run(self.pods[pod], "close", fault and Fault(*fault), "good enough")
        if result.exit_code == 0 or self._commits() != commits:
            self.model.after_closing()
        self.model.check_restored(self.layout, self._fetch())
        return result

    def gc(self, pod, fault=None, rival=None):
        """`rival` is another pod's work and command, which run whole just before the first deletion."""
        before, races, stored = self.look(), [], self.stored_bytes()

        def race():
            nonlocal before
            self.log.append(f"RACE: {rival}")
            for name, arguments in rival:
                step = bound(getattr(self, name), **arguments | {"pod": (pod + 1) % PODS})
                races.append(Context().run(spawn, step))
                wait(races)
            before = self.restored
            self._become(self.pods[pod])

        self._worker.moment, self._worker.before_first_commit = ("delete_objects",), rival and race
        try:
            result = self._run(self.pods[pod], "gc", fault and Fault(*fault), yes=True, older_than=0)
        finally:
            self._worker.moment = ("send",)
        for each in races:
            each.result()
        self._looked_at = self._verified_at = None
        assert self._fetch() == before, "`gc` has changed what the round restores"
        assert races or result.freed <= stored - self.stored_bytes(), "`gc` claims more than it has freed"
        self.freed += result.freed
        self.check_verify()
        return result

    def stored_bytes(self):
        return sum(self.hub.stored_bytes(repo, repo_type=kind) for kind, repo in self.hub.repos())

    # What a machine with only the manifest sees

    def look(self):
        """An edit of the manifest alone takes no file away."""
        before = self.restored
        self.model.check_restored(self.layout, self._fetch())
        self.model.note_arrivals(self.layout, before, self.restored)
        return self.restored

    def verify(self):
        if (situation := (self._commits(), self.layout)) != self._verified_at:
            self._verified_at, self._verified = situation, self._run(self._new_machine(), "verify", None)
        return self._verified

    def check_verify(self):
        if left := self.model.unfinished(self.layout, self.restored):
            assert self.verify().exit_code != 0, f"`verify` passes, though {sorted(left)} were left behind"

    def _fetch(self):
        if (situation := (self._commits(), self.layout)) != self._looked_at and self.hub.repos():
            machine = self._new_machine()
            self.fetched = self._run(machine, "fetch", None, machine.folder / "fetched", unfinished=True)
            self._looked_at, self.restored = situation, _files_in(machine.folder / "fetched")
            # A file and a folder of one name can only be restored apart.
            for path in self._colliding() - self.restored.keys():
                machine = self._new_machine()
                self._run(machine, "fetch", None, machine.folder / "fetched", only=path)
                self.restored |= _files_in(machine.folder / "fetched")
        return self.restored

    def _become(self, disk):
        self._monkeypatch.setenv("XDG_CACHE_HOME", str(disk.folder / "cache"))

    def _colliding(self):
        return {warning.path for warning in self.fetched.warnings if warning.kind == "collision"}

    def _new_machine(self):
        return Disk(self.folder / f"reader{next(self.numbers)}")

    def _commits(self):
        """The one that creates a repo does not count."""
        return {
            repo: n
            for kind, repo in self.hub.repos()
            if (n := len(self.hub.commits(repo, repo_type=kind)) - 1)
        }

    def _selecting(self, scope):
        name = self.layout.artifacts[scope.root].name if scope.root else ""
        return {option: value for option, value in (("only", scope.only), ("artifact", name)) if value}

    def _run(self, disk, command, fault, *arguments, **options):
        disk.folder.mkdir(exist_ok=True)
        disk.manifest.write_text(json.dumps(self.layout.document()))
        self._become(disk)
        resolved, self.hub.intercept = disk.resolved(), fault
        budget = 0 if fault and fault.kind != "lost reply" else 20
        self.commands += 1
        try:
            result = outcome(
                getattr(uploader, command),
                disk.manifest,
                *arguments,
                params=self.layout.params,
                retry_budget=budget,
                say=lambda line: None,
                **options,
            )
        finally:
            self.hub.intercept = self._worker.before_first_commit = None
        if fault and fault.has_struck and fault.kind == "killed" and result.exit_code:
            for path in disk.resolved():
                path.unlink()
            for path, data in resolved.items():
                path.write_bytes(data)
        self.log.append(f"{disk.folder.name}: {command} {options or ''} exits {result.exit_code:d}")
        self.log += [f"    {finding.kind}: {finding}" for finding in (*result.problems, *result.warnings)]
        assert result.exit_code not in (1, 2, 3), f"{command}: {result.problems}"
        assert result.exit_code != 5 or (fault and fault.has_ended_it), f"{command}: {result.problems}"
        return result
