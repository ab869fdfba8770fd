"""Reads a manifest and the files that it extends, and gives a `Manifest` or all its errors at once."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from uploader.errors import UploaderError
from uploader.manifest.build import (
    RuleBuilder,
    build_chain,
    duplicate_names,
    read_hub_path,
    unknown_overrides,
)
from uploader.manifest.hub_paths import parse_round
from uploader.manifest.model import MANIFEST_NAME, Chain, Manifest, Root
from uploader.manifest.schema import check_shape
from uploader.manifest.spelling import quoted
from uploader.manifest.variables import VariableError, expand_path, parse_variables
from uploader.manifest.yaml_tree import Node, decode, parse_yaml, read_bytes
from uploader.problems import ExitCode, Position, Problem

_NEEDED_IN_A_ROUND = {
    "version": "add `version: 1`",
    "round": "add the round's name on the Hub, as in `round: sweep_12`",
    "repos": "add one, as in `repos: {data: {id: lab/data}}`",
    "artifacts": 'add what to upload, as in `artifacts: [{name: results, files: "**"}]`',
}

MAX_EXTENDS_DEPTH = 10


@dataclass(frozen=True)
class Document:
    """One file, held against the schema. `path` is absolute."""

    path: Path
    sha256: str
    tree: Node
    problems: tuple[Problem, ...]

    @cached_property
    def real_path(self) -> str:
        return os.path.realpath(self.path)


def load_manifest(path: str | os.PathLike[str]) -> Manifest:
    """The manifest in a file, or a folder's artifacts.yaml. Raises `UploaderError` with every error in it."""
    return Loader().load(path)


class Loader:
    """Loads many manifests, and reads a file that they extend only once."""

    def __init__(self) -> None:
        self._extended: dict[Path, Document] = {}

    def load(self, path: str | os.PathLike[str], *, allow_defaults: bool = False) -> Manifest:
        """With `allow_defaults`, a file that is only meant to be extended loads too, with no `round`."""
        first = _read(os.path.join(path, MANIFEST_NAME) if os.path.isdir(path) else os.fspath(path))
        return self._load(first, allow_defaults)

    def parse(self, text: str, path: Path) -> Manifest:
        """The manifest that `text` would be if it were saved at `path`."""
        return self._load(_parse_document(path.absolute(), str(path), text.encode()), allow_defaults=False)

    def _load(self, first: Document, allow_defaults: bool) -> Manifest:
        documents, problems = _follow_extends(first, self._extended)
        whole = "extends" not in documents[-1].tree.fields
        problems += [problem for document in documents for problem in document.problems]
        if not (allow_defaults and _holds_defaults_only(first)):
            problems += _missing_from_a_round(documents, whole)
        manifest = _build(documents, whole, problems)
        if problems:
            raise UploaderError.of(*_in_reading_order(problems, documents))
        return manifest


def _read(name: str) -> Document:
    try:
        return _read_document(Path(name).absolute(), name)
    except OSError as error:
        message = f"cannot read the manifest: {error.strerror}; check the path"
        raise UploaderError.of(Problem("no-manifest", message, ExitCode.INVALID, path=name)) from None


def _holds_defaults_only(document: Document) -> bool:
    keys = document.tree.fields.keys()
    return document.path.name != MANIFEST_NAME and keys.isdisjoint({"round", "artifacts"})


def _missing_from_a_round(documents: list[Document], whole: bool) -> Iterable[Problem]:
    tree = documents[0].tree
    for key in ("version", "round"):
        if key not in tree.fields:
            yield tree.problem("missing-key", f"`{key}` is missing; {_NEEDED_IN_A_ROUND[key]}")
    for key in ("repos", "artifacts") if whole else ():
        nodes = [document.tree.fields[key] for document in documents if key in document.tree.fields]
        if not any(node.value or not node.valid for node in nodes):
            message = f"`{key}` is {'empty' if nodes else 'missing'}; {_NEEDED_IN_A_ROUND[key]}"
            yield (nodes[0] if nodes else tree).problem("missing-key", message)


