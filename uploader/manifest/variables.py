"""Finds on this machine the folders that `root` names and the file that `extends` does, variables and all."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from pathlib import Path

from uploader.errors import UploaderError, usage_error
from uploader.manifest.model import Manifest, Root
from uploader.manifest.spelling import choose_from, quoted
from uploader.paths import StrPath, to_os
from uploader.problems import ExitCode, Problem

# What `root=` takes: a folder, the texts of `--root`, or folders by name.
RootOverride = StrPath | Sequence[StrPath] | Mapping[str, StrPath] | None

_MAX_NESTING = 10
_LONGEST_PATH_BYTES = 4095
_SYNTAX = r"\$\$|\$\{(?P<name>[A-Za-z_]\w*)(?P<end>\}|:-)|\$\{|\$(?P<bare>[A-Za-z_]\w*)|\}"
_TILDE_IN_A_VALUE = "\0"  # Keeps it from being taken for a home folder.


class VariableError(ValueError):
    """The message gives the cause and the fix."""


@dataclass(frozen=True)
class _Variable:
    name: str
    default: "list[str | _Variable] | None"


def resolve_roots(manifest: Manifest, overrides: Mapping[str, StrPath] | None = None) -> dict[str, Path]:
    """The absolute folder of each root by its name, which is "" for an only root. They need not exist.

    `overrides` has the folders that `--root` or `root=` gave, by name too.
    """
    given = _given_folders(manifest.root_names, overrides or {})
    if not manifest.roots and not given:
        message = "the manifest has no `root`; set it to the folder that holds the outputs, or pass --root"
        position = replace(manifest.trees[0].position, line=1, column=1)
        raise UploaderError.of(Problem("no-root", message, ExitCode.INVALID, position=position))
    folders = {root.name: given.get(root.name) or _folder(manifest, root) for root in manifest.roots} | given
    real = {name: Path(os.path.realpath(folder)) for name, folder in folders.items()}
    for inner, outer in permutations(manifest.roots, 2):
        if real[inner.name].is_relative_to(real[outer.name]):
            code = ExitCode.USAGE if inner.name in given or outer.name in given else ExitCode.INVALID
            raise UploaderError.of(roots_overlap(manifest, inner, outer, code))
    return folders


def roots_overlap(manifest: Manifest, inner: Root, outer: Root, exit_code: ExitCode) -> Problem:
    message = (
        f"the root {quoted(inner.name)} is, or lies in, the root {quoted(outer.name)}, so its files would "
        "count twice; remove one, or give them folders that lie apart"
    )
    return manifest.problem("roots-overlap", message, inner.position, exit_code)


def _folder(manifest: Manifest, root: Root) -> Path:
    try:
        return expand_path(root.text, root.folder, manifest.folder, manifest.params)
    except VariableError as error:
        flag = f"--root {root.name}=DIR" if root.name else "--root"
        message = f"in `root`, {error}, or pass {flag}"
        raise UploaderError.of(manifest.problem("variable", message, root.position)) from None


def _given_folders(names: Sequence[str], overrides: Mapping[str, StrPath]) -> dict[str, Path]:
    for name in overrides:
        if name not in (names or [""]):
            fix = choose_from(name, names) if names else "the manifest has one root, so give just its folder"
            raise usage_error(f"--root: no root is named {quoted(name)}; {fix}")
    return {name: path_argument("--root", folder) for name, folder in overrides.items()}


def path_argument(flag: str, given: StrPath) -> Path:
    """A path that a user gave, made absolute. Exit 2 where no file could have it."""
    if not os.fspath(given):
        raise usage_error(f"{flag} is empty. Give it a path.")
    try:
        path = Path(os.path.abspath(os.path.expanduser(given)))
        raw = os.fsencode(path)
    except (OSError, ValueError) as error:
        raise usage_error(f"{flag} cannot be used ({error}). Give it an absolute path.") from error
    if len(raw) > _LONGEST_PATH_BYTES or b"\0" in raw:
        raise usage_error(f"{flag} is too long for a path, or holds a NUL. Check how it is put together.")
    return path


def expand_path(text: str, folder: Path, manifest_folder: Path, params: Mapping[str, str]) -> Path:
    """An absolute path from `text`, which is relative to `folder`."""
    values = {name: value.replace("~", _TILDE_IN_A_VALUE) for name, value in params.items()}
    expanded = os.path.expanduser(_expand(parse_variables(text, values), manifest_folder))
    if expanded.startswith("~"):
        raise VariableError(f"{quoted(expanded.partition('/')[0])} is no user's home; write the path out")
    path = folder / expanded.replace(_TILDE_IN_A_VALUE, "~")
    # `..` after a link leads to the parent of its target; otherwise keep the spelling that the user knows.
    return Path(os.path.realpath(path) if ".." in path.parts else os.path.abspath(path))


def git_root(folder: Path) -> Path | None:
    """The work tree that is or holds a folder, whose path is absolute."""
    return next((above for above in (folder, *folder.parents) if os.path.exists(above / ".git")), None)


def parse_variables(text: str, values: Mapping[str, str]) -> list[str | _Variable]:
    """Literal text and variables. Looks at no environment, so `check` can judge the syntax anywhere."""
    if not text.isprintable():
        raise VariableError("there is a line break or an invisible character; remove it")
    open_parts: list[list[str | _Variable]] = [[]]
    offset = 0
    filled = {f"{{{name}}}": value for name, value in values.items()}
    for found in re.finditer("|".join([*map(re.escape, filled), _SYNTAX]), text):
        open_parts[-1].append(text[offset : found.start()])
        offset = found.end()
        if found[0] in filled:
            open_parts[-1].append(filled[found[0]])
        else:
            _take(found, open_parts)
    if len(open_parts) > 1:
        raise VariableError("a `${` is never closed; add the `}`")
    return [*open_parts[0], text[offset:]]


def _take(found: re.Match[str], open_parts: list[list[str | _Variable]]) -> None:
    if found["bare"]:
        raise VariableError(
            f"{quoted(found[0])} does not expand; write `${{{found['bare']}}}`, or $$ for a $"
        )
    if found[0] == "${" or len(open_parts) > _MAX_NESTING:
        raise VariableError("a variable is malformed; write `${VAR}` or `${VAR:-default}`")
    if found[0] == "$$":
        open_parts[-1].append("$")
    elif found["name"]:
        default: list[str | _Variable] | None = [] if found["end"] == ":-" else None
        open_parts[-1].append(_Variable(found["name"], default))
        if default is not None:
            open_parts.append(default)
    elif len(open_parts) > 1:
        open_parts.pop()
    else:
        open_parts[0].append("}")


def _expand(parts: list[str | _Variable], manifest_folder: Path) -> str:
    return "".join(to_os(part) if isinstance(part, str) else _value(part, manifest_folder) for part in parts)


def _value(variable: _Variable, manifest_folder: Path) -> str:
    name = variable.name
    value = git_root(manifest_folder) if name == "GIT_ROOT" else os.environ.get(name)
    if value:
        return str(value)
    if variable.default is not None:
        return _expand(variable.default, manifest_folder)
    fallback = f"write a default as in `${{{name}:-path}}`"
    if name == "GIT_ROOT":
        raise VariableError(f"${{GIT_ROOT}} needs the manifest to be in a git work tree; move it, {fallback}")
    raise VariableError(f"${{{name}}} is {'not set' if value is None else 'empty'}; export it, or {fallback}")
