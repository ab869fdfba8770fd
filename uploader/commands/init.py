"""`init`: drafts a manifest, from an output tree or as a starter."""

import os
import re
import secrets
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from itertools import permutations
from pathlib import Path
from typing import Any

from uploader.authoring.draft import draft_rules, is_junk_link
from uploader.authoring.draft_text import Header, draft_text, starter_text
from uploader.disk.classify import resolve
from uploader.disk.layout import layout_problems
from uploader.disk.roots import Roots
from uploader.disk.walk import Tree, WalkRules, walk
from uploader.errors import Result, UploaderError, usage_error
from uploader.filetypes import has_binary_name
from uploader.manifest.globs import GlobSet
from uploader.manifest.hub_paths import HubPathError, parse_round
from uploader.manifest.load import Loader
from uploader.manifest.model import MANIFEST_NAME
from uploader.manifest.repo_ids import normalize_repo_id
from uploader.manifest.rules import Rules, built_in_always_upload
from uploader.manifest.schema import MANIFEST_SCHEMA, schema_path
from uploader.manifest.scope import Scope
from uploader.manifest.variables import git_root
from uploader.paths import StrPath, from_os, join, name_of, to_os
from uploader.problems import ExitCode, Problem
from uploader.text import counted, one_line

_GIT_SECONDS = 60
_LONGEST_NAME = 150
_PLACEHOLDER_REPO = "your-namespace/results"
_SHARED_BY_MANY = re.compile(
    r"|(?:out|output|result|artifact|manifest|run|log|checkpoint|model|experiment|project|workspace|pilot)s?"
    r"|outputs?_?dir|work|workdir|scratch|tmp|data|home|root|ubuntu|user|app|src|code|mnt|content"
    r"|lightning_logs",
    re.IGNORECASE,
)


@dataclass(kw_only=True)
class InitResult(Result):
    """`path` is where the draft was written, if anywhere."""

    text: str
    path: Path | None = None

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"text": self.text, "path": self.path and str(self.path)}


def init(
    directory: StrPath | Sequence[StrPath] | None = None,
    *,
    root: StrPath | None = None,
    round: str | None = None,
    repo: str | None = None,
    model_repo: str | None = None,
    output: StrPath | None = None,
) -> InitResult:
    """Draft a manifest from one folder of outputs or several, and write it to `output`, which must not exist.

    `root` is where the job will write, if not there. Warnings say what is left to do.
    """
    roots = _roots([directory] if isinstance(directory, str | os.PathLike) else directory or [])
    target = None if output is None else _new_file(output)
    repo_id = _PLACEHOLDER_REPO if repo is None else normalize_repo_id(repo)
    if root is not None and len(roots) > 1:
        raise usage_error("--root goes with one folder of outputs, or with none. Drop it.")
    for_the_job = roots if root is None else {"": Path(os.path.abspath(root))}
    spelled = {name: _spelled_root(folder, target) for name, folder in for_the_job.items()}
    header = Header(
        schema=schema_path(MANIFEST_SCHEMA).as_uri(),
        round=_round_name(round, list(for_the_job.values()), target),
        root=spelled.get("") or spelled or _default_root(target),
        repo=repo_id,
        model_repo=f"{repo_id}-models" if model_repo is None else normalize_repo_id(model_repo),
    )
    tree = _tree(roots, target)
    tracked, git_failures = _tracked(roots)
    in_raw_completions = [
        name for name, root in roots.items() if "raw_completions" in (*root.parts, *root.resolve().parts)
    ]
    always_upload = built_in_always_upload(in_raw_completions)
    inside = [oddity for oddity in tree.oddities if not _leads_out(roots, oddity.path)]
    draft = draft_rules(replace(tree, oddities=inside), always_upload, tracked)
    result = InitResult(
        text=draft_text(header, draft) if draft.has_results else starter_text(header), path=target
    )
    manifest = Loader().parse(result.text, target or Path(MANIFEST_NAME))
    if repo is None:
        result.add(_warning("placeholder", f"{repo_id} is a placeholder; put your repo's id in its place"))
    if roots and not draft.has_results:
        folders = one_line(" with ".join(map(str, roots.values())))
        result.add(_warning("no-results", f"{folders} holds no results yet, so this is a starter"))
    rules = Rules(manifest, roots_in_raw_completions=in_raw_completions)
    result.add(*git_failures, *_left_to_do(rules, tree, always_upload))
    if target:
        _write(target, result.text)
    return result


def _warning(kind: str, message: str) -> Problem:
    return Problem(kind, message, ExitCode.OK)


