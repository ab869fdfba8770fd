"""The stages that delete an attempt's files on the Hub. Each looks at the Hub and the disk once more."""

import os

from uploader.disk.classify import LocalFile
from uploader.disk.outputs import Outputs
from uploader.formats.record import Entry, Record
from uploader.index.files import Files
from uploader.index.ledger import Ledger
from uploader.index.table import Table
from uploader.paths import ancestors, folder_of, to_os, with_ancestors
from uploader.problems import ExitCode, Problem
from uploader.progress import Say
from uploader.remote.other_rounds import place_of, places_of_other_rounds
from uploader.remote.round import RemoteRound
from uploader.remote.stale_lines import drop_lines, shards_with
from uploader.round import vanished
from uploader.round.fates import Fates
from uploader.round.ownership import Ownership
from uploader.round.pointers import still_named
from uploader.round.removal import carry_out, lingering, plan_departure
from uploader.round.retention import Departure
from uploader.round.rows import PassLog
from uploader.round.tree import RoundTree
from uploader.text import counted


class Departing:
    def __init__(self, remote: RemoteRound, outputs: Outputs, fates: Fates, log: PassLog, say: Say) -> None:
        self._remote, self._outputs, self._fates, self._log, self._say = remote, outputs, fates, log, say

    def clear_the_way(
        self, ownership: Ownership, tree: RoundTree, items: Files[LocalFile], notes: Record
    ) -> None:
        """Remove the files that no longer count, where these need their paths and cannot replace them."""
        leftovers = ownership.leftovers()
        if not leftovers and not tree.vanished:
            return
        by_target = Table((item.target, item.path) for item in items)
        folders = with_ancestors({folder_of(target) for target in by_target})
        local_folders = with_ancestors({folder_of(item.path) for item in items})
        paths = items.by_path

        def is_in_the_way(entry: Entry) -> bool:
            if entry.path in local_folders or any(folder in paths for folder in ancestors(entry.path)):
                return True
            if path := by_target.get(entry.target):
                return bool(entry.parts) or (path != entry.path and entry.path in tree.vanished)
            places = [] if entry.span else [blob.path for blob in entry.blobs]
            return any(
                place in by_target
                or place in folders
                or any(folder in by_target for folder in ancestors(place))
                for place in places
            )

        reasons = {path: vanished.REASON for path, entry in tree.vanished.items() if is_in_the_way(entry)}
        self._remove(ownership, reasons, list(filter(is_in_the_way, leftovers)), notes)

    def let_depart(self, ownership: Ownership, tree: RoundTree, notes: Record, *, is_finishing: bool) -> None:
        """Remove what `mirror`, `keep_last` and the job have let go, once what replaces it is verified."""
        fates, is_finishing = self._fates, is_finishing and not self._fates.has_errors()
        due = [each for each in tree.departures if each.paths and (is_finishing or not each.at_the_finish)]
        safe = self._verified_anew({path for each in due for path in each.after})
        errors = []
        if due:
            errors = [p.path for p in fates.problems(was_cut_short=True) if p.path and not p.is_warning]
        reasons: dict[str, str] = {}
        for each in due:
            # A file that has only just appeared, or is undeclared, shows that a newer folder is not done.
            troubled = (path for path in errors if not each.kept.isdisjoint(ancestors(path)))
            if unsafe := [*(path for path in each.after if path not in safe), *troubled]:
                if each.folders:
                    self._report_waiting(each, unsafe[0])
                continue
            for path in self._absent(each.paths) if each.must_be_absent else each.paths:
                if ownership.removable(path):
                    reasons.setdefault(path, each.reason)
        if reasons and not is_finishing:
            for path in still_named(self._remote.ledger, reasons):
                del reasons[path]
        leftovers = []
        if is_finishing and not fates.has_errors():
            own = (entry for entry in lingering(self._remote) if entry.origin.attempt in ownership.lineage)
            leftovers = [*ownership.leftovers(), *own]
        self._remove(ownership, reasons, leftovers, notes)

    def drop_replaced_lines(self) -> None:
        """Of packed files whose newer versions this pass has verified."""
        remote, fates = self._remote, self._fates

        def replaced() -> list[Entry]:
            ledger = remote.ledger
            outdated = []
            for path, entries in ledger.merged.outdated.items():
                if _is_verified_as_current(path, ledger, fates):
                    outdated += entries
            needed = set(map(place_of, ledger.standing_entries())) if outdated else set()
            return [entry for entry in outdated if place_of(entry) not in needed and remote.names(entry.repo)]

        if not (entries := replaced()):
            return
        snapshots = filter(None, map(remote.snapshot, {entry.repo for entry in entries}))
        if remote.damage() or not any(shards_with(each, set(map(place_of, entries))) for each in snapshots):
            return
        theirs, warnings = places_of_other_rounds(remote, entries, asks_every_round=False)
        fates.report(warnings)
        self._log.commits += drop_lines(remote, lambda: set(map(place_of, replaced())) - theirs.keys())
        self._find_packed_files_anew()

    def _find_packed_files_anew(self) -> None:
        """Shards were rewritten, so the files that stayed in them have to be verified in their new places."""
        current = self._remote.ledger.current
        packed = (entry for entry in self._fates.verified_entries() if entry.span and entry.path in current)
        message = "is no longer in its shard, which was written anew. Run the same command again."
        for entry, held in self._remote.check(packed):
            if not held:
                self._fates.fail(entry.path, Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))
            elif held.blobs != entry.blobs:
                self._fates.verified([held])

    def _remove(
        self, ownership: Ownership, reasons: dict[str, str], dropped: list[Entry], notes: Record
    ) -> None:
        remote, log = self._remote, self._log
        if not (reasons or dropped) or remote.damage():
            return
        removal = plan_departure(ownership, remote, reasons, dropped)
        try:
            carry_out(remote, removal, notes, self._say)
        finally:
            self._fates.report(removal.warnings)
            log.commits += removal.commits
            log.removed += [
                path for path in removal.done if path in reasons or path not in remote.ledger.current
            ]
            log.slots_freed += removal.slots_freed(removal.done)
        remote.refresh()
        if removal.lines:
            self._find_packed_files_anew()

    def _absent(self, paths: list[str]) -> list[str]:
        """A file in a folder that could not be listed is not in the walk, and may well be there."""
        outputs = self._outputs

        def is_no_file(path: str) -> bool:
            return outputs.is_absent(path) or os.path.isdir(to_os(outputs.local_path(path)))

        return outputs.watchdog.run("files were looked for", lambda: list(filter(is_no_file, paths)))

    def _verified_anew(self, paths: set[str]) -> set[str]:
        """Some may lie outside the scope, and so have no fate."""
        if not paths:
            return set()
        ledger = self._remote.ledger
        sound = (path for path in paths if not (fate := self._fates.get(path)) or fate.is_safe)
        entries = [
            ledger.current[path] for path in sound if path in ledger.current and path not in ledger.ties
        ]
        with self._remote.looking_anew():
            return {entry.path for entry, held in self._remote.check(entries) if held}

    def _report_waiting(self, departure: Departure, unsafe: str) -> None:
        """Older folders on this disk were not sent, so without the newer ones the pass must not hold."""
        is_explained = self._fates.has_errors() or self._fates.is_held_back(unsafe)
        message = (
            f"is not verified on the Hub, so the {counted(len(departure.paths), 'file')} that it replaces "
            f"stay ({departure.reason}). Run `uploader apply` where it is on disk, or give it up with "
            "`uploader remove`."
        )
        exit_code = ExitCode.OK if is_explained else ExitCode.HUB_MISMATCH
        self._fates.report([Problem("not-on-hub", message, exit_code, unsafe)])


def _is_verified_as_current(path: str, ledger: Ledger, fates: Fates) -> bool:
    fate = fates.get(path)
    return bool(fate and fate.is_safe and fate.entry and fate.entry.sha256 == ledger.current[path].sha256)
