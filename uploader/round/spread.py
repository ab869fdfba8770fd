"""Tells when an artifact lies in several repos: whoever reads just one of them gets a part, and no error."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping

from uploader.formats.blobs import Repo
from uploader.formats.ledger import Ledger
from uploader.formats.record import Entry
from uploader.manifest.model import Artifact
from uploader.manifest.rules import Rules
from uploader.problems import ExitCode, Problem
from uploader.text import counted, one_line


def divided_artifacts(rules: Rules, ledger: Ledger, sent: Iterable[str]) -> Iterator[Problem]:
    """A warning for each such artifact that a pass has added to. `sent` are the paths that it sent."""
    if len({entry.repo for entry in ledger.current.values()}) < 2:
        return
    grown = {rules.declaring(path) for path in sent}
    files: dict[Artifact | None, Counter[Repo]] = defaultdict(Counter)
    for path, entry in ledger.current.items() if grown else ():
        files[rules.declaring(path)][entry.repo] += 1
    for artifact in rules.manifest.artifacts:
        if artifact in grown and len(files[artifact]) > 1:
            shares = (f"{counted(n, 'file')} in {repo.id}" for repo, n in sorted(files[artifact].items()))
            message = (
                f"artifact `{artifact.name}` is divided: {', '.join(shares)}. Whoever reads one of these "
                f"repos gets a part of it, and no error. Read it as uploader://{rules.manifest.round}/PATH, "
                "or with `uploader fetch`."
            )
            yield Problem("divided", message, ExitCode.OK)


def signs_of_division(
    repo: Repo, holds: Callable[[str], bool], ledgers: Mapping[str, Ledger]
) -> Iterator[Problem]:
    """For a reader with no manifest, who sees one repo's records of each round, and wants what `holds`."""
    for name, ledger in ledgers.items():
        wanted = [entry for entry in ledger.current.values() if holds(entry.target)]
        if wanted and (sign := _sign(repo, ledger, wanted)):
            message = (
                f"this may be only a part: {sign}. Use `uploader fetch {name}`, which reads every repo of "
                "the round, or unpack the others too."
            )
            yield Problem("divided", message, ExitCode.OK)


def _sign(repo: Repo, ledger: Ledger, wanted: list[Entry]) -> str | None:
    others = {entry.repo.id for entry in wanted}
    for reroute in ledger.reroutes:
        if reroute.repo_type == repo.type and repo.id in (reroute.source, reroute.destination):
            others |= {reroute.source, reroute.destination}
    if others := others - {repo.id}:
        return f"the round's files are divided between {repo.id} and {one_line(', '.join(sorted(others)))}"
    # A repo that was full could not be told where the rest went. But a pass may have foreseen their number.
    for attempt in ledger.attempts.live.values():
        if (known := ledger.landed.get(attempt.id, 0)) < attempt.files:
            return f"a pass was to record {counted(attempt.files, 'file')}, of which {repo.id} has {known:,}"
    return None
