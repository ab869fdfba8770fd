"""A census: the count of a repo's files, folder by folder.

It is kept so that a later count lists only the folders whose `tree` id has changed.
"""

import json
from dataclasses import dataclass, field
from typing import Any

from uploader.formats.fields import MALFORMED, count, string

VERSION = 1


class DamagedCensus(ValueError):
    pass


@dataclass
class Tally:
    """`files` are those that no entry of `folders` counts. `cursor` is where a listing was cut short."""

    tree: str
    files: int = 0
    folders: dict[str, "Tally"] = field(default_factory=dict)
    is_listed: bool = False
    cursor: str | None = None

    @property
    def total(self) -> int:
        return self.files + sum(folder.total for folder in self.folders.values())

    @property
    def is_exact(self) -> bool:
        return self.is_listed and all(folder.is_exact for folder in self.folders.values())

    def to_json(self) -> object:
        if self.is_listed and not self.folders:
            return f"{self.tree} {self.files}"
        folders = {name: folder.to_json() for name, folder in sorted(self.folders.items())}
        return {
            "tree": self.tree,
            "files": self.files,
            "listed": self.is_listed,
            "cursor": self.cursor,
            "folders": folders,
        }

    @classmethod
    def from_json(cls, value: Any) -> "Tally":
        if isinstance(value, str):
            tree, _, files = value.rpartition(" ")
            return cls(tree, count(int(files)), is_listed=True)
        folders = {name: cls.from_json(folder) for name, folder in value["folders"].items()}
        return cls(
            string(value["tree"]),
            count(value["files"]),
            folders,
            value["listed"] is True,
            value["cursor"] and string(value["cursor"]),
        )


def encode(repos: dict[str, Tally]) -> bytes:
    """One folder a line, so that a committed census diffs and merges well."""
    document = {"version": VERSION, "repos": {name: tally.to_json() for name, tally in sorted(repos.items())}}
    return json.dumps(document, indent=1).encode() + b"\n"


def decode(content: bytes) -> dict[str, Tally]:
    try:
        document = json.loads(content)
        if document["version"] != VERSION:
            raise ValueError(
                f"it has version {document['version']}, and this uploader reads version {VERSION}"
            )
        return {name: Tally.from_json(tally) for name, tally in document["repos"].items()}
    except MALFORMED as error:
        raise DamagedCensus(f"{type(error).__name__}: {error}") from error