def _build(documents: list[Document], whole: bool, problems: list[Problem]) -> Manifest:
    """`whole` is false where an extended file, which may define names, could not be read."""
    first = documents[0]
    round_name = read_hub_path(first.tree, "round", parse_round, problems) or ""
    chains = _chains(documents, problems)
    builder = RuleBuilder(round_name, chains if whole else None, problems)
    artifacts, discards, ignores = (_joined(documents, key) for key in ("artifacts", "discard", "ignore"))
    problems += duplicate_names(artifacts)
    problems += unknown_overrides(artifacts, discards + ignores + artifacts) if whole else []
    always_upload, exempt = builder.always_upload(_joined(documents, "always_upload"))
    return Manifest(
        path=first.path,
        sources=tuple(document.path for document in documents),
        sha256=first.sha256,
        round=round_name,
        round_position=(first.tree.get("round") or first.tree).position,
        root=_root(documents, problems),
        chains=tuple(chains.values()),
        artifacts=tuple(map(builder.artifact, artifacts)),
        discards=tuple(map(builder.discard, discards)),
        ignores=tuple(map(builder.ignore, ignores)),
        always_upload=always_upload,
        always_upload_exempt=exempt,
        lines={document.tree.source.name: document.tree.source.lines for document in documents},
    )


def _joined(documents: list[Document], key: str) -> list[Node]:
    return [node for document in documents for node in document.tree.each(key)]


def _chains(documents: list[Document], problems: list[Problem]) -> dict[str, Chain]:
    nodes: dict[str, Node] = {}
    for document in reversed(documents):
        if repos := document.tree.get("repos"):
            nodes |= repos.fields
    return {key: build_chain(key, node, problems) for key, node in nodes.items()}


def _root(documents: list[Document], problems: list[Problem]) -> Root | None:
    for document in documents:
        if node := document.tree.get("root"):
            try:
                parse_variables(str(node))
            except VariableError as error:
                problems.append(node.problem("variable", f"in `root`, {error}"))
            return Root(str(node), node.position, document.path.parent)
    return None


def _in_reading_order(problems: list[Problem], documents: list[Document]) -> list[Problem]:
    order = {document.tree.source.name: index for index, document in enumerate(documents)}

    def place(problem: Problem) -> tuple[int, int, int]:
        position = problem.position or Position("")
        return order.get(position.file, len(order)), position.line, position.column

    return sorted(dict.fromkeys(problems), key=place)


def _read_document(path: Path, name: str) -> Document:
    """Raises OSError where it cannot be read, and `UploaderError` where it is not YAML."""
    return _parse_document(path, name, read_bytes(path))


def _parse_document(path: Path, name: str, data: bytes) -> Document:
    tree, problems = parse_yaml(decode(name, data))
    problems += check_shape(tree)
    if not tree.valid:
        raise UploaderError.of(*problems)
    return Document(path, hashlib.sha256(data).hexdigest(), tree, tuple(problems))


def _follow_extends(first: Document, known: dict[Path, Document]) -> tuple[list[Document], list[Problem]]:
    """The document and all that it extends, nearest first; and why that list ends early, if it does."""
    documents = [first]
    while extends := documents[-1].tree.get("extends"):
        try:
            documents.append(_extended(extends, documents, known))
        except UploaderError as error:
            return documents, error.problems
    return documents, []


def _extended(extends: Node, documents: list[Document], known: dict[Path, Document]) -> Document:
    try:
        path = expand_path(str(extends), documents[-1].path.parent, documents[0].path)
        if path not in known:
            known[path] = _read_document(path, _shown(path))
    except VariableError as error:
        raise UploaderError.of(extends.problem("variable", f"in `extends`, {error}")) from None
    except OSError as error:
        message = f"cannot read {quoted(str(path))}: {error.strerror}; name a file, relative to this one"
        raise UploaderError.of(extends.problem("extends-unreadable", message)) from None
    if any(document.real_path == known[path].real_path for document in documents):
        cycle = " -> ".join(quoted(document.tree.source.name) for document in [*documents, known[path]])
        raise UploaderError.of(
            extends.problem("extends-cycle", f"`extends` is a cycle, {cycle}; remove this one")
        )
    if len(documents) > MAX_EXTENDS_DEPTH:
        message = f"`extends` goes over {MAX_EXTENDS_DEPTH} files deep; merge some of them"
        raise UploaderError.of(extends.problem("limit", message))
    return known[path]


def _shown(path: Path) -> str:
    relative = os.path.relpath(path)
    return str(path) if relative.startswith("..") else relative
