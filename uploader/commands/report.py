"""`report`: Markdown for a round's write-up."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from uploader.commands.catalog import Catalog, catalog_even_offline
from uploader.commands.common import RoundResult, collecting
from uploader.commands.defaults import RETRY_BUDGET, STALL_TIMEOUT
from uploader.errors import passed
from uploader.formats.blobs import Repo
from uploader.formats.record import Entry
from uploader.formats.resolved import DISCARDED, UPLOADED
from uploader.manifest.load import load_manifest
from uploader.paths import StrPath, folder_of
from uploader.progress import Progress, Say
from uploader.remote.session import SANDBOX_ENDPOINT, HubOptions
from uploader.text import counted, human_size, one_line

_MOST_LINKS = 4
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


@dataclass(kw_only=True)
class ReportResult(RoundResult):
    """An incomplete round still has a report; `complete` and the report's verdict say so."""

    markdown: str = ""
    complete: bool = False

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"complete": self.complete, "markdown": self.markdown}


def report(
    manifest: StrPath,
    *,
    resolved: StrPath | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> ReportResult:
    """Summarize a round from its records."""
    result = ReportResult(manifest=str(manifest), rehearsal=sandbox is not None)
    with collecting(result), Progress(say) as progress:
        loaded = load_manifest(manifest)
        result.round = loaded.round
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        catalog = catalog_even_offline(result, loaded, resolved, options, progress)
        faults = list(_faults(catalog))
        sections = [
            f"## Artifacts of {_text(loaded.round)}",
            "**Rehearsal in a sandbox: none of this is on the real Hub.**"
            * (catalog.endpoint == SANDBOX_ENDPOINT),
            _table(("Artifact", "Files", "Size", "Where"), _artifacts(catalog)),
            _table(("Discarded", "Files", "Size", "To regenerate"), _discards(catalog)),
            _table(
                ("Rerouted from", "To", "Reason"),
                (map(_text, (r.source, r.destination, r.reason)) for r in catalog.reroutes()),
            ),
            _table(("Stored aside after a conflict", "Where"), _aside(catalog)),
            _verdict(catalog, faults),
        ]
        result.markdown, result.complete = "\n\n".join(filter(None, sections)) + "\n", not faults
    return passed(result)


def _text(text: str) -> str:
    """Text that can be neither markup nor the end of a cell."""
    return _MARKUP.sub(lambda found: f"&#{ord(found[0])};", one_line(" ".join(text.split())))


def _table(head: tuple[str, ...], rows: Iterable[Iterable[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(head)} |", "|" + " --- |" * len(head), *lines]) if lines else ""


def _artifacts(catalog: Catalog) -> Iterator[tuple[str, ...]]:
    by_artifact: dict[str, list[Entry]] = {artifact.name: [] for artifact in catalog.rules.manifest.artifacts}
    for entry in catalog.entries.values():
        by_artifact.setdefault(entry.artifact, []).append(entry)
    for name, entries in by_artifact.items():
        by_repo: dict[Repo, list[Entry]] = defaultdict(list)
        for entry in entries:
            by_repo[entry.repo].append(entry)
        places = "; ".join(_place(catalog, repo, by_repo[repo]) for repo in sorted(by_repo))
        yield _text(name), f"{len(entries):,}", human_size(sum(entry.size for entry in entries)), places


def _place(catalog: Catalog, repo: Repo, entries: list[Entry]) -> str:
    """A link for each commit that brought files, to the folder that holds them there."""
    folders: dict[str, list[str]] = defaultdict(list)
    for entry in entries:
        folders[entry.revision].append(folder_of(entry.path_in_repo))
    largest = sorted(folders, key=lambda commit: (-len(folders[commit]), commit))[:_MOST_LINKS]
    urls = {c: catalog.url(repo, "tree", c, os.path.commonpath(set(folders[c]))) for c in largest}
    links = [f"[{_text(commit[:8])}]({url})" for commit, url in urls.items()]
    if len(folders) > len(links):
        links.append(f"and {counted(len(folders) - len(links), 'more commit')}")
    return f"{_text(repo.id)} ({counted(len(entries), 'file')}): {', '.join(links)}"


def _discards(catalog: Catalog) -> Iterator[tuple[str, ...]]:
    sizes: dict[tuple[str, str], list[int]] = defaultdict(list)
    for row in catalog.discards():
        sizes[row.reason or "", row.regen_recipe or "no recipe"].append(row.size or 0)
    for (reason, recipe), each in sizes.items():
        yield _text(reason), f"{len(each):,}", human_size(sum(each)), _text(recipe)


def _aside(catalog: Catalog) -> Iterator[tuple[str, ...]]:
    for entry in catalog.ledger.rivals_aside() if catalog.ledger else ():
        url = catalog.url(entry.repo, "resolve", entry.revision, entry.path_in_repo)
        yield _text(entry.path), f"[{_text(entry.repo.id)}]({url})"


def _faults(catalog: Catalog) -> Iterator[str]:
    rows = catalog.resolved.files.values() if catalog.resolved else ()
    for status, number in Counter(
        row.status for row in rows if row.status not in (UPLOADED, DISCARDED)
    ).items():
        yield f"{counted(number, 'file')} {status}"
    if missing := catalog.tree().missing():
        yield f"{len(missing):,} missing"
    if catalog.ties:
        yield f"{counted(len(catalog.ties), 'file')} in conflict"
    if catalog.damage:
        yield counted(len(catalog.damage), "damaged record")
    if catalog.resolved and not catalog.resolved.complete:
        yield "the last `apply` on this machine was partial or failed"


def _verdict(catalog: Catalog, faults: list[str]) -> str:
    if faults:
        return f"**Verdict: FAIL.** The round is incomplete: {'; '.join(faults)}."
    if catalog.resolved:
        return "**Verdict: PASS.** The round is complete: `apply` verified every file."
    return (
        "**Verdict: PASS.** The records hold all that the manifest promises; no disk was compared with them."
    )
