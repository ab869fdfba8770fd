"""What the product owes its user after a sequence of commands. It imports no product code.

The model does not predict what a command does. It keeps the promises that exit 0 has made, and weakens one
only where the user has asked for that. `restored` is always what a machine with only the manifest fetched.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.search.layout import Layout, Scope, folder_of

# A pass that meets one of these sends nothing and makes no commit, unless it has --keep-going.
REFUSALS = {"undeclared", "missing", "collision"}


@dataclass
class Pass:
    """One `apply`, as its user saw it. `disk` is from before it."""

    pod: int
    layout: Layout
    disk: dict
    scope: Scope
    overwrite: bool
    keep_going: bool
    take_over: bool
    # The files that `remove` has taken out, and that it has therefore not sent.
    barred: set
    has_passed: bool
    was_cut_off: bool
    has_committed: bool
    has_raced: bool
    # The kinds of its problems and of its warnings, and the files that they name.
    kinds: set
    warnings: set
    named: set
    is_pushed: bool
    # After a race, the files that `fetch` names as being in conflict.
    tied: set

    @property
    def may_start_beside(self):
        """In a root that lacks files, such a pass begins a second attempt."""
        return self.scope.partial or bool(self.scope.only or self.scope.root)

    def files(self, *fates):
        return {
            p: data for p, data in self.disk.items() if self.scope.has(p) and self.layout.fate(p) in fates
        }


@dataclass
class Promise:
    """A file comes back with one of `contents`; None stands for its absence."""

    contents: set
    places: set
    # The pods whose resolved manifest names the file.
    witnesses: set
    # The manifest has dropped a repo that may hold it. Only a witness can carry it over.
    is_stranded: bool = False
    # A pass in mid-run may have replaced it, and then any pass may do so again.
    may_be_provisional: bool = False


@dataclass
class Model:
    promises: dict = field(default_factory=dict)
    # For each pod, what its last whole pass left behind, until that is made up for.
    left: dict = field(default_factory=dict)
    # The pods that have made a pass. While there is just one, which took nothing over, all files are its own.
    writers: set = field(default_factory=set)
    has_one_owner: bool = True
    deleted: set = field(default_factory=set)
    offered: dict = field(default_factory=lambda: defaultdict(set))

    def after_pass(self, done, before, restored):
        layout = done.layout
        declared = {path: data for path, data in done.files("declared").items() if path not in done.barred}
        self.writers.add(done.pod)
        self.has_one_owner &= self.writers == {done.pod} and not done.take_over and not done.may_start_beside
        if done.take_over or not before or (done.scope.is_whole and before.keys() <= done.disk.keys()):
            self.left.clear()  # It may continue or finish the other pods' attempts.
        for path, data in declared.items():
            self.offered[path].add(data)
        self._allow_changes(done, declared, before, restored)
        due = {p: data for p, data in declared.items() if not layout.is_retired(p, {*restored, *done.disk})}
        if done.scope.settled and done.has_passed:
            self._check_settled(done, restored)
        if done.has_passed and not done.scope.settled:
            assert not done.files("undeclared"), "exit 0 with an undeclared file"
            assert done.is_pushed or not done.files("in git"), "exit 0 with a file that git's remote lacks"
            self._promise(done, due)
            if self.has_one_owner and not done.has_raced and done.has_committed:
                self._check_mirror(done, restored)
        if done.scope.is_whole:
            self._note_what_is_left(done, due, before, restored)

    def after_removal(self, scope, restored, *, has_passed):
        for path in filter(scope.has, list(self.promises)):
            self.promises[path].contents.add(None)
        if has_passed:
            assert not list(filter(scope.has, restored)), "`remove` passed, and its files still come back"
        if not restored:
            self.left.clear()  # A round that goes whole takes its failures along.

    def after_closing(self):
        self.left.clear()

    def after_dropping_a_repo(self):
        """Its records are out of a new machine's sight."""
        self.left.clear()
        for promise in self.promises.values():
            promise.is_stranded = True

    def check_restored(self, layout, restored):
        for path, data in restored.items():
            assert data in self.offered[path], f"{path} comes back with bytes that no pod sent for it"
        for path, promise in self.promises.items():
            if not promise.is_stranded and layout.fate(path) == "declared":
                assert restored.get(path) in promise.contents, (
                    f"{path} was safe, and comes back as {restored.get(path)}, "
                    f"not as one of {promise.contents}"
                )

    def unfinished(self, layout, restored):
        """The files that a whole pass left behind, and that have neither arrived nor found a rule since."""
        return {
            path
            for files in self.left.values()
            for path, contents in files.items()
            if restored.get(path) not in contents
            and layout.fate(path) in ("declared", "undeclared")
            and not layout.is_retired(path, restored)
        }

    def _allow_changes(self, done, declared, before, restored):
        """What the user has asked for may happen, whether or not the pass holds."""
        layout, folders = done.layout, set(map(folder_of, declared))
        for path, promise in list(self.promises.items()):
            if path in done.tied:
                promise.contents.add(None)  # Both versions are in history, and a person has to choose.
            if layout.fate(path) != "declared":
                del self.promises[path]  # Nothing defends a file that no artifact declares.
            elif path in declared:
                is_moved = promise.places != {layout.place_of(path)}
                is_free = layout.is_mutable(path) or promise.may_be_provisional or None in promise.contents
                if is_free or done.overwrite or (is_moved and not done.scope.settled):
                    promise.may_be_provisional |= done.scope.settled and promise.contents != {declared[path]}
                    promise.contents.add(declared[path])
                promise.places.add(layout.place_of(path))
            elif done.scope.has(path) and layout.artifact_of(path).mirror and folder_of(path) in folders:
                promise.contents.add(None)
            # The newer folders have to be restorable. This one was whole or not by what the pass could see.
            siblings = {p for p in (*before, *done.disk) if folder_of(p) == folder_of(path)}
            if done.scope.has(path) and layout.is_retired(path, {*restored, *siblings}):
                promise.contents.add(None)

    def _check_settled(self, done, restored):
        for path, data in done.files("declared").items():
            # A model's folder, or one that `each` names, waits until all of it can go.
            goes_alone = done.layout.artifact_of(path).repo == "data" and not path.startswith("models/")
            if goes_alone and path not in done.named:
                assert restored.get(path) == data, f"{path} has settled, and was passed over in silence"

    def _check_mirror(self, done, restored):
        layout, folders = done.layout, set(map(folder_of, done.files("declared").keys() - done.barred))
        for path in filter(done.scope.has, restored):
            if layout.fate(path) == "declared" and path not in self.deleted:
                is_mirrored = layout.artifact_of(path).mirror and folder_of(path) in folders
                assert path in done.disk or not is_mirrored, f"{path} stays in spite of `mirror`"

    def _promise(self, done, due):
        for promise in self.promises.values():
            if done.scope.is_whole and done.pod in promise.witnesses:
                promise.is_stranded = False
        for path, data in due.items():
            earlier = self.promises.get(path)
            if earlier and not earlier.is_stranded:
                assert data in earlier.contents, f"{path} was safe, and was replaced unasked"
            self.promises[path] = Promise({data}, {done.layout.place_of(path)}, {done.pod})

    def _note_what_is_left(self, done, due, before, restored):
        left = {p: data for p, data in (due | done.files("undeclared")).items() if restored.get(p) != data}
        left = {path: data for path, data in left.items() if path not in done.tied}
        is_refused = not done.keep_going and not done.has_committed and (done.kinds & REFUSALS or not before)
        if "other-attempt" in done.kinds:
            return  # It records nothing.
        if is_refused or done.was_cut_off or "state-not-recorded" in done.warnings:
            # It could not record its failure. But if it got far enough, it has lifted its earlier one.
            if done.has_committed:
                self.left[done.pod] = {p: c for p, c in self.left.get(done.pod, {}).items() if p in left}
        else:
            self.left[done.pod] = {path: {data} for path, data in left.items()}

    def note_arrivals(self, layout, before, restored):
        """Once a file has arrived, or a rule has taken it, what becomes of it later is another matter."""
        still_left = self.unfinished(layout, restored)
        for pod, files in self.left.items():
            self.left[pod] = {
                path: contents
                for path, contents in files.items()
                if path in still_left and restored.get(path) == before.get(path)
            }
