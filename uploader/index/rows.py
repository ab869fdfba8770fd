"""The rows of a resolved manifest, as a table that can be written out at any moment."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from uploader.formats.blobs import Repo, repo_type
from uploader.formats.resolved import FileRow, Summary, render_rows
from uploader.index.pages import PageStore
from uploader.index.table import MOST_ROWS_IN_A_PAGE, Table
from uploader.lists import chunks, grouped


class RowKind(NamedTuple):
    """`repo` is set for the rows that place a file on the Hub."""

    status: str
    artifact: str | None
    repo: str | None
    repo_type: str | None


def new_row_store() -> PageStore:
    """Rows are rendered as they leave memory, since after a signal there is no time for a million."""
    return PageStore(render=render_rows)


@dataclass(eq=False)
class Rows(Mapping[str, FileRow]):
    """By path. `files` and `sizes` are the sums for each kind."""

    table: Table[FileRow] = field(default_factory=lambda: Table(store=new_row_store()))
    files: Counter[RowKind] = field(default_factory=Counter)
    sizes: Counter[RowKind] = field(default_factory=Counter)

    def __getitem__(self, path: str) -> FileRow:
        return self.table[path]

    def __iter__(self) -> Iterator[str]:
        return iter(self.table)

    def __len__(self) -> int:
        return len(self.table)

    def __eq__(self, other: object) -> bool:
        return self.table == (other.table if isinstance(other, Rows) else other)

    def __reduce__(self) -> tuple[object, ...]:
        return rows_of, (list(self.table.values()),)

    def copy(self) -> "Rows":
        return Rows(self.table.copy(), self.files.copy(), self.sizes.copy())

    def put_all(self, rows: Iterable[FileRow]) -> None:
        """Where two have one path, the later wins. A page that this does not change stays as it is."""
        for batch in chunks(rows, MOST_ROWS_IN_A_PAGE):
            new = {row.path: row for row in batch}
            pairs = zip(new.values(), self.table.get_all(new), strict=True)
            changed = [(row, earlier) for row, earlier in pairs if row != earlier]
            self.table.put_all((row.path, row) for row, _ in changed)
            self._count([row for row, _ in changed], 1)
            self._count([earlier for _, earlier in changed if earlier], -1)

    def remove(self, path: str) -> None:
        self._count([self.table.pop(path)], -1)

    def kinds(self) -> list[RowKind]:
        return [kind for kind, files in self.files.items() if files]

    def with_status(self, *statuses: str) -> Iterator[FileRow]:
        if any(kind.status in statuses for kind in self.kinds()):
            yield from (row for row in self.table.values() if row.status in statuses)

    def _count(self, rows: list[FileRow], sign: int) -> None:
        for fields, same in grouped(rows, _kind_of).items():
            kind = RowKind(*fields)
            self.files[kind] += sign * len(same)
            self.sizes[kind] += sign * sum(row.size or 0 for row in same)


def _kind_of(row: FileRow) -> tuple[str, str | None, str | None, str | None]:
    return row.status, row.artifact, row.repo if row.path_in_repo else None, row.repo_type


def rows_of(rows: Iterable[FileRow]) -> Rows:
    collected = Rows()
    collected.put_all(rows)
    return collected


@dataclass
class Resolved(Summary):
    files: Rows = field(default_factory=Rows)

    def repos(self) -> set[Repo]:
        """Those in which it places files. A file that was lost there is `failed`, and says where."""
        return {Repo(kind.repo, repo_type(kind.repo_type)) for kind in self.files.kinds() if kind.repo}
