"""A valid manifest, with its `extends` merged in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from uploader.formats.blobs import RepoType
from uploader.manifest.globs import GlobSet
from uploader.problems import ExitCode, Position, Problem

DEFAULT_MAX_FILES: dict[RepoType, int] = {"dataset": 1_000_000, "model": 100_000}
MANIFEST_NAME = "artifacts.yaml"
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
    """A repo and its overflow, in order."""

    key: str
    type: RepoType
    repos: tuple[RepoSpec, ...]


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
    name: str | None
    files: GlobSet
    excepted: GlobSet
    position: Position

    def matches(self, path: str) -> bool:
        return self.files.matches(path) and not self.excepted.matches(path)


@dataclass(frozen=True, kw_only=True, eq=False)
class Discard(Rule):
    reason: str
    regen_recipe: str | None


@dataclass(frozen=True, kw_only=True, eq=False)
class Ignore(Rule):
    reason: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Artifact(Rule):
    """Files to upload, and where to. `prefix` and `strip` have no slash at either end, and may be empty."""

    name: str
    chain: Chain
    prefix: str
    strip: str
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

    def path_under_prefix(self, path: str) -> str:
        return path.removeprefix(self.strip + "/") if self.strip else path

    def path_in_repo(self, path: str) -> str:
        below = self.path_under_prefix(path)
        return f"{self.prefix}/{below}" if self.prefix else below


@dataclass(frozen=True)
class Root:
    """`root` as written, unexpanded: `check` must not need it. Relative to `folder`, that of its file."""

    text: str
    position: Position
    folder: Path = Path()


@dataclass(frozen=True, kw_only=True, eq=False)
class Manifest:
    """A round's declaration. `sha256` is that of the file's bytes; `sources` are it and all that it extends.

    Paths are absolute. `lines` holds the text of each source, under the name that positions give it.
    """

    path: Path
    sources: tuple[Path, ...]
    sha256: str
    round: str
    round_position: Position
    root: Root | None
    chains: tuple[Chain, ...]
    artifacts: tuple[Artifact, ...]
    discards: tuple[Discard, ...]
    ignores: tuple[Ignore, ...]
    always_upload: GlobSet
    always_upload_exempt: GlobSet
    lines: Mapping[str, Sequence[str]] = field(default_factory=dict, repr=False)

    @property
    def resolved_path(self) -> Path:
        return self.path.with_name(self.path.stem + ".resolved.json")

    def problem(
        self, kind: str, message: str, position: Position, exit_code: ExitCode = ExitCode.INVALID
    ) -> Problem:
        """A problem that shows the line of the manifest that it is about."""
        lines = self.lines.get(position.file, ())
        source_line = lines[position.line - 1] if position.line <= len(lines) else None
        return Problem(kind, message, exit_code, position=position, source_line=source_line)
