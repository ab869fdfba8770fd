"""The four rules of attempts, as checks on what a command did. It imports no product code.

The model does not predict each outcome, since a fault leaves some open. For each attempt it keeps what is
sure and what may be, and checks every step against both. Which attempt continues or replaces which is read
from the records, and held against what the user has asked for.
"""

from dataclasses import dataclass, field

KEPT = 2
CHECKPOINT_FILES = ("w.bin", "c.json")


def manifest(repo, pack, repo_type):
    optional = {"count": {"min": 0}}
    checkpoints = {
        "name": "checkpoints",
        "files": "*/ck-*/",
        "each": {"dir": "*/ck-*", "has": list(CHECKPOINT_FILES)},
        "keep_last": {"dir": "*/ck-*", "count": KEPT},
    }
    artifacts = [
        checkpoints,
        {"name": "logs", "files": "*/log", "live": True},
        {"name": "state", "files": "*/state", "mutable": True},
        {"name": "db", "files": "*/db/", "mirror": True},
        # A job here may end with no file, which a plain `**` in this place would refuse.
        {"name": "results", "files": "**/*", "pack": pack},
    ]
    repos = {"data": {"id": repo, "type": repo_type}}
    return {
        "version": 1,
        "round": "r",
        "root": "out",
        "repos": repos,
        "artifacts": [a | optional for a in artifacts],
    }


def checkpoint_of(path):
    share, name, *_ = path.split("/")
    return f"{share}/{name}" if name.startswith("ck-") else None


def may_change(path):
    return path.endswith(("/log", "/state")) or "/db/" in path


def may_leave(path):
    """By a rule of the manifest, whether or not it is provisional."""
    return "/db/" in path or checkpoint_of(path) is not None


def is_in_the_way(one, other):
    return one.startswith(other + "/") or other.startswith(one + "/")


def applied(disk, times):
    """What `apply` sends of a disk to an empty round: all but the checkpoints that are surely older."""
    written = {}
    for path in filter(checkpoint_of, disk):
        written[checkpoint_of(path)] = max(times[path], written.get(checkpoint_of(path), 0))

    def is_older(folder):
        series, step = folder.rsplit("-", 1)
        others = (other.rsplit("-", 1) for other in written if written[other] >= written[folder])
        return sum(name == series and int(number) > int(step) for name, number in others) >= KEPT

    return {
        path: data
        for path, data in disk.items()
        if not checkpoint_of(path) or not is_older(checkpoint_of(path))
    }


@dataclass
class Attempt:
    """`sure` and `maybe` are its files. `promised` are those that an exit 0 has vouched for."""

    job: str
    sure: dict = field(default_factory=dict)
    maybe: dict = field(default_factory=dict)
    promised: dict = field(default_factory=dict)
    # Files that may have been confirmed, or taken off the disk on purpose, and so need not be on it.
    may_stay: set = field(default_factory=set)
    # Files that --delete took, or that a restore left out.
    must_stay: set = field(default_factory=set)
    commands: set = field(default_factory=set)
    # The commands whose failure the Hub has been told of, and those that may have failed.
    failed: set = field(default_factory=set)
    may_have_failed: set = field(default_factory=set)
    is_finished: bool = False
    may_be_finished: bool = False
    is_whole: bool = False
    has_only_handed_over: bool = True

    def inherit(self, other):
        for name in (
            "sure",
            "maybe",
            "promised",
            "may_stay",
            "must_stay",
            "commands",
            "failed",
            "may_have_failed",
        ):
            getattr(self, name).update(getattr(other, name))
        self.is_whole |= other.is_whole
        self.has_only_handed_over = False


@dataclass
class Asked:
    """What the user has allowed a root's attempt to do with the others."""

    may_replace: bool = False
    may_continue: bool = False
    # For --resume: only those that are finished, or that ran this command and code.
    resumes: set = field(default_factory=set)


