"""A valid manifest, with its `extends` merged in."""

import hashlib
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import ClassVar

from uploader.errors import usage_error
from uploader.formats.blobs import Repo, RepoType
from uploader.formats.fields import MALFORMED, string
from uploader.formats.resolved import read_head
from uploader.manifest.globs import GlobSet
from uploader.manifest.hub_paths import Captures
from uploader.manifest.params import Parameter, as_options, fitting_values
from uploader.manifest.yaml_tree import Node
from uploader.paths import from_os, join, to_bytes, to_os
from uploader.problems import ExitCode, Position, Problem

DEFAULT_MAX_FILES: dict[RepoType, int] = {"dataset": 1_000_000, "model": 100_000, "bucket": sys.maxsize}
MANIFEST_NAME = "artifacts.yaml"
_RESOLVED_SUFFIX = ".resolved.json"
# File systems take 255, and the name of a temporary file is longer by 19.
_LONGEST_NAME_BYTES = 236
_SHORTENED = re.compile(r"~[0-9a-f]{16}\.resolved\.json\Z")
BUILT_IN_ALWAYS_UPLOAD = GlobSet(
    ["**/raw_completions/**/*.{json,jsonl,txt}", "**/*completions*.{json,jsonl,txt}"]
)


@dataclass(frozen=True)
class RepoSpec:
    """One entry of a chain. `private` is None where the manifest does not say; `id` may hold `{n}`."""

    id: str
    private: bool | None
    max_files: int
    position: Position

    @property
    def is_numbered(self) -> bool:
        return "{n}" in self.id


@dataclass(frozen=True)
class Chain:
    """A repo and its overflow, in order. In mid-run, its files that will be replaced go to `scratch`."""

    key: str
    type: RepoType
    repos: tuple[RepoSpec, ...]
    scratch: Repo | None = None

    @property
    def first(self) -> Repo:
        return Repo(self.repos[0].id, self.type)


@dataclass(frozen=True)
class Count:
    min: int = 1
    max: int | None = None

    def holds(self, number: int) -> bool:
        return number >= self.min and (self.max is None or number <= self.max)

    def __str__(self) -> str:
        if self.max is None:
            return f"at least {self.min:,}"
        return f"exactly {self.min:,}" if self.min == self.max else f"{self.min:,} to {self.max:,}"


@dataclass(frozen=True)
class Expected:
    """One `expect` entry, braces not yet expanded."""

    glob: str
    position: Position


@dataclass(frozen=True)
class Each:
    """Every folder that matches `dir` (no trailing slash) must hold what `has` names, relative to it."""

    dir: str
    has: tuple[str, ...]
    count: Count | None
    position: Position


@dataclass(frozen=True)
class KeepLast:
    """Of the folders that match `dir` (no trailing slash) and share a parent, the last `count` stay."""

    dir: str
    count: int
    position: Position


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule:
    """Takes the files that match `files` and not `excepted`. `kind` is its word in messages."""

    kind: ClassVar[str]
    name: str | None
    files: GlobSet
    excepted: GlobSet
    position: Position

    def matches(self, path: str) -> bool:
        return self.files.matches(path) and not self.excepted.matches(path)


@dataclass(frozen=True, kw_only=True, eq=False)
class Discard(Rule):
    kind = "discard"
    reason: str
    regen_recipe: str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Ignore(Rule):
    kind = "ignore"
    reason: str


@dataclass(frozen=True, kw_only=True, eq=False)
class InGit(Rule):
    """Files that are safe once git's remote holds them, and are not uploaded."""

    kind = "in_git"
    reason = "its home is git"


@dataclass(frozen=True, kw_only=True, eq=False)
class Artifact(Rule):
    """Files to upload, and where to. `prefix` and `strip` have no slash at either end, and may be empty.

    With `captures`, both show each capture as `{name}`, and `prefix_of` gives the prefix of a file.
    """

    kind = "artifact"
    name: str
    chain: Chain
    prefix: str
    strip: str
    captures: Captures | None
    expect: tuple[Expected, ...]
    each: tuple[Each, ...]
    count: Count
    overrides: frozenset[str]
    allow_secrets: GlobSet
    mutable: bool
    mirror: bool
    live: bool
    keep_last: KeepLast | None
    keep_local: bool
    follow_symlinks: bool
    pack: bool
    split: bool

    def prefix_of(self, path: str) -> str:
        return self.captures.place(path).prefix if self.captures else self.prefix

    def path_in_repo(self, path: str) -> str:
        """Where a file goes, unless it is a `misfit`."""
        if self.captures:
            place = self.captures.place(path)
            return join(place.prefix, path.removeprefix(place.stripped))
        return join(self.prefix, path.removeprefix(self.strip + "/") if self.strip else path)

    def misfit(self, path: str) -> str | None:
        """Why the captures give a file no place in the repo, with the fix."""
        return self.captures.misfit(path) if self.captures else None


@dataclass(frozen=True)
class Root:
    """A folder of outputs as it is written, since `check` must not need it. `text` is relative to `folder`.

    Its files appear in a top-level folder called `name`, which is empty where `root` is just one folder.
    """

    name: str
    text: str
    position: Position
    folder: Path


@dataclass(frozen=True, kw_only=True)
class Input:
    """Files of a `round`, or at a `url`, that a job reads from `to`. That is as written, like a root."""

    name: str
    round: str
    url: str
    only: tuple[str, ...]
    to: str
    folder: Path
    position: Position
    to_position: Position

    @property
    def declared(self) -> str:
        """Changes with the files that it asks for."""
        return hashlib.sha256(ascii((self.round, self.url, self.only)).encode()).hexdigest()[:16]