def _roots(directories: Sequence[StrPath]) -> dict[str, Path]:
    """Several folders are named after themselves, and after their parents too where two are called alike."""
    folders = [_existing_folder(directory) for directory in directories]
    if len(folders) == 1:
        return {"": folders[0]}
    for inner, outer in permutations(folders, 2):
        if inner.resolve().is_relative_to(outer.resolve()):
            raise usage_error(one_line(f"{inner} is, or lies in, {outer}; leave one of them out"))
    names = [_plain(folder.name) for folder in folders]
    roots: dict[str, Path] = {}
    for name, folder in zip(names, folders, strict=True):
        if not name or names.count(name) > 1:
            name = _plain(f"{folder.parent.name}_{name}") or "out"
        while name in roots:
            name += "_more"
        roots[name] = folder
    return roots


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name).strip("._")[:_LONGEST_NAME]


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


def _round_name(given: str | None, roots: list[Path], target: Path | None) -> str:
    if given is not None:
        try:
            return parse_round(given, {})
        except HubPathError as error:
            raise usage_error(f"--round {error}") from None
    root = Path(os.path.commonpath(roots)) if roots else None
    home = root.parent if root else Path.cwd()
    if target:
        home = Path(os.path.abspath(target)).parent
    # Several roots may have no more in common than the machine's workspace.
    folders = (home, root) if target and len(roots) > 1 else (root, home)
    names = (_plain(folder.name) for folder in folders if folder)
    own = f"round_{date.today():%Y%m%d}_{secrets.token_hex(3)}"
    return next((name for name in names if not _SHARED_BY_MANY.fullmatch(name)), own)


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


def _default_root(target: Path | None) -> str:
    spelled = _spelled_root(Path.cwd() / "out", target)
    return spelled if re.search("[${}]", spelled) else f"${{OUT_ROOT:-{spelled}}}"


def _leads_out(roots: dict[str, Path], path: str) -> bool:
    """Such a link may lead to someone's data set or to the job's own outputs: only the user can tell."""
    name, below = ("", path) if "" in roots else path.split("/", 1)
    target = Path(os.path.realpath(roots[name] / to_os(below)))
    return os.path.exists(target) and not any(
        target.is_relative_to(root.resolve()) for root in roots.values()
    )


def _tree(roots: dict[str, Path], target: Path | None) -> Tree:
    resolved = target.resolve().with_suffix(".resolved.json") if target else None
    own = {join(name, os.path.relpath(resolved, root.resolve())) for name, root in roots.items() if resolved}
    rules = WalkRules(ignores_link=is_junk_link, may_leave_root=lambda _: False, is_own=own.__contains__)
    tree = walk(Roots({name: from_os(str(root)) for name, root in roots.items()}), rules) if roots else Tree()
    if target is None:
        # `uploader init . > artifacts.yaml` has made the file already.
        tree.files = tree.files.where(lambda file: file.size > 0 or name_of(file.path) != MANIFEST_NAME)
    return tree


def _tracked(roots: dict[str, Path]) -> tuple[set[str], list[Problem]]:
    """The files that git knows, and a warning for each root of which it would not tell."""
    tracked: set[str] = set()
    warnings = []
    for name, root in roots.items():
        try:
            tracked.update(join(name, path) for path in _tracked_below(root))
        except (OSError, subprocess.SubprocessError) as error:
            message = (
                f"git did not list the tracked files in {root} ({error}), so the draft uploads them too; "
                "name them under `in_git` if that is not meant"
            )
            warnings.append(_warning("git", one_line(message)))
    return tracked, warnings


def _tracked_below(root: Path) -> list[str]:
    if git_root(root.resolve()) is None:
        return []
    in_english = os.environ | {"LC_ALL": "C"}
    listing = subprocess.run(
        ["git", "ls-files", "-z"], cwd=root, env=in_english, capture_output=True, timeout=_GIT_SECONDS
    )
    if listing.returncode and b"not a git repository" not in listing.stderr:
        raise subprocess.SubprocessError(listing.stderr.decode(errors="replace").partition("\n")[0])
    return listing.stdout.decode(errors="surrogateescape").split("\0")[:-1]


def _left_to_do(rules: Rules, tree: Tree, always_upload: GlobSet) -> list[Problem]:
    """What `plan` will still refuse, because the only rule that passes it would give up a result."""
    found = resolve(rules, tree, Scope(), has_binary_name)
    problems = [*found.problems, *layout_problems(rules.manifest, found.declared)]
    warnings = [replace(problem, exit_code=ExitCode.OK) for problem in problems]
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
