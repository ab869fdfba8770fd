"""The stage that sends: a sender for each chain, side by side, so that no chain waits for another."""

from collections import defaultdict
from concurrent.futures import wait
from pathlib import Path

from uploader.disk.classify import LocalFile
from uploader.disk.lock import RoundLock
from uploader.disk.walk import DiskFile
from uploader.disk.watchdog import Watchdog
from uploader.formats.record import Entry, Record
from uploader.hub.failures import HubFailure
from uploader.lists import grouped
from uploader.manifest.families import spec_of
from uploader.manifest.model import Chain
from uploader.manifest.rules import Rules
from uploader.paths import is_utf8
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress
from uploader.remote.round import RemoteRound
from uploader.threads import chunks, spawn
from uploader.upload.changes import Change, ChangeGroup, Work
from uploader.upload.diff import record_only
from uploader.upload.packing import Packer
from uploader.upload.repos import ChainRepos
from uploader.upload.sender import Sender
from uploader.verdict.fates import Fates
from uploader.verdict.rows import PassLog
from uploader.verdict.tree import RoundTree

_DISCARDS_PER_RECORD = 2_000


class Sending:
    """Keeps what the pass has learnt about the room in each repo from one wave to the next."""

    def __init__(
        self,
        remote: RemoteRound,
        rules: Rules,
        fates: Fates,
        log: PassLog,
        lock: RoundLock,
        watchdog: Watchdog,
        progress: Progress,
        scratch: Path,
    ) -> None:
        self._remote, self._rules, self._fates, self._log = remote, rules, fates, log
        self._lock, self._watchdog, self._progress, self._scratch = lock, watchdog, progress, scratch
        log.reroutes.update(remote.ledger.reroutes)
        self._repos = {chain.key: ChainRepos(remote, chain, log, progress.say) for chain in remote.chains}
        self._refused: set[str] = set()

    def refuse_exposed_chains(self, *, keep_going: bool) -> None:
        """A chain that would expose its files gets none, unless the pass keeps going around that repo."""
        for key in dict.fromkeys(item.artifact.chain.key for item in self._fates.disk.declared):
            reasons = [state.barred for state in self._repos[key].states if state.barred]
            self._fates.report(Problem("visibility", reason, ExitCode.HUB_REFUSES) for reason in reasons)
            if reasons and not keep_going:
                self._refused.add(key)

    def admitted(self, items: list[LocalFile]) -> list[LocalFile]:
        return [item for item in items if item.artifact.chain.key not in self._refused]

    def add_bookkeeping(self, work: dict[str, Work], tree: RoundTree, machine: str) -> None:
        """Add records of the discards, and of the files that a machine with only the manifest would not find.

        Those are known only to the resolved manifest, or to a repo that the manifest no longer names.
        """
        remote = self._remote
        claims = [
            c._replace(by=machine) for path, c in tree.elsewhere.items() if not remote.ledger.knows(path)
        ]
        claims += [entry for entry in remote.stranded().entries if not self._fates.get(entry.path)]
        unrecorded = [remote.with_hashes(held) for _, held in remote.check(claims) if held]
        for chain, entries in grouped(unrecorded, self._chain_for).items():
            if chain.key not in self._refused:
                work.setdefault(chain.key, Work()).groups += record_only(remote, entries)
        if work and not tree.scope.is_narrow:
            self._add_discards(
                work, [file for file, _ in tree.disk.discarded if not tree.is_retired(file.path)]
            )

    def send(self, work: dict[str, Work], notes: Record) -> None:
        for repos in self._repos.values():
            repos.notes = notes
        if sizes := [entry.size for each in work.values() for entry in each.entries()]:
            self._progress.stage("uploading", len(sizes), sum(sizes), is_upload=True)
        # Chains that share a repo go one after the other, since they share its room.
        families: dict[str, list[str]] = defaultdict(list)
        for key in (
            key for key, each in work.items() if (each.groups or each.to_pack) and key not in self._refused
        ):
            families[self._remote.families.of_chain(self._repos[key].chain)].append(key)

        def send_family(keys: list[str]) -> None:
            with self._lock.working():
                for key in keys:
                    packer = Packer(work[key], self._watchdog, self._fates)
                    sender = Sender(
                        self._repos[key], packer, self._fates, self._lock, self._progress, self._scratch
                    )
                    sender.send(work.pop(key).groups)

        sending = [spawn(send_family, keys) for keys in families.values()]
        wait(sending)
        failures = [error for outcome in sending if (error := outcome.exception())]
        for failure in failures[1:]:
            if not isinstance(failure, HubFailure):
                raise failure
            self._fates.report([failure.problem()])
        if failures:
            raise failures[0]

    def _chain_for(self, entry: Entry) -> Chain:
        chains, artifact = self._remote.chains, self._rules.declaring(entry.path)
        holding = (chain for chain in chains if spec_of(chain, entry.repo))
        return next(holding, artifact.chain if artifact else chains[0])

    def _add_discards(self, work: dict[str, Work], discards: list[DiskFile]) -> None:
        """They go to a private repo if the round has one, and else without what may be meant for one."""

        def is_private(key: str) -> bool:
            return self._repos[key].states[0].private

        new = [f for f in discards if f.path not in self._remote.ledger.discards and is_utf8(f.path)]
        key = min(work, key=lambda key: (not is_private(key), not work[key].groups))
        if not is_private(key):
            private = [a for a in self._rules.manifest.artifacts if is_private(a.chain.key)]
            new = [file for file in new if not any(artifact.files.matches(file.path) for artifact in private)]
        for some in chunks(new, _DISCARDS_PER_RECORD):
            change = Change([], discards={file.path: file.size for file in some})
            work[key].groups.append(ChangeGroup([change], private_only=is_private(key)))