class ManifestKind(Enum):
    """All but a written manifest are made up for a reader who has none."""

    WRITTEN = auto()
    ADDRESS = auto()
    RESOLVED = auto()


@dataclass(frozen=True, kw_only=True, eq=False)
class Manifest:
    """A round's declaration, with the values of its parameters, `params`, filled in.

    `path` is its file, or None for a Python mapping. `sources` are that file and all that it extends, and
    `trees` their contents as written. Paths are absolute, and `sha256` is that of its own bytes.
    """

    path: Path | None
    folder: Path
    sources: tuple[Path, ...]
    trees: tuple[Node, ...] = field(repr=False)
    sha256: str
    parameters: tuple[Parameter, ...]
    params: Mapping[str, str]
    round: str
    round_template: str
    round_position: Position
    roots: tuple[Root, ...]
    chains: tuple[Chain, ...]
    artifacts: tuple[Artifact, ...]
    discards: tuple[Discard, ...]
    ignores: tuple[Ignore, ...]
    in_git: tuple[InGit, ...]
    always_upload: GlobSet
    always_upload_exempt: GlobSet
    inputs: tuple[Input, ...] = ()
    kind: ManifestKind = ManifestKind.WRITTEN
    # The resolved manifest that it stands for.
    frozen_by: Path | None = None

    @property
    def is_written(self) -> bool:
        return self.kind is ManifestKind.WRITTEN

    @property
    def used_chains(self) -> list[Chain]:
        """Defaults that a manifest extends may name repos to which it sends nothing."""
        used = {artifact.chain.key for artifact in self.artifacts}
        return [chain for chain in self.chains if chain.key in used]

    @property
    def root_names(self) -> tuple[str, ...]:
        return tuple(root.name for root in self.roots if root.name)

    @property
    def unset(self) -> tuple[str, ...]:
        """The parameters that still read `{name}`, where the manifest was loaded with `allow_unset`."""
        return tuple(parameter.name for parameter in self.parameters if parameter.name not in self.params)

    @property
    def choices(self) -> dict[str, tuple[str, ...]]:
        """What each parameter can still be. An empty entry allows any value."""
        listed = {parameter.name: parameter.choices for parameter in self.parameters}
        return listed | {name: (value,) for name, value in self.params.items()}

    @property
    def settings(self) -> str:
        """The `--set` options that give this round, for a command that a message advises."""
        return as_options(self.params)

    def values_that_fit(self, round_name: str) -> list[dict[str, str]]:
        """Each set of values with which this manifest would name that round."""
        fits = fitting_values(self.round_template, self.choices, round_name)
        return [{**self.params, **values} for values in fits]

    @property
    def resolved_path(self) -> Path:
        """Raises for a mapping, which has no file that a resolved manifest could lie beside."""
        if self.path is None:
            raise usage_error("a manifest that is a mapping has no resolved manifest; pass `resolved=`")
        infix = f".{self.round}" if self.parameters else ""
        return self.path.with_name(resolved_name(from_os(self.path.stem) + infix))

    def is_resolved_name(self, file_name: str) -> bool:
        """Whether a file beside this manifest is the resolved manifest of one of its rounds, by its name."""
        return self._is_shortened(file_name) or self.round_of_resolved(file_name) is not None

    def _is_shortened(self, file_name: str) -> bool:
        return bool(self.path and file_name.startswith(self.path.stem[:20]) and _SHORTENED.search(file_name))

    def round_of_resolved(self, file_name: str) -> str | None:
        """The round whose resolved manifest a file beside this manifest is, whatever values are set here."""
        if self.path is None or not file_name.endswith(_RESOLVED_SUFFIX):
            return None
        if not self.parameters:
            return self.round if file_name == self.resolved_path.name else None
        listed = {parameter.name: parameter.choices for parameter in self.parameters}
        if self._is_shortened(file_name):
            name = _round_named_in(self.path.with_name(file_name))
            return name if fitting_values(self.round_template, listed, name) else None
        start, before_suffix = self.path.stem + ".", file_name.removesuffix(_RESOLVED_SUFFIX)
        name = from_os(before_suffix.removeprefix(start))
        fits = before_suffix.startswith(start) and fitting_values(self.round_template, listed, name)
        return name if fits else None

    def problem(
        self, kind: str, message: str, position: Position, exit_code: ExitCode = ExitCode.INVALID
    ) -> Problem:
        """A problem that shows the line of the manifest that it is about."""
        sources = (tree.source for tree in self.trees if tree.source.name == position.file)
        source_line = next((source.lines[position.line - 1] for source in sources if source.text), None)
        return Problem(kind, message, exit_code, position=position, source_line=source_line)


def resolved_name(stem: str) -> str:
    """The name of a resolved manifest. One that would be too long ends in a hash instead."""
    if len(to_bytes(stem + _RESOLVED_SUFFIX)) > _LONGEST_NAME_BYTES:
        stem = f"{stem[:48]}~{hashlib.sha256(to_bytes(stem)).hexdigest()[:16]}"
    return to_os(stem + _RESOLVED_SUFFIX)


def _round_named_in(resolved: Path) -> str:
    try:
        with open(resolved, "rb") as file:
            return string(read_head(file)["round"])
    except (OSError, *MALFORMED):
        return ""  # It tells of no round, then.
