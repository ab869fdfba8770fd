"""`report`: Markdown for a round's write-up."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.errors import passed
from uploader.formats.blobs import Repo
from uploader.formats.record import Entry
from uploader.formats.resolved import DISCARDED, IN_GIT, UNDECLARED, UPLOADED, FileRow
from uploader.lists import grouped
from uploader.manifest.load import ManifestSource, source_name
from uploader.manifest.params import Params
from uploader.manifest.readable import load_readable
from uploader.paths import StrPath, common_path, folder_of
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress, Say
from uploader.reading.catalog import Catalog, with_catalog
from uploader.reading.hints import loading_code
from uploader.remote.session import SANDBOX_ENDPOINT, HubOptions
from uploader.round import vanished
from uploader.round.audit import check_claims, check_round
from uploader.round.fates import Fates
from uploader.round.history import REPLACED, AttemptRow, attempt_rows
from uploader.round.judge import Judgement, RoundState, in_words
from uploader.round.results import RoundResult, collecting
from uploader.round.tree import RoundTree
from uploader.text import counted, human_size, one_line

_MOST_LINKS = 4
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(kw_only=True)
class ReportResult(RoundResult):
    """A round that fails still has a report, which says so."""

    markdown: str = ""
    complete: bool = False
    attempts: list[AttemptRow] = field(default_factory=list)

    def _is_a_proof(self) -> bool:
        return True

    def to_json(self) -> dict[str, Any]:
        attempts = list(map(asdict, self.attempts))
        return super().to_json() | {
            "complete": self.complete,
            "markdown": self.markdown,
            "attempts": attempts,
        }


def report(
    manifest: ManifestSource,
    *,
    params: Params | None = None,
    resolved: StrPath | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> ReportResult:
    """Summarize a round from its records. It fails where `verify` would, with them alone."""
    result = ReportResult(manifest=source_name(manifest), rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        loaded = load_readable(manifest, params)
        result.round = loaded.round
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        with_catalog(
            result,
            loaded,
            resolved,
            options,
            progress,
            lambda catalog: _write(result, catalog, manifest, sandbox),
            needs_the_hub=True,
        )
    return passed(result)


def _write(result: ReportResult, catalog: Catalog, source: ManifestSource, sandbox: StrPath | None) -> None:
    tree = catalog.tree()
    errors = _errors(catalog, tree)
    result.add(*errors)
    if catalog.judgement and not catalog.rules.manifest.frozen_by:
        result.attempts = attempt_rows(catalog.judgement.round)
    is_rehearsal = catalog.endpoint == SANDBOX_ENDPOINT
    sections = [
        f"## Artifacts of {_text(catalog.rules.manifest.round)}",
        "**Rehearsal in a sandbox: none of this is on the real Hub.**" if is_rehearsal else "",
        _table(("Artifact", "Files", "Size", "Where"), _artifacts(catalog, tree)),
        _table(("In git, at commit", "Files", "Size", "Under"), _in_git(catalog)),
        _table(("Discarded", "Files", "Size", "To regenerate"), _discards(catalog)),
        _table(("Removed", "Files"), _removed(catalog)),
        _table(
            ("Rerouted from", "To", "Reason"),
            (map(_text, (r.source, r.destination, r.reason)) for r in catalog.reroutes()),
        ),
        _table(("Stored aside after a conflict", "Where"), _aside(catalog)),
        _table(
            ("Attempt", "State", "Started", "Ended", "Commit", "Command", "Machine"),
            map(_attempt, result.attempts),
        ),
        _table(("Input", "From", "Files", "Size", "Digest"), _inputs(result.attempts)),
        _loading(tree, source, sandbox),
        _state(catalog.judgement) if catalog.judgement else "",
        _verdict(catalog, list(_in_brief(errors, result.state))),
    ]
    result.markdown = "\n\n".join(filter(None, sections)) + "\n"
    result.complete = not errors and catalog.remote is not None


def _text(text: str) -> str:
    """Text that can be neither markup nor the end of a cell."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", one_line(" ".join(text.split())))


