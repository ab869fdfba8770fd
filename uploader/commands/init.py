"""`init`: drafts a manifest, from an output tree or as a starter."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from uploader.authoring.draft import draft_rules, is_junk_link
from uploader.authoring.draft_text import Header, draft_text, starter_text
from uploader.disk.classify import resolve
from uploader.disk.layout import layout_problems
from uploader.disk.walk import Tree, Via, WalkRules, walk
from uploader.errors import Result, UploaderError, usage_error
from uploader.filetypes import has_binary_name
from uploader.manifest.globs import GlobSet
from uploader.manifest.hub_paths import HubPathError, parse_round
from uploader.manifest.load import Loader
from uploader.manifest.model import MANIFEST_NAME, Manifest
from uploader.manifest.repo_ids import normalize_repo_id
from uploader.manifest.rules import Rules, built_in_always_upload
from uploader.manifest.schema import MANIFEST_SCHEMA, schema_path
from uploader.manifest.scope import Scope
from uploader.manifest.variables import git_root
from uploader.paths import StrPath, name_of
from uploader.problems import ExitCode, Problem
from uploader.text import counted, one_line

_PLACEHOLDER_REPO = "your-namespace/results"
_SAYS_NOTHING_OF_THE_ROUND = ("", "out", "output", "outputs", "results", "artifacts", "manifests")


@dataclass(kw_only=True)
class InitResult(Result):
    """`path` is where the draft was written, if anywhere."""

    text: str
    path: Path | None = None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"text": self.text, "path": self.path and str(self.path)}


def init(
    directory: StrPath | None = None,
    *,
    round: str | None = None,
    repo: str | None = None,
    model_repo: str | None = None,
    output: StrPath | None = None,
) -> InitResult:
    """Draft a manifest, and write it to `output`, which must not exist. Warnings say what is left to do."""
    root = None if directory is None else _existing_folder(directory)
    target = None if output is None else _new_file(output)
    repo_id = _PLACEHOLDER_REPO if repo is None else normalize_repo_id(repo)
    header = Header(
        schema=schema_path(MANIFEST_SCHEMA).as_uri(),
        round=_round_name(round, root, target),
        root=_spelled_root(root, target) if root else "${OUT_ROOT:-out}",
        repo=repo_id,
        model_repo=f"{repo_id}-models" if model_repo is None else normalize_repo_id(model_repo),
    )
    tree = _tree(root, target) if root else Tree()
    in_raw_completions = root is not None and "raw_completions" in (*root.parts, *root.resolve().parts)
    always_upload = built_in_always_upload([""] if in_raw_completions else [])
    draft = draft_rules(tree, always_upload)
    result = InitResult(
        text=draft_text(header, draft) if draft.artifacts else starter_text(header), path=target
    )
    manifest = Loader().parse(result.text, target or Path(MANIFEST_NAME))
    if repo is None:
        result.add(_warning("placeholder", f"{repo_id} is a placeholder; put your repo's id in its place"))
    if root and not draft.artifacts:
        result.add(
            _warning("no-results", f"{one_line(str(root))} holds no results yet, so this is a starter")
        )
    result.add(*_left_to_do(manifest, tree, always_upload))
    if target:
        _write(target, result.text)
    return result


def _warning(kind: str, message: str) -> Problem:
    return Problem(kind, message, ExitCode.OK)


def _existing_folder(directory: StrPath) -> Path:
    if not os.path.isdir(directory):
        message = "this is not a folder; name the one that holds the outputs, or none to get a starter"
        raise UploaderError.of(Problem("root", message, ExitCode.DISK, os.fspath(directory)))
    return Path(os.path.realpath(directory) if ".." in Path(directory).parts else os.path.abspath(directory))


def _new_file(output: StrPath) -> Path:
    is_folder = os.path.isdir(output) or os.fspath(output).endswith("/")
    target = Path(output, MANIFEST_NAME) if is_folder else Path(output)
    if os.path.lexists(target):
        raise usage_error(f"{one_line(str(target))} exists, and `init` never overwrites; name another file")
    return target


def _round_name(given: str | None, root: Path | None, target: Path | None) -> str:
    if given is not None:
        try:
            return parse_round(given, {})
        except HubPathError as error:
            raise usage_error(f"--round {error}") from None
    home = root.parent if root else Path.cwd()
    if target:
        home = Path(os.path.abspath(target)).parent
    names = (re.sub(r"[^\w.-]+", "_", folder.name).strip("._") for folder in (root, home) if folder)
    return next((name for name in names if name not in _SAYS_NOTHING_OF_THE_ROUND), "round_1")


def _spelled_root(root: Path, target: Path | None) -> str:
    """Relative where the two would move together. A draft on stdout may be saved anywhere."""
    spelled = str(root)
    if target:
        real_root, home = root.resolve(), target.resolve().parent
        if real_root.is_relative_to(git_root(home) or home):
            spelled = re.sub(r"\A~", "./~", os.path.relpath(real_root, home))
    if not spelled.isprintable():
        raise usage_error(f"a manifest cannot spell {one_line(spelled)}; rename it, or name a link to it")
    return spelled.replace("$", "$$")


def _tree(root: Path, target: Path | None) -> Tree:
    own = os.path.relpath(target.resolve().with_suffix(".resolved.json"), root.resolve()) if target else None
    rules = WalkRules(
        ignores_link=is_junk_link, may_leave_root=lambda _: True, is_own=lambda path: path == own
    )
    tree = walk(root, rules)
    if target is None:
        # `uploader init . > artifacts.yaml` has made the file already.
        tree.files[:] = [file for file in tree.files if file.size or name_of(file.path) != MANIFEST_NAME]
    return tree


def _left_to_do(manifest: Manifest, tree: Tree, always_upload: GlobSet) -> list[Problem]:
    """What `plan` will still refuse, because the only rule that passes it would give up a result."""
    found = resolve(Rules(manifest), tree, Scope(), has_binary_name)
    problems = [*found.problems, *layout_problems(manifest, found.declared)]
    warnings = [replace(problem, exit_code=ExitCode.OK) for problem in problems]
    if outside := [item.path for item in found.declared if item.file.via is Via.OUTSIDE_LINK]:
        message = (
            f"links bring in {counted(len(outside), 'file')} from outside the root, such as "
            f"{one_line(outside[0])}; if that is not meant, add the links to `ignore`"
        )
        warnings.append(_warning("link", message))
    if exempt := [file.path for file, _ in found.ignored if always_upload.matches(file.path)]:
        message = (
            "the Hub takes no path in `.cache` or `.git`, "
            f"so the draft exempts {counted(len(exempt), 'file')} "
            f"from `always_upload`, such as {one_line(exempt[0])}; move any that are results"
        )
        warnings.append(_warning("exempted", message))
    return warnings


def _write(target: Path, text: str) -> None:
    created = False
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("x", encoding="utf-8") as file:
            created = True
            file.write(text)
    except OSError as error:
        if created:
            target.unlink()
        message = f"cannot write the draft: {error.strerror}; name another file"
        raise UploaderError.of(Problem("write", message, ExitCode.DISK, str(target))) from None
