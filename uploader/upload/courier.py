"""Delivers files to their chains. Families of chains go side by side, so that none waits for another."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import wait

from uploader.disk.classify import LocalFile
from uploader.disk.sources import Upload, WholeFile
from uploader.disk.walk import DiskFile
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import ASIDE, Entry, conflicts_folder
from uploader.hub.failures import HubFailure
from uploader.manifest.families import spec_of
from uploader.paths import is_utf8
from uploader.problems import ExitCode, Problem
from uploader.threads import chunks, spawn
from uploader.upload.changes import Change, ChangeGroup
from uploader.upload.diff import Triage, record_only
from uploader.upload.packing import Packer
from uploader.upload.repos import ChainRepos
from uploader.upload.sender import Sender
from uploader.upload.tools import Tools

_DISCARDS_PER_RECORD = 2_000

Work = dict[str, list[ChangeGroup]]


class Courier:
    """A chain that would expose its files gets none, unless the run keeps going: then it is routed around."""

    def __init__(self, tools: Tools, all_items: list[LocalFile]) -> None:
        self._tools, self._remote, self._delivery, self._all_items = (
            tools,
            tools.remote,
            tools.delivery,
            all_items,
        )
        self._delivery.reroutes.update(self._remote.ledger.reroutes)
        self._repos = {chain.key: ChainRepos(tools, chain) for chain in self._remote.manifest.chains}
        self._packers = {key: Packer(tools.watchdog, tools.delivery) for key in self._repos}
        self._senders = {key: Sender(tools, repos, self._packers[key]) for key, repos in self._repos.items()}
        for key in dict.fromkeys(item.artifact.chain.key for item in all_items):
            reasons = [state.barred for state in self._repos[key].states if state.barred]
            self._delivery.findings += [
                Problem("visibility", reason, ExitCode.HUB_REFUSES) for reason in reasons
            ]
            if reasons and not tools.switches.keep_going:
                self._delivery.refused_chains.add(key)

    def deliver(
        self, items: list[LocalFile], discards: Sequence[DiskFile] = (), unrecorded: Sequence[Entry] = ()
    ) -> None:
        self._tools.progress.stage("comparing with the Hub")
        work: Work = {
            key: Triage(self._tools, self._repos[key].chain, self._packers[key], self._all_items).groups(
                members
            )
            for key, members in self._by_chain(items).items()
        }
        for key, repos in self._repos.items():
            ours = [entry for entry in unrecorded if spec_of(repos.chain, entry.repo)]
            if ours and key not in self._delivery.refused_chains:
                work.setdefault(key, []).extend(record_only(self._remote, ours))
        self._add_discards(work, discards)
        self._send(work)

    def store_aside(self, items: list[LocalFile]) -> None:
        """Keep the bytes of files that are in conflict, where they replace nothing."""
        recorded = {entry.target: entry for entry in self._remote.ledger.aside}
        work: Work = {}
        for key, members in self._by_chain(items).items():
            changes = [self._aside(item) for item in members]
            known = filter(None, (recorded.get(change.entries[0].target) for change in changes))
            self._delivery.credit([held for _, held in self._remote.check(known) if held])
            work[key] = [
                ChangeGroup([p]) for p in changes if p.entries[0].path not in self._delivery.stored_aside
            ]
        self._send(work)

    def _by_chain(self, items: list[LocalFile]) -> dict[str, list[LocalFile]]:
        grouped: dict[str, list[LocalFile]] = defaultdict(list)
        for item in items:
            grouped[item.artifact.chain.key].append(item)
        return {key: members for key, members in grouped.items() if key not in self._delivery.refused_chains}

    def _aside(self, item: LocalFile) -> Change:
        hasher, chain = self._tools.hasher, item.artifact.chain
        digest = hasher.digests[item.path]
        target = f"{conflicts_folder(self._remote.manifest.round)}/{digest.sha256}/{item.path}"
        blob, repo = Blob(target, digest.size, digest.sha256, digest.git), Repo(chain.repos[0].id, chain.type)
        entry = Entry(
            item.path, target, item.artifact.name, ASIDE, digest.size, digest.sha256, repo, "", (blob,)
        )
        return Change([entry], Upload(blob, WholeFile(hasher.local_path(item.path)), digest.is_lfs))

    def _add_discards(self, work: Work, discards: Sequence[DiskFile]) -> None:
        """They go to a private repo if the round has one, and else without what may be meant for one."""
        new = [
            file for file in discards if file.path not in self._remote.ledger.discards and is_utf8(file.path)
        ]
        if not new or not work:
            return
        key = min(work, key=lambda key: (not self._repos[key].states[0].private, not work[key]))
        is_private = self._repos[key].states[0].private
        if not is_private:
            private = [
                a for a in self._remote.manifest.artifacts if self._repos[a.chain.key].states[0].private
            ]
            new = [file for file in new if not any(artifact.files.matches(file.path) for artifact in private)]
        for some in chunks(new, _DISCARDS_PER_RECORD):
            change = Change([], discards={file.path: file.size for file in some})
            work[key].append(ChangeGroup([change], private_only=is_private))

    def _send(self, work: Work) -> None:
        sizes = [e.size for groups in work.values() for b in groups for p in b.waiting for e in p.entries]
        packed = {key: self._packers[key].ordered_sizes() for key in work}
        sizes += [size for some in packed.values() for size in some]
        if sizes:
            self._tools.progress.stage("uploading", len(sizes), sum(sizes), is_upload=True)
        families: dict[str, list[str]] = defaultdict(list)
        for key in (key for key in work if work[key] or packed[key]):
            families[self._remote.families.of_chain(self._repos[key].chain)].append(key)

        def send(keys: list[str]) -> None:
            with self._tools.turn.working():
                for key in keys:
                    self._senders[key].send(work.pop(key))

        sending = [spawn(send, keys) for keys in families.values()]
        wait(sending)
        failures = [error for outcome in sending if (error := outcome.exception())]
        for failure in failures[1:]:
            if not isinstance(failure, HubFailure):
                raise failure
            self._delivery.findings.append(failure.problem())
        if failures:
            raise failures[0]