def _table(head: tuple[str, ...], rows: Iterable[Iterable[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|" + " --- |" * len(head), *lines]) if lines else ""


def _artifacts(catalog: Catalog, tree: RoundTree) -> Iterator[tuple[str, ...]]:
    manifest = catalog.rules.manifest
    by_artifact: dict[str, list[Entry]] = {
        each.name: [] for each in manifest.artifacts if manifest.is_written
    }
    for entry in catalog.at_living_commits(list(tree.recorded.values())):
        name = "(no longer declared)" if entry.path in tree.undeclared else entry.artifact
        by_artifact.setdefault(name, []).append(entry)
    for name, entries in by_artifact.items():
        by_repo = grouped(entries, lambda entry: entry.repo)
        places = "; ".join(_place(catalog, repo, by_repo[repo]) for repo in sorted(by_repo))
        yield _text(name), f"{len(entries):,}", human_size(sum(entry.size for entry in entries)), places


def _place(catalog: Catalog, repo: Repo, entries: list[Entry]) -> str:
    """A link for each commit that brought files, to the folder that holds them there."""
    folders: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        folders[entry.revision].append(folder_of(entry.path_in_repo))
    largest = sorted(folders, key=lambda commit: (-len(folders[commit]), commit))[:_MOST_LINKS]
    urls = {c: catalog.url(repo, "tree", c, common_path(set(folders[c]))) for c in largest}
    links = [f"[{_text(commit[:8] or 'bucket')}]({url})" for commit, url in urls.items()]
    if len(folders) > len(links):
        links.append(f"and {counted(len(folders) - len(links), 'more commit')}")
    return f"{_text(repo.id)} ({counted(len(entries), 'file')}): {', '.join(links)}"


def _attempt(row: AttemptRow) -> Iterator[str]:
    gpus = [f"{number} x {name}" for name, number in Counter(row.gpus).items()]
    versions = [f"{name} {version}" for name, version in row.versions.items()]
    cells = (
        f"{row.id} ({row.job})" if row.job and row.job != row.id else row.id,
        row.state,
        row.started,
        row.ended,
        row.commit and row.commit[:12] + (", dirty" if row.dirty else ""),
        row.command,
        ", ".join(filter(None, [row.host, *gpus, *versions])),
    )
    return (_text(cell or "-") for cell in cells)


def _inputs(attempts: list[AttemptRow]) -> Iterator[tuple[str, ...]]:
    counting = (each for row in attempts if row.state != REPLACED for each in row.inputs)
    for each in {(each.name, each.digest): each for each in counting}.values():
        sizes = (f"{each.files:,}", human_size(each.size)) if each.files else ("-", "-")
        yield _text(each.name), _text(each.source or "-"), *sizes, _text(each.digest[:12])


def _loading(tree: RoundTree, source: ManifestSource, sandbox: StrPath | None) -> str:
    code = loading_code(tree, source, sandbox)
    return code and f"To load it, wherever its files lie:\n\n```python\n{code}\n```"


def _in_git(catalog: Catalog) -> Iterator[tuple[str, ...]]:
    for commit, rows in grouped(catalog.in_git(), lambda row: row.revision or "").items():
        under = common_path(row.path for row in rows) or "."
        yield _text(commit), f"{len(rows):,}", human_size(sum(row.size or 0 for row in rows)), _text(under)


def _discards(catalog: Catalog) -> Iterator[tuple[str, ...]]:
    sizes: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row in catalog.discards():
        sizes[row.reason or "", row.regen_recipe or "no recipe"].append(row.size or 0)
    for (reason, recipe), each in sizes.items():
        yield _text(reason), f"{len(each):,}", human_size(sum(each)), _text(recipe)


def _aside(catalog: Catalog) -> Iterator[tuple[str, ...]]:
    for entry in catalog.at_living_commits(catalog.rivals_aside()):
        url = catalog.url(entry.repo, "resolve", entry.revision, entry.path_in_repo)
        yield _text(entry.path), f"[{_text(entry.repo.id)}]({url})"


def _removed(catalog: Catalog) -> Iterator[tuple[str, ...]]:
    ledger = catalog.ledger
    reasons = (
        Counter(t.reason for path, t in ledger.removed.items() if ledger.has_removed(path)) if ledger else {}
    )
    reasons.pop(vanished.REASON, None)  # Those were never part of the result.
    return ((_text(reason), f"{number:,}") for reason, number in sorted(reasons.items()))


def _state(judgement: Judgement) -> str:
    closing = judgement.round.closing
    return f"State: {in_words(judgement.state.value)}." + (
        f" Reason: {_text(closing.reason)}" if closing else ""
    )


def _errors(catalog: Catalog, tree: RoundTree) -> list[Problem]:
    """Those that `verify` finds in the records, and those that only this machine knows of."""
    judgement, resolved = catalog.judgement, catalog.resolved
    errors = []
    if catalog.remote and judgement:
        fates = Fates()
        fates.declare(tree.disk)
        check_claims(catalog.remote, tree, fates)
        fates.report(check_round(catalog.remote, tree, judgement, fates, is_excused=False))
        fates.conclude()
        errors = [problem for problem in fates.problems() if not problem.is_warning]
    if not resolved or (judgement and judgement.state is RoundState.CLOSED):
        return errors
    # A pass that was refused made no commit.
    for row in resolved.files.values():
        if _is_left(row, tree):
            exit_code = ExitCode.DISK if row.status == UNDECLARED else ExitCode.HUB_MISMATCH
            message = "the last `apply` on this machine did not upload it. Run that again."
            errors.append(Problem(row.status, message, exit_code, row.path))
    if not resolved.complete and (not judgement or judgement.state is RoundState.UNKNOWN):
        message = "the last `apply` on this machine was partial or failed. Run it again."
        errors.append(Problem("last-apply", message, ExitCode.HUB_MISMATCH))
    return errors


def _in_brief(errors: list[Problem], state: str | None) -> Iterator[str]:
    for kind, number in Counter(error.kind for error in errors).items():
        files = counted(number, "file")
        yield {
            "unfinished": f"its state is {state}",
            "missing": f"{number:,} missing",
            "conflict": f"{files} in conflict",
            "collision": f"{files} in another's place",
            "divided": f"{counted(number, 'model folder')} in two repos",
            "damaged-record": counted(number, "damaged record"),
            "not-on-hub": f"{files} no longer on the Hub as recorded",
            "visibility": "a repo is public that should not be",
            "no-records": "it has no records",
            "last-apply": "the last `apply` on this machine was partial or failed",
        }.get(kind, f"{files} {kind}")


def _is_left(row: FileRow, tree: RoundTree) -> bool:
    if row.status in (UPLOADED, DISCARDED, IN_GIT) or row.path in tree.undeclared:
        return False
    recorded = tree.recorded.get(row.path)
    return not recorded or recorded.size != row.size or row.sha256 not in (None, recorded.sha256)


def _verdict(catalog: Catalog, faults: list[str]) -> str:
    if faults:
        return f"**Verdict: FAIL.** The round is incomplete: {'; '.join(faults)}."
    if not catalog.remote:
        return (
            "**Verdict: UNCHECKED.** The last `apply` here verified every file, "
            "but the Hub could not be asked."
        )
    return "**Verdict: PASS.** The Hub holds every recorded file."
