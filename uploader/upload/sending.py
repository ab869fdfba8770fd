"""The stage that sends: a sender for each chain, side by side, so that no chain waits for another."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import wait
from pathlib import Path

from uploader.credentials.known import Credential
from uploader.disk.classify import LocalFile
from uploader.disk.screening import names_with_credentials
from uploader.disk.turns import Turn
from uploader.formats.record import Discarded, Entry, GitFile, Record
from uploader.hub.failures import HubFailure
from uploader.index.files import Files
from uploader.lists import chunks, grouped
from uploader.manifest.families import spec_of
from uploader.manifest.model import Chain
from uploader.manifest.rules import Rules
from uploader.paths import is_utf8
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress
from uploader.remote.moving import move_older_records
from uploader.remote.round import RemoteRound
from uploader.round.fates import Fates
from uploader.round.ownership import Ownership
from uploader.round.rows import PassLog
from uploader.round.tree import RoundTree
from uploader.threads import spawn
from uploader.upload.changes import Change, ChangeGroup, Work
from uploader.upload.diff import Writer, record_only
from uploader.upload.packing import Packer
from uploader.upload.repos import ChainRepos
from uploader.upload.sender import Sender
from uploader.watchdog import Watchdog

_REMARKS_PER_RECORD = 2_000


class Sending:
    """Keeps what the pass has learnt about the room in each repo from one wave to the next."""

    def __init__(
        self,
        remote: RemoteRound,
        rules: Rules,
        fates: Fates,
        log: PassLog,
        lock: Turn,
        watchdog: Watchdog,
        progress: Progress,
        scratch: Path,
    ) -> None:
        self._remote, self._rules, self._fates, self._log = remote, rules, fates, log
        self._lock, self._watchdog, self._progress, self._scratch = lock, watchdog, progress, scratch
        self._repos = {chain.key: ChainRepos(remote, chain, log, progress.say) for chain in remote.chains}
        self._refused: set[str] = set()

    def refuse_exposed_chains(self, *, keep_going: bool) -> None:
        """A chain that would expose its files gets none, unless the pass keeps going around that repo."""
        for key in dict.fromkeys(item.artifact.chain.key for item in self._fates.disk.declared):
            reasons = [state.barred for state in self._repos[key].states if state.barred]
            self._fates.report(Problem("visibility", reason, ExitCode.HUB_REFUSES) for reason in reasons)
            if reasons and not keep_going:
                self._refused.add(key)

    def admitted(self, items: Files[LocalFile]) -> Files[LocalFile]:
        if not self._refused:
            return items
        return items.where(lambda item: item.artifact.chain.key not in self._refused)

    def add_bookkeeping(
        self, work: dict[str, Work], tree: RoundTree, writer: Writer, known: frozenset[Credential]
    ) -> None:
        """Add records of the discards, and of the files that a machine with only the manifest would not find.

        Those are known only to the resolved manifest, or to a repo that the manifest no longer names. A pass
        that confirms does so for the attempt's files that were taken off this disk, too.
        """
        remote, origin = self._remote, writer.origin
        claims = [entry for entry in remote.stranded().entries if not self._fates.get(entry.path)]
        if writer.attempt:
            confirmed = origin._replace(is_provisional=False)
            unknown = (entry for path, entry in tree.elsewhere.items() if not remote.ledger.knows(path))
            claims += [entry._replace(origin=confirmed) for entry in unknown]
        if writer.attempt and not origin.is_provisional:
            for claim in filter(None, map(Ownership(remote.ledger, writer.attempt).claim, tree.elsewhere)):
                if claim.origin.is_provisional and claim.path not in remote.ledger.ties:
                    claims.append(
                        claim._replace(origin=origin, version=remote.ledger.version_of(claim.path) + 1)
                    )
        unrecorded = [remote.with_hashes(held) for _, held in remote.check(claims) if held]
        for chain, entries in grouped(unrecorded, self._chain_for).items():
            if chain.key not in self._refused:
                work.setdefault(chain.key, Work()).groups += record_only(remote, entries)
        if not work and tree.disk.in_git:
            work.update((chain.key, Work()) for chain in remote.chains if chain.key not in self._refused)
        if work and not tree.scope.is_narrow:
            unrecorded_files = [file for file, _ in (*tree.disk.discarded, *tree.disk.in_git)]
            self._add_remarks(work, tree, origin.attempt, names_with_credentials(unrecorded_files, known))

    def send(self, work: dict[str, Work], notes: Record) -> None:
        if any(each.has_any for each in work.values()):
            move_older_records(self._remote, self._remote.hub.connection.new_budget())
        for repos in self._repos.values():
            repos.notes = notes
        if sizes := [entry.size for each in work.values() for entry in each.entries()]:
            self._progress.stage("uploading", len(sizes), sum(sizes), is_upload=True)
        # Chains that share a repo go one after the other, since they share its room.
        families: dict[str, list[str]] = defaultdict(list)
        for key in (key for key, each in work.items() if each.has_any and key not in self._refused):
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

    def _add_remarks(
        self, work: dict[str, Work], tree: RoundTree, attempt: str, secret_names: set[str]
    ) -> None:
        """They go to a private repo if the round has one, and else without what may be meant for one."""

        def is_private(key: str) -> bool:
            return self._repos[key].states[0].private

        key, ledger = (
            min(work, key=lambda key: (not is_private(key), not work[key].groups)),
            self._remote.ledger,
        )
        secret = (
            [] if is_private(key) else [a for a in self._rules.manifest.artifacts if is_private(a.chain.key)]
        )

        def may_name(path: str) -> bool:
            return (
                is_utf8(path)
                and path not in secret_names
                and not any(artifact.files.matches(path) for artifact in secret)
            )

        discarded = (file for file, _ in tree.disk.discarded if not tree.is_retired(file.path))
        discards = [file for file in discarded if file.path not in ledger.discards and may_name(file.path)]
        pushed = [file for file in self._newly_in_git(attempt) if may_name(file.path)]
        for remarks in (
            *(
                Record(discards=[Discarded(file.path, file.size, attempt) for file in some])
                for some in chunks(discards, _REMARKS_PER_RECORD)
            ),
            *(Record(in_git=list(some)) for some in chunks(pushed, _REMARKS_PER_RECORD)),
        ):
            work[key].groups.append(ChangeGroup([Change([], remarks=remarks)], private_only=is_private(key)))

    def _newly_in_git(self, attempt: str) -> Iterator[GitFile]:
        for file, _ in self._fates.disk.in_git:
            known, sha256 = self._remote.ledger.in_git.get(file.path), self._fates.sha256_of(file.path)
            if sha256 and not (known and known.sha256 == sha256):
                version = known.version + 1 if known else 1
                yield GitFile(
                    file.path, version, file.size, sha256, self._fates.git_revisions[file.path], attempt
                )
