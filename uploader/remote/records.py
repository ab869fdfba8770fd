"""The record files of a round, as the Hub holds them."""

from collections import defaultdict
from dataclasses import dataclass

from uploader.disk.cache import Cache
from uploader.errors import UploaderError
from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import (
    RECORD_NAME,
    VERSION,
    DamagedRecord,
    Record,
    decode_record,
    records_folder,
)
from uploader.hub.client import Hub
from uploader.paths import name_of
from uploader.problems import ExitCode, Problem
from uploader.threads import in_parallel


@dataclass(eq=False)
class RecordFile:
    """`commit` is the one that added the file, once that is known."""

    blob: Blob
    record: Record
    commit: str | None = None


class RecordStore:
    def __init__(self, hub: Hub, round_name: str, cache: Cache) -> None:
        self.files: dict[Repo, dict[str, RecordFile]] = defaultdict(dict)
        self.damaged: dict[tuple[Repo, str], DamagedRecord] = {}
        self._hub, self._round, self._cache = hub, round_name, cache

    def read(self, repo: Repo, revision: str) -> None:
        listed = self._hub.listing(repo, revision, records_folder(self._round))
        blobs = [blob for blob in listed if isinstance(blob, Blob) and _is_record(repo, blob)]
        files = in_parallel(lambda blob: self._load(repo, revision, blob), blobs)
        self.files[repo] = {file.blob.path: file for file in files if file}

    def note_commit(self, repo: Repo, added: RecordFile, content: bytes, replaced: list[RecordFile]) -> None:
        for file in replaced:
            self.files[repo].pop(file.blob.path, None)
        self.files[repo][added.blob.path] = added
        self._cache.put({_key(added.blob): content})

    def pinned(self, repo: Repo, files: list[RecordFile], revision: str | None = None) -> list[Record]:
        """The records with every entry's commit spelt out. A record cannot name the commit that adds it."""
        unknown = [
            file for file in files if not file.commit and not all(e.revision for e in file.record.entries)
        ]
        commits = self._hub.last_commits(repo, revision or "main", [file.blob.path for file in unknown])
        for file in unknown:
            file.commit = commits.get(file.blob.path)
        return [_pin(file.record, file.commit or revision or "") for file in files]

    def damage(self, exit_code: ExitCode) -> list[Problem]:
        fix = (
            "Restore it from the repo's history; or run `uploader apply` where the files are on disk, "
            "which records them anew, and then delete it."
        )
        return [
            Problem("damaged-record", f"this record in {repo.id} is damaged: {error}. {fix}", exit_code, path)
            for (repo, path), error in self.damaged.items()
        ]

    def _load(self, repo: Repo, revision: str, blob: Blob) -> RecordFile | None:
        known = self.files[repo].get(blob.path)
        if known and blob.same_bytes(known.blob):
            return known
        content = self._cache.get(_key(blob))
        if content is None or not blob.describes(content):
            content = self._hub.read_checked(repo, revision, blob)
            self._cache.put({_key(blob): content})
        try:
            return RecordFile(blob, decode_record(blob.path, content, repo))
        except DamagedRecord as error:
            self.damaged[repo, blob.path] = error
            return None


def _key(blob: Blob) -> str:
    return f"record:{blob.path}"


def _pin(record: Record, commit: str) -> Record:
    entries = [entry if entry.revision else entry.at(entry.repo, commit) for entry in record.entries]
    return Record(entries, record.discards, record.reroutes)


def _is_record(repo: Repo, blob: Blob) -> bool:
    name = RECORD_NAME.fullmatch(name_of(blob.path))
    if name and int(name[1]) > VERSION:
        message = f"this record in {repo.id} was written by a newer uploader. Upgrade uploader."
        raise UploaderError.of(Problem("newer-record", message, ExitCode.INVALID, blob.path))
    return name is not None
