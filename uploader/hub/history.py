"""Tells whether a repo's history was rewritten, so that the commits which entries name are gone."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Protocol

from uploader.formats.blobs import Repo
from uploader.hub.destination import View
from uploader.hub.failures import HubFailure, Kind
from uploader.threads import in_parallel

# A rewrite takes all old commits, so a few tell.
_COMMITS_TO_SAMPLE = 4


class Placed(Protocol):
    """An entry, or a row of the resolved manifest."""

    @property
    def revision(self) -> str | None: ...

    @property
    def path_in_repo(self) -> str | None: ...


class Witnesses:
    """A few files for each commit that is to be tested. Each `lot` has its own few."""

    def __init__(self) -> None:
        self._paths: dict[Repo, dict[str, str]] = defaultdict(dict)
        self._named: dict[Repo, set[str]] = defaultdict(set)
        self._taken: Counter[tuple[Repo, str]] = Counter()

    def note(self, repo: Repo, file: Placed, lot: str = "") -> None:
        if not file.revision or not file.path_in_repo or file.revision in self._named[repo]:
            return
        self._named[repo].add(file.revision)
        if self._taken[repo, lot] < _COMMITS_TO_SAMPLE:
            self._taken[repo, lot] += 1
            self._paths[repo][file.revision] = file.path_in_repo

    def repos(self) -> list[Repo]:
        return list(self._paths)

    def name(self, view: View) -> bool:
        return view.revision in self._named[view.repo]

    def are_gone_from(self, view: View) -> bool:
        def holds(sample: tuple[str, str]) -> bool:
            revision, path = sample
            return revision == view.revision or bool(replace(view, revision=revision).stat([path]))

        if not view.destination.traits.has_history:
            return False
        try:
            return not all(in_parallel(holds, list(self._paths[view.repo].items())))
        except HubFailure as failure:
            if failure.kind in (Kind.NO_REVISION, Kind.NO_ENTRY):
                return True
            raise
