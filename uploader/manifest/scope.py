"""The part of a round that a command judges."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from uploader.errors import usage_error
from uploader.manifest.globs import GlobError, GlobSet
from uploader.manifest.model import Manifest
from uploader.problems import ExitCode, Problem

Names = str | Iterable[str]


@dataclass(frozen=True)
class Scope:
    """What `--only`, `--artifact`, `--partial` and `--require` select."""

    only: GlobSet = field(default_factory=GlobSet)
    artifacts: frozenset[str] = frozenset()
    partial: bool = False
    required: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        only: Names = (),
        artifact: Names = (),
        partial: bool = False,
        require: Names = (),
    ) -> "Scope":
        try:
            globs = GlobSet(glob.removeprefix("./") for glob in listed(only))
        except GlobError as error:
            raise usage_error(f"the glob is not valid: {error}") from error
        required = _known(manifest, "--require", require)
        scope = cls(globs, _known(manifest, "--artifact", artifact), partial or bool(required), required)
        if scope.is_narrow and required:
            raise usage_error(
                "--only and --artifact do not judge what is missing: drop them, or drop --require."
            )
        return scope

    @property
    def is_narrow(self) -> bool:
        return bool(self.only or self.artifacts)

    @property
    def name(self) -> str:
        if self.is_narrow:
            return "only"
        return "partial" if self.partial else "round"

    def has_path(self, path: str) -> bool:
        return not self.only or self.only.matches(path)

    def has(self, path: str, artifact: str | None) -> bool:
        return (not self.artifacts or artifact in self.artifacts) and self.has_path(path)

    def must_be_whole(self, artifact: str) -> bool:
        return not self.is_narrow and (not self.partial or artifact in self.required)

    def unmatched(self, in_scope: Callable[[], list[str]]) -> list[Problem]:
        """Each `--only` glob, or the whole selection, that none of the paths in scope answers."""
        paths = in_scope() if self.is_narrow else []
        idle = [f"`{glob}`" for glob in self.only.patterns if not any(map(GlobSet([glob]).matches, paths))]
        if self.artifacts and not paths:
            idle = [" with ".join([*idle, *(f"artifact `{name}`" for name in sorted(self.artifacts))])]
        advice = "Globs are relative to the root, and a folder needs its trailing slash."
        return [
            Problem("no-match", f"{flags} matches no declared or recorded file. {advice}", ExitCode.DISK)
            for flags in idle
        ]


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _known(manifest: Manifest, flag: str, names: Names) -> frozenset[str]:
    chosen = frozenset(listed(names))
    declared = [artifact.name for artifact in manifest.artifacts]
    if unknown := sorted(chosen.difference(declared)):
        raise usage_error(
            f"{flag}: no artifact is named {', '.join(unknown)}. Use one of: {', '.join(declared)}."
        )
    return chosen