class Model:
    def __init__(self):
        self.live, self.gone = {}, set()
        self.restored, self.state = {}, "empty"
        self.removed = set()

    def others(self, attempt):
        return [other for name, other in self.live.items() if name != attempt]

    def take_in(self, notes, actor, asked):
        """Rule 4: an attempt continues or replaces another only where that was asked for."""
        for name, note in notes.items():
            if name in self.gone:
                continue
            if note["stage"] == "withdrawn" and not self.live.get(
                name, Attempt("")
            ).maybe.keys() - self._inherited(note):
                self.live.pop(name, None)
                self.gone.add(name)
                continue
            attempt = self.live.setdefault(name, Attempt(note.get("job", "")))
            attempt.job = note.get("job", "")
            for other in self.live.keys() & set(note.get("replaces", ())):
                assert (name, asked.may_replace) == (actor, True), f"{name} has replaced {other} unasked"
                del self.live[other]
                self.gone.add(other)
            for other in sorted(self.live.keys() & note.get("continues", {}).keys()):
                earlier = self.live[other]
                is_same = earlier.may_be_finished or not earlier.commands or earlier.commands & asked.resumes
                is_asked = asked.may_continue or (asked.resumes and is_same)
                assert (name, bool(is_asked)) == (actor, True), f"{name} has continued {other} unasked"
                attempt.inherit(self.live.pop(other))
                self.gone.add(other)

    def _inherited(self, note):
        return self.restored.keys() if note.get("continues") else set()

    def check_changes(self, actor, disk, restored, *, overwrite=False, is_late=False):
        """Rule 2: a command touches only its attempt's files, and of those only what it may.

        A pass `is_late` if its attempt was continued after its last look. A removal of it may still land.
        """
        own = self.live.get(actor, Attempt(""))
        for name, attempt in self.live.items():
            for path, data in attempt.sure.items():
                if restored.get(path) == data or (overwrite and path in disk):
                    continue
                assert name == actor or (is_late and path not in restored), (
                    f"{path} of attempt {name} was replaced or removed by {actor}"
                )
                if path not in restored:
                    assert path not in attempt.must_stay, (
                        f"{path} was taken off the disk on purpose, and has left"
                    )
                if attempt.promised.get(path) == data:
                    is_allowed = may_change(path) if path in restored else may_leave(path)
                    assert is_allowed, f"{path} was safe, and is now {restored.get(path)}"
        for path, data in restored.items():
            is_known = any(attempt.maybe.get(path) == data for attempt in self.live.values())
            is_new = actor in self.live and disk.get(path) == data
            assert is_known or is_new, f"{path} comes back with bytes of no attempt that counts"
            if is_new:
                if own.maybe.get(path) != data:
                    own.must_stay.discard(path)
                own.maybe[path] = data
                if not is_known:
                    own.sure[path] = data
        self.note_restored(restored)

    def note_shared(self, actor, disk):
        """An attempt may give up its part in a file unseen, since the file stays as the other owner's."""
        if own := self.live.get(actor):
            for path in own.sure.keys() - disk.keys() - own.must_stay:
                if any(path in other.maybe for other in self.others(actor)):
                    del own.sure[path]

    def note_restored(self, restored):
        self.restored = restored
        for attempt in self.live.values():
            for files in (attempt.sure, attempt.maybe, attempt.promised):
                for path in [path for path, data in files.items() if restored.get(path) != data]:
                    del files[path]
            attempt.may_stay &= restored.keys()
            attempt.must_stay &= attempt.maybe.keys()

    def check_no_trace(self, actor, expected):
        """Rule 1: the round holds what `apply` of the final disk would have left, and nothing else."""
        own = self.live[actor]
        for path in self.restored.keys() - expected.keys():
            is_anothers = any(path in other.maybe for other in self.others(actor))
            assert is_anothers or path in own.may_stay, f"{path} is a trace of a pass in mid-run"

    def check_state(self):
        """Rule 3, both ways."""
        attempts = self.live.values()
        if self.state in ("complete", "closed"):
            for name, attempt in self.live.items():
                assert attempt.may_be_finished, (
                    f"the round is {self.state}, and attempt {name} is not finished"
                )
                assert not attempt.failed, f"the round is {self.state}, though {attempt.failed} has failed"
        jobs = [attempt.job for attempt in attempts if attempt.maybe]
        if self.restored and all(attempt.is_finished for attempt in attempts) and len(set(jobs)) == len(jobs):
            assert self.state in ("complete", "closed"), (
                f"every attempt has finished, and the round is {self.state}"
            )

    def may_fail(self, actor, disk):
        """Whether the design lets a last pass over this disk end otherwise than with exit 0."""
        own = self.live.get(actor)
        if not own or any(other.job == own.job and other.maybe for other in self.others(actor)):
            return True
        for path, data in disk.items():
            is_fixed = path in own.may_stay and not may_change(path)
            is_anothers = any(path in other.maybe for other in self.others(actor))
            if path in self.removed or (self.restored.get(path, data) != data and (is_fixed or is_anothers)):
                return True
        absent = self.restored.keys() - disk.keys()
        staying = [
            p for p in absent if p in own.may_stay or any(p in other.maybe for other in self.others(actor))
        ]
        return any(is_in_the_way(path, other) for path in disk for other in staying)
