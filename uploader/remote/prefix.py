"""A prefix of a repo: what `consolidate` and `unpack` work on, and what the `url` of an input names."""

from collections.abc import Collection
from typing import NamedTuple

from uploader.errors import UploaderError, usage_error
from uploader.formats.blobs import REPO_TYPES, Blob, Repo, repo_type
from uploader.formats.pack import PACK_FOLDER
from uploader.hub.client import Hub
from uploader.index.cache import Cache
from uploader.index.ledger import Ledger
from uploader.manifest.repo_ids import normalize_repo_id
from uploader.paths import folder_of, join, name_of
from uploader.problems import ExitCode, Problem
from uploader.progress import Progress
from uploader.remote.other_rounds import (
    read_other_rounds,
    read_round,
)
from uploader.remote.snapshot import RepoSnapshot


class Prefix(NamedTuple):
    """A folder, a file or the whole of a repo. With no `revision`, it is of the head."""

    repo: Repo
    path: str
    revision: str = ""

    @classmethod
    def of(cls, repo: str, kind: str, prefix: str) -> "Prefix":
        segments = [segment for segment in prefix.split("/") if segment not in ("", ".")]
        if not segments or ".." in segments:
            raise usage_error(
                "PREFIX has to be a folder of the repo, such as a round's name; not the whole repo."
            )
        if kind.lower() not in REPO_TYPES:
            raise usage_error(f"--type is dataset, model or bucket, not {kind}.")
        return cls(Repo(normalize_repo_id(repo), repo_type(kind.lower())), "/".join(segments))

    def read(self, hub: Hub, progress: Progress) -> tuple[RepoSnapshot, list[Blob]]:
        """The files under it, and a snapshot that knows the packs in, below and above it."""
        if not (head := hub.look(self.repo)):
            message = (
                f"there is no {self.repo.type} repo {self.repo.id} that this token can see. "
                "Check the id, --type and the token."
            )
            raise UploaderError.of(Problem("no-repo", message, ExitCode.HUB_REFUSES))
        if self.revision:
            head = hub.repo(self.repo).at(self.revision)
        progress.stage(f"listing {self.path}/")
        snapshot = RepoSnapshot(head, Cache.forgetful())
        snapshot.look([*filter(None, [self.path]), join(self.path, f"{PACK_FOLDER}/any")])
        files = list(filter(None, [snapshot.lookup.file(self.path)]))
        if snapshot.lookup.folders_among([self.path]):
            listed = (each for each in head.list(self.path, recursive=True) if isinstance(each, Blob))
            files = [blob for blob in listed if blob.path != ".gitattributes"]
        snapshot.packs.open(
            {folder for blob in files if name_of(folder := folder_of(blob.path)) == PACK_FOLDER}
        )
        if not files and not any(map(self.holds, snapshot.packs.targets())):
            message = f"{self.repo.id} holds nothing under {self.path}/. Check the prefix."
            raise UploaderError.of(Problem("not-on-hub", message, ExitCode.HUB_MISMATCH))
        return snapshot, files

    def ledgers(
        self, hub: Hub, snapshot: RepoSnapshot, packed: Collection[str], findings: list[Problem]
    ) -> dict[str, Ledger]:
        """By round, what this repo's records say of the rounds that may have files here.

        Those are mostly of the round that the prefix starts with. Any other costs a request, so many are
        asked only to account for `packed` members. A record that cannot be read adds to `findings`:
        an error if it is of that first round.
        """

        views, top, cache = [snapshot.view], self.path.partition("/")[0], Cache.forgetful()
        if not top:
            readings = read_other_rounds(hub, views, cache, beside="", needs_all=bool(packed))
            return {name: reading.ledger for name, reading in readings.items()}
        readings = {top: read_round(hub, top, views, cache)}
        recorded = readings[top].ledger.versions.by_target
        is_accounted_for = all(target in recorded for target in packed)
        if not is_accounted_for or not any(recorded.below(self.path)):
            readings |= read_other_rounds(hub, views, cache, beside=top, needs_all=not is_accounted_for)
        for name, reading in readings.items():
            for problem in reading.unread:
                message = (
                    f"cannot tell what the round {name} has removed, or put elsewhere: {problem.message}"
                )
                exit_code = ExitCode.HUB_MISMATCH if name == top else ExitCode.OK
                findings.append(Problem(problem.kind, message, exit_code, problem.path))
        return {name: reading.ledger for name, reading in readings.items()}

    def holds(self, path: str) -> bool:
        return path == self.path or path.startswith(join(self.path, ""))

    def below(self, path: str) -> str:
        return name_of(path) if path == self.path else path.removeprefix(join(self.path, ""))
