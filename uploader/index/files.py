"""A table of files as a collection: it gives the files themselves, in the order of their paths."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, Protocol, TypeVar

from uploader.index.table import Table


class _HasPath(Protocol):
    @property
    def path(self) -> str: ...


F = TypeVar("F", bound=_HasPath)


class Files(Generic[F]):
    """Each path once. Only `add` changes it, and the other methods give a new one."""

    def __init__(self, files: Iterable[F] = (), table: Table[F] | None = None) -> None:
        self.by_path: Table[F] = Table() if table is None else table
        self.add(files)

    def __iter__(self) -> Iterator[F]:
        return self.by_path.values()

    def __len__(self) -> int:
        return len(self.by_path)

    def __contains__(self, file: Any) -> bool:
        return bool(self.by_path.get(file.path) == file)

    def add(self, files: Iterable[F]) -> None:
        self.by_path.put_all((file.path, file) for file in files)

    def among(self, paths: Iterable[str]) -> list[F]:
        """Those at these paths."""
        return [self.by_path[path] for path in sorted(set(paths)) if path in self.by_path]

    def where(self, holds: Callable[[F], bool]) -> "Files[F]":
        return self.only(path for path, file in self.by_path.items() if holds(file))

    def only(self, paths: Iterable[str]) -> "Files[F]":
        """The paths are its own, in order."""
        return Files(table=self.by_path.only(paths))

    def without(self, paths: Iterable[str]) -> "Files[F]":
        return Files(table=self.by_path.without(paths))

    def besides(self, others: "Files[F]") -> "Files[F]":
        """Those at paths that the others lack. No file is read where that is all or none of a page."""
        return self.only(self.by_path.lacking_in(others.by_path))

    def plus(self, files: Iterable[F]) -> "Files[F]":
        return Files(files, self.by_path.copy())
