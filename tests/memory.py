"""A Hub whose destinations are dicts, for tests that need no HTTP."""

import hashlib
import threading
from types import SimpleNamespace

from uploader.disk import partial
from uploader.disk.sources import SourceChanged, changes_behind, checked_content, content_of
from uploader.formats.blobs import Blob
from uploader.hub.client import Hub
from uploader.hub.destination import LATEST, StorageTraits, View
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Arrival, Folder
from uploader.hub.retry import RetryBudget
from uploader.paths import ancestors, folder_of, join


def budget(at_most=None):
    return RetryBudget(min(at_most or 5, 5), threading.Event(), lambda line: None)


class MemoryDestination:
    """`states` has its files after each commit. `refusal` may answer a request, given the files after it."""

    has_tree_ids = False

    def __init__(self, repo, *, has_history=True):
        self.repo, self.address = repo, f"memory/{repo.url_path}"
        self.traits = StorageTraits(("sha256",), has_history, has_folders=True)
        self.states, self.private, self.requests = [], True, []
        self.refusal = lambda request, files: None
        self.gone, self._once_lost = set(), set()
        self.new_budget = budget

    def look(self):
        return (
            View(self, self.repo, f"{len(self.states) - 1:x}", self.private, self.repo.id)
            if self.states
            else None
        )

    def create(self, *, private):
        if is_new := not self.states:
            self.states, self.private = [{}], private
        return self.look(), is_new

    def stat(self, at, paths):
        entries = self._entries(at)
        return {path: entries[path] for path in paths if path in entries}

    def folders_among(self, at, paths):
        return {path for path, found in self.stat(at, paths).items() if isinstance(found, Folder)}

    def describes(self, listed, upload):
        return listed.describes(checked_content(upload))

    def with_hashes(self, uploads):
        return uploads

    def list(self, at, folder, *, recursive=False):
        for path, entry in sorted(self._entries(at).items()):
            if folder_of(path) == folder or (recursive and path.startswith(join(folder, ""))):
                yield entry

    def read(self, at, path, span=None):
        if path not in self._files(at):
            raise HubFailure(Kind.NO_ENTRY, f"{path} is not there")
        offset, length = span or (0, None)
        return self._files(at)[path][offset:][:length]

    def download(self, at, blob, local):
        partial.append(local, lambda offset: [self.read(at, blob.path)[offset:]])

    def download_range(self, at, left):
        asked = left()
        content = self.read(at, asked.blob.path, (asked.start - asked.blob_start, asked.end - asked.start))
        partial.fill(asked.local, asked.number, asked.start, [content])
        return Arrival.WHOLE

    def added_by(self, at, paths):
        if not self.traits.has_history:
            return dict.fromkeys(paths, "")
        added = {}
        for path in paths:
            number = int(at.revision, 16)
            while number and self.states[number - 1].get(path) == self.states[number][path]:
                number -= 1
            added[path] = f"{number:x}"
        return added

    def lost(self, at, blobs, *, anew=False):
        self._once_lost |= self.gone
        return {blob for blob in blobs if blob.sha256 in self.gone}

    def was_lost(self, blob):
        return blob.sha256 in self._once_lost

    def forget_contents(self):
        """It remembers no answers."""

    def stage(self, request):
        contents = {}
        try:
            for upload in request.uploads:
                contents[upload.blob.path] = content_of(upload)
                if not upload.blob.describes(contents[upload.blob.path]):
                    raise changes_behind(upload)
        except SourceChanged as changed:
            raise HubFailure(Kind.LOCAL_FILES, "files changed", local_errors=changed.errors) from changed
        return SimpleNamespace(request=request, contents=contents, lfs_paths=frozenset(), drop=lambda: None)

    def publish(self, staged):
        request, files = staged.request, self.states[-1]
        held = self.stat(self.look(), request.premise.files)
        is_outdated = any(blob not in request.premise.files[path] for path, blob in held.items())
        if request.parent not in (None, self.look().revision) or is_outdated:
            raise HubFailure(Kind.CONTENDED, "it has moved on")
        if not files.keys() >= set(request.deletes):
            raise HubFailure(Kind.NO_ENTRY, "a file to delete is not there")
        after = {
            path: content
            for path, content in (files | staged.contents).items()
            if path not in request.deletes
        }
        if failure := self.refusal(request, after):
            raise failure
        self.states.append(after)
        self.requests.append(request)
        self.gone -= {upload.blob.sha256 for upload in request.uploads}
        return self.look()

    def _files(self, at):
        is_latest = at.revision == LATEST or not self.traits.has_history
        return self.states[-1 if is_latest else int(at.revision, 16)]

    def _entries(self, at):
        files = self._files(at)
        entries = {folder: Folder(folder, "") for path in files for folder in ancestors(path)}
        return entries | {
            path: Blob(path, len(c), hashlib.sha256(c).hexdigest(), "") for path, c in files.items()
        }


class MemoryHub(Hub):
    def __init__(self, **traits):
        super().__init__(SimpleNamespace(new_budget=budget, quiet_budget=budget, retry_budget=5), "memory")
        self.destinations, self._traits = {}, traits

    def destination(self, repo):
        return self.destinations.setdefault(repo, MemoryDestination(repo, **self._traits))

    def list_scratch(self, bucket, folder):
        raise HubFailure(Kind.NO_REPO, "there is no scratch")

    def expect_commits(self):
        """There is no client to load."""

    def require_sight(self, repo):
        """Nothing is hidden."""
