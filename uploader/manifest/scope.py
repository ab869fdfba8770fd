"""The part of a round that a command judges."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace

from uploader.errors import usage_error
from uploader.manifest.globs import GlobError, GlobSet, escape, literal
from uploader.manifest.model import Manifest
from uploader.problems import ExitCode, Problem

Names = str | Iterable[str]


@dataclass(frozen=True)
class Scope:
    """What `--only`, `--artifact`, `--partial`, `--require` and `--settled` select.

    `as_typed` has the text behind each glob of `only` that spells one path.
    """

    only: GlobSet = field(default_factory=GlobSet)
    artifacts: frozenset[str] = frozenset()
    partial: bool = False
    required: frozenset[str] = frozenset()
    as_typed: Mapping[str, str] = field(default_factory=dict)
    settled: bool = False

    @classmethod
    def of(
        cls,
        manifest: Manifest,
        only: Names = (),
        artifact: Names = (),
        partial: bool = False,
        require: Names = (),
        settled: bool = False,
    ) -> "Scope":
        """A text that is no glob may still be a path, so it is refused only by `taking_literally`."""
        texts = [text.removeprefix("./") for text in listed(only)]
        globs, as_typed = _selection(texts, lambda text: not _is_glob(text))
        required = _known(manifest, "--require", require)
        chosen = _known(manifest, "--artifact", artifact)
        scope = cls(globs, chosen, partial or bool(required) or settled, required, as_typed, settled)
        if (scope.is_narrow or settled) and required:
            raise usage_error(
                "--only, --artifact and --settled do not judge what is missing: drop them, or drop --require."
            )
        return scope

    def taking_literally(self, exists: Callable[[str], bool]) -> "Scope":
        """This scope, with each `--only` that names a file or a folder standing for just that.

        `exists` is asked about paths under the root, which have no trailing slash.
        """
        texts = [self.as_typed.get(glob, glob) for glob in self.only]
        globs, as_typed = _selection(texts, lambda text: exists(_path(text)))
        return replace(self, only=globs, as_typed=as_typed)

    @property
    def is_narrow(self) -> bool:
        return bool(self.only or self.artifacts)

    @property
    def name(self) -> str:
        if self.settled:
            return "settled"
        if self.is_narrow:
            return "only"
        return "partial" if self.partial else "round"

    def is_one_of(self, paths: Container[str]) -> bool:
        """Whether it selects just one of the paths, and by its name."""
        texts = [self.as_typed.get(glob, glob) for glob in self.only]
        return len(texts) == 1 and texts[0] in paths

    def has_path(self, path: str) -> bool:
        return not self.only or self.only.matches(path)

    def has(self, path: str, artifact: str | None) -> bool:
        return (not self.artifacts or artifact in self.artifacts) and self.has_path(path)

    def must_be_whole(self, artifact: str) -> bool:
        return not self.is_narrow and (not self.partial or artifact in self.required)

    def unmatched(self, in_scope: Callable[[], Collection[str]]) -> list[Problem]:
        """Each `--only` glob, or the whole selection, that none of the paths in scope answers."""
        paths = in_scope() if self.is_narrow else []
        idle = [glob for glob in self.only if not any(map(GlobSet([glob]).matches, paths))]
        advice = {f"`{self.as_typed.get(glob, glob)}`": self._advice(glob) for glob in idle}
        if self.artifacts and not paths:
            flags = " with ".join([*advice, *(f"artifact `{name}`" for name in sorted(self.artifacts))])
            advice = {flags: " ".join(dict.fromkeys(advice.values())) or "Check the root and its `files`."}
        return [
            Problem("no-match", f"{flags} matches no declared or recorded file. {fix}", ExitCode.DISK)
            for flags, fix in advice.items()
        ]

    def _advice(self, glob: str) -> str:
        if glob in self.as_typed:
            other = ", or belongs to another artifact" if self.artifacts else ""
            return f"The path exists, but is empty or ignored{other}. Name another."
        if glob.endswith(("/", "**")) or literal(glob) is not None:
            return "Paths and globs are relative to the root."
        return "Globs are relative to the root, and one for folders needs a trailing slash."


def _selection(texts: list[str], is_path: Callable[[str], bool]) -> tuple[GlobSet, dict[str, str]]:
    """A glob for each text, and the texts that were taken as paths, under their globs."""
    globs, as_typed = [], {}
    for text in texts:
        glob = text
        if _path(text) and is_path(text):
            glob = escape(_path(text)) + ("/" if text.endswith("/") else "{,/}")
            as_typed[glob] = text
        globs.append(glob)
    try:
        return GlobSet(globs), as_typed
    except GlobError as error:
        raise usage_error(f"the glob is not valid: {error}") from error


def _path(text: str) -> str:
    """The path under the root that a text spells, or "" if it spells none."""
    names = [name for name in text.split("/") if name not in ("", ".")]
    return "" if text.startswith("/") or ".." in names else "/".join(names)


def _is_glob(text: str) -> bool:
    try:
        GlobSet([text])
    except GlobError:
        return False
    return True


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
