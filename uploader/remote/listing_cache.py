"""Reads many rounds for little more than the price of one, by sharing what they would each ask of the Hub."""

import json
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, TypeVar

from uploader.formats.blobs import Blob, Repo
from uploader.hub.client import Hub
from uploader.hub.destination import Destination, Listed, View, latest
from uploader.hub.failures import HubFailure
from uploader.hub.messages import Folder
from uploader.hub.tree_ids import git_tree_id
from uploader.index.cache import Cache
from uploader.lists import grouped
from uploader.manifest.families import spec_of
from uploader.manifest.model import Chain
from uploader.paths import folder_of, with_ancestors
from uploader.remote.chains import discover
from uploader.remote.records import record_folders
from uploader.remote.scratch import PATIENCE_SECONDS, Scratch

R = TypeVar("R")
# Its type, its namespace and its name.
_SEGMENTS_OF_A_REPO = 3


class ListingCache(Hub):
    """The Hub for one command that only reads, with each repo held at the head where it was first seen.

    The records' folders of all expected rounds are looked up together. One that is absent is not listed, nor
    is one whose remembered listing adds up to the git tree id that it has now.
    """

    def __init__(self, hub: Hub, cache: Cache) -> None:
        super().__init__(hub.connection, hub.endpoint)
        self._cache = cache
        self._expected: dict[str, list[Chain]] = defaultdict(list)
        self._all_records: dict[View, Mapping[str, list[Blob]]] = {}
        self._answers: dict[Hashable, Future[Any]] = {}
        self._answers_lock = threading.Lock()

    def expect(self, round_name: str, chains: tuple[Chain, ...]) -> None:
        """Name a round before any is read."""
        for folder in record_folders(round_name):
            self._expected[folder] += chains

    def note_all_records(self, view: View, by_folder: Mapping[str, list[Blob]]) -> None:
        """From a listing of the whole repo, so that no folder of records has to be listed."""
        self._all_records[view] = by_folder

    def top_folders(self, chain: Chain) -> set[str]:
        """Every round in the chain's repos is among these. Only the top level of each is listed."""

        def of_repo(view: View) -> list[str]:
            return self._once(("top", view), lambda: [e.path for e in view.list("") if isinstance(e, Folder)])

        return {name for view in self.views(chain).values() for name in of_repo(view)}

    def record_files(self, round_name: str, chains: tuple[Chain, ...]) -> dict[Repo, list[Blob | Folder]]:
        """The round's records in each repo that exists. While these stay the same, so does the round."""
        heads = {repo: head for chain in chains for repo, head in self.views(chain).items()}
        files: dict[Repo, list[Blob | Folder]] = {repo: [] for repo in heads}
        for repo, head in heads.items():
            for folder in record_folders(round_name, repo):
                files[repo] += self.list_folder(head, folder)
        for bucket, blobs in Scratch(self, round_name, chains).list_records().items():
            files[bucket] = [*blobs]
        return files

    def has_records_folder(self, view: View, round_name: str) -> bool:
        """Of an expected round."""
        folders = record_folders(round_name, view.repo)
        if view.destination.traits.has_folders:
            return any(folder in self._records_folders(view) for folder in folders)
        return any(self.list_folder(view, folder) for folder in folders)

    def views(self, chain: Chain) -> dict[Repo, View]:
        """The head of each repo of the chain that exists."""

        def look() -> dict[Repo, View]:
            members = discover(self, chain)
            # A repo that the token cannot see looks like one that does not exist.
            if not members[0].head:
                self.require_sight(members[0].repo)
            return {member.repo: member.head for member in members if member.head}

        return self._once(("repos", chain.type, *(spec.id for spec in chain.repos)), look)

    def look(self, repo: Repo, overflow_of: Repo | None = None) -> View | None:
        ask = super().look
        return self._once(("head", repo, overflow_of), lambda: ask(repo, overflow_of))

    def list_folder(self, view: View, folder: str) -> list[Listed]:
        if view in self._all_records:
            return list(self._all_records[view].get(folder, ()))
        if not view.destination.traits.has_folders:
            list_it = super().list_folder
            return self._once((view, folder), lambda: list_it(view, folder))
        if folder not in self._expected or not self._is_expected_in(view.repo, folder):
            return super().list_folder(view, folder)
        return self._once((view, folder), lambda: self._list_records(view, folder))

    def list_scratch(self, bucket: Destination, folder: str) -> list[Listed]:
        """Scratch holds little, so one listing serves all rounds of a repo."""
        of_all_rounds = "/".join(folder.split("/")[:_SEGMENTS_OF_A_REPO])

        def by_folder() -> dict[str, list[Listed]]:
            files = [*latest(self.bucket(bucket.repo, PATIENCE_SECONDS)).list(of_all_rounds, recursive=True)]
            folders = [Folder(path, "") for path in with_ancestors({folder_of(file.path) for file in files})]
            return grouped([*files, *folders], lambda entry: folder_of(entry.path))

        return self._once((bucket.repo, of_all_rounds), by_folder).get(folder, [])

    def _list_records(self, view: View, folder: str) -> list[Listed]:
        found = self._records_folders(view).get(folder)
        if not isinstance(found, Folder):
            return []
        key = f"records-folder:{view.destination.address}/{folder}"
        remembered = [Blob(*fields) for fields in json.loads(self._cache.get(key) or "[]")]
        if git_tree_id(remembered, len(found.tree_id or "")) == found.tree_id:
            return list(remembered)
        entries = super().list_folder(view, folder)
        self._cache.put({key: json.dumps([entry for entry in entries if isinstance(entry, Blob)]).encode()})
        return entries

    def _is_expected_in(self, repo: Repo, folder: str) -> bool:
        return any(spec_of(chain, repo) for chain in self._expected[folder])

    def _records_folders(self, view: View) -> dict[str, Blob | Folder]:
        def look() -> dict[str, Blob | Folder]:
            return view.stat([f for f in self._expected if self._is_expected_in(view.repo, f)])

        return self._once(("folders", view), look)

    def _once(self, question: Hashable, ask: Callable[[], R]) -> R:
        """The first thread asks, and the others get its answer or its failure."""
        own: Future[R] = Future()
        with self._answers_lock:
            answer: Future[R] = self._answers.setdefault(question, own)
        if answer is own:
            try:
                own.set_result(ask())
            except BaseException as error:  # noqa: BLE001 - raised again by result()
                own.set_exception(error)
        if isinstance(failure := answer.exception(), HubFailure):
            raise replace(failure)  # The one that is kept would hold on to each caller's frames.
        return answer.result()
