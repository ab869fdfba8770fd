"""Tells when a round's files lie in several repos, or in one that its manifest no longer names."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from uploader.formats.attempts import Attempt, Stage
from uploader.formats.blobs import Repo
from uploader.formats.older_records import OlderRecord
from uploader.formats.record import Entry
from uploader.index.ledger import Ledger
from uploader.lists import grouped
from uploader.manifest.model import Artifact
from uploader.manifest.rules import Rules
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.round.model import RecordedRound
from uploader.round.tree import RoundTree
from uploader.text import counted, one_line, shell_word


def divided_artifacts(rules: Rules, ledger: Ledger, sent: Iterable[str]) -> Iterator[Problem]:
    """A warning for each such artifact that a pass has added to. `sent` are the paths that it sent."""
    if len(ledger.counts.by_repo) < 2:
        return
    grown = {rules.declaring(path) for path in sent}
    if not grown:
        return
    files: dict[Artifact | None, Counter[Repo]] = defaultdict(Counter)
    for path, entry in ledger.current.items():
        artifact = rules.declaring(path)
        if not artifact or entry.repo != artifact.chain.scratch:
            files[artifact][entry.repo] += 1
    for artifact in rules.manifest.artifacts:
        if artifact in grown and len(files[artifact]) > 1:
            shares = (f"{counted(n, 'file')} in {repo.id}" for repo, n in sorted(files[artifact].items()))
            message = (
                f"artifact `{artifact.name}` is divided: {', '.join(shares)}. Whoever reads one of these "
                f"repos with another tool gets a part of it, and no error. "
                f"Read it as uploader://{rules.manifest.round}/PATH, "
                "or with `uploader fetch`."
            )
            yield Problem("divided", message, ExitCode.OK)


def left_in_former_repos(remote: RemoteRound, tree: RoundTree) -> list[Problem]:
    """A new id in the manifest moves no file that is not on the disk.

    That is an error where the new repo is public, since its records could not name a private one.
    """
    stranded = (entry for entry in remote.stranded().entries if entry.path in tree.elsewhere)
    problems = []
    for repo, entries in grouped(stranded, lambda entry: entry.repo).items():
        artifacts = {tree.rules.declaring(entry.path) for entry in entries}
        firsts = [remote.members[artifact.chain.key][0] for artifact in artifacts if artifact]
        is_refused = remote.is_private(repo) and not all(first.is_private for first in firsts)
        message = (
            f"the manifest no longer names {repo.id}, and the {counted(len(entries), 'file')} there that "
            "this disk lacks stay where they are. To move them, run `uploader fetch` on this machine with "
            "the root as --to, and then `uploader apply`. Or put that id back."
        )
        problems.append(Problem("not-moved", message, ExitCode.HUB_REFUSES if is_refused else ExitCode.OK))
    return problems


def signs_of_a_part(
    repo: Repo, holds: Callable[[str], bool], ledgers: Mapping[str, Ledger]
) -> Iterator[Problem]:
    """For a reader with no manifest, who sees one repo's records of each round, and wants what `holds`."""
    for name, ledger in ledgers.items():
        wanted = [entry for entry in ledger.current.values() if holds(entry.target)]
        round, fetch = RecordedRound(ledger), f"`uploader fetch {shell_word(name)}`"
        if wanted and (sign := _sign_of_division(repo, ledger, wanted)):
            message = f"this is only a part: {sign}. Use {fetch}, which reads every repo of the round."
            yield Problem("divided", message, ExitCode.HUB_MISMATCH)
        elif wanted and not all(_has_ended_well(round, attempt) for attempt in round.attempts):
            message = (
                f"the records in {repo.id} do not show that the round {one_line(name)} has finished. "
                f"{fetch} reads every repo of it, and tells why."
            )
            yield Problem("unfinished", message, ExitCode.HUB_MISMATCH)


def _has_ended_well(round: RecordedRound, attempt: Attempt) -> bool:
    return not round.failures(attempt) and (round.is_finished(attempt) or attempt.stage is Stage.UNKNOWN)


def _sign_of_division(repo: Repo, ledger: Ledger, wanted: list[Entry]) -> str | None:
    others = {entry.repo.id for entry in wanted}
    # Older releases did not count a round's repos.
    for record in ledger.records:
        if isinstance(record, OlderRecord):
            others.update(name for each in record.reroutes for name in (each.source, each.destination))
    if others := others - {repo.id}:
        return f"the round's files are divided between {repo.id} and {one_line(', '.join(sorted(others)))}"
    if max(record.spread for record in ledger.records).repos > 1:
        return "the round lies in more repos than this one"
    return None
