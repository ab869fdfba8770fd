"""Reads a manifest and the files that it extends, and gives a `Manifest` or all its errors at once."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from uploader.errors import UploaderError, usage_error
from uploader.manifest.addresses import is_address
from uploader.manifest.build import (
    RuleBuilder,
    build_chain,
    build_parameter,
    build_roots,
    duplicate_names,
    read_hub_path,
    unknown_overrides,
    with_scratch,
)
from uploader.manifest.hub_paths import parse_round
from uploader.manifest.inputs import build_inputs
from uploader.manifest.model import MANIFEST_NAME, Manifest
from uploader.manifest.params import Params, as_text, bind, names_in, stand_ins
from uploader.manifest.schema import check_shape
from uploader.manifest.search import find_round, is_round_name
from uploader.manifest.spelling import quoted
from uploader.manifest.variables import VariableError, expand_path
from uploader.manifest.yaml_tree import MAPPING_NAME, Node, decode, parse_yaml, read_bytes, tree_of_mapping
from uploader.paths import StrPath
from uploader.problems import ExitCode, Position, Problem
from uploader.text import one_line

ManifestSource = StrPath | Mapping[str, object]

_NEEDED_IN_A_ROUND = {
    "version": "add `version: 1`",
    "round": "add the round's name on the Hub, as in `round: sweep_12`",
    "repos": "add one, as in `repos: {data: {id: lab/data}}`",
    "artifacts": 'add what to upload, as in `artifacts: [{name: results, files: "**"}]`',
}

MAX_EXTENDS_DEPTH = 10


@dataclass(frozen=True)
class Document:
    """One file, held against the schema. `path` is absolute, or None for a mapping."""

    path: Path | None
    folder: Path
    sha256: str
    tree: Node
    problems: tuple[Problem, ...]

    @cached_property
    def real_path(self) -> str | None:
        return os.path.realpath(self.path) if self.path else None


def load_manifest(
    source: ManifestSource, params: Params | None = None, *, allow_unset: bool = False
) -> Manifest:
    """The manifest in a file, in a folder's artifacts.yaml, in a mapping, or of the round of that name.

    Raises `UploaderError` with every error in it. With `allow_unset`, a parameter that `params` does not
    set stays `{name}`: such a manifest is only for looking at.
    """
    return Loader().load(source, params, allow_unset=allow_unset)


def load_round(name: str, params: Params | None = None) -> Manifest:
    """The manifest of the round of that name, even where a file has that name too."""
    return Loader().load_round(name, as_text(params))


def source_name(source: ManifestSource) -> str:
    return MAPPING_NAME if isinstance(source, Mapping) else os.fspath(source)


class Loader:
    """Loads many manifests, and reads a file that they extend only once."""

    def __init__(self) -> None:
        self._extended: dict[Path, Document] = {}

    def load(
        self,
        source: ManifestSource,
        params: Params | None = None,
        *,
        allow_unset: bool = False,
        allow_defaults: bool = False,
    ) -> Manifest:
        """With `allow_defaults`, a file that is only meant to be extended loads too, with no `round`."""
        given = as_text(params)
        if isinstance(source, Mapping):
            first = _mapping_document(source)
        elif is_address(name := os.fspath(source)):
            raise usage_error("an address will do only for a command that reads. Name the round's manifest.")
        elif is_round_name(name):
            return self.load_round(name, given, allow_unset=allow_unset)
        else:
            first = _read(os.path.join(name, MANIFEST_NAME) if os.path.isdir(name) else name)
        return self._load(first, given, allow_unset=allow_unset, allow_defaults=allow_defaults)

    def load_one_of_many(
        self, source: ManifestSource, given: Mapping[str, str], *, allow_defaults: bool = False
    ) -> Manifest:
        """It takes those of the values that it declares, and needs none."""
        manifest = self.load(source, allow_unset=True, allow_defaults=allow_defaults)
        if own := {name: value for name, value in given.items() if name in manifest.choices}:
            return self.load(source, own, allow_unset=True, allow_defaults=allow_defaults)
        return manifest

    def load_round(
        self, name: str, given: Mapping[str, str], *, allow_unset: bool = False, near: Path | None = None
    ) -> Manifest:
        """`near` is the folder of a manifest that names it."""
        path, values = find_round(
            name, given, lambda path: self._load(_read(path), {}, allow_unset=True), near
        )
        return self._load(_read(path), values, allow_unset=allow_unset)

    def parse(self, text: str, path: Path) -> Manifest:
        """The manifest that `text` would be if it were saved at `path`."""
        return self._load(_parse_document(path.absolute(), str(path), text.encode()), {})

    def _load(
        self,
        first: Document,
        given: Mapping[str, str],
        *,
        allow_unset: bool = False,
        allow_defaults: bool = False,
    ) -> Manifest:
        """The manifest is judged with no values first, so that its errors are never blamed on them."""
        documents, problems = _follow_extends(first, self._extended)
        problems += [problem for document in documents for problem in document.problems]
        if not (allow_defaults and _holds_defaults_only(first)):
            problems += _missing_from_a_round(documents)
        manifest = _build(documents, {}, problems)
        defaults = {each.name: each.default for each in manifest.parameters if each.default}
        if defaults and not problems:
            _build(documents, defaults, problems)
        if problems:
            raise UploaderError.of(*_in_reading_order(problems, documents))
        if values := bind(manifest.parameters, given, allow_unset=allow_unset):
            manifest = _build(documents, values, problems)
        if problems:
            cause = f"with {one_line(manifest.settings)}"
            raise UploaderError.of(
                *(replace(p, message=f"{cause}, {p.message}", exit_code=ExitCode.USAGE) for p in problems)
            )
        return manifest


def _read(name: str) -> Document:
    try:
        return _read_document(Path(name).absolute(), name)
    except OSError as error:
        message = f"cannot read the manifest: {error.strerror}; check the path"
        raise UploaderError.of(Problem("no-manifest", message, ExitCode.INVALID, path=name)) from None


def _holds_defaults_only(document: Document) -> bool:
    is_named_otherwise = document.path is not None and document.path.name != MANIFEST_NAME
    return is_named_otherwise and document.tree.fields.keys().isdisjoint({"round", "artifacts"})


def _is_whole(documents: list[Document]) -> bool:
    """False where an extended file, which may define names, could not be read."""
    return "extends" not in documents[-1].tree.fields


def _missing_from_a_round(documents: list[Document]) -> Iterable[Problem]:
    tree = documents[0].tree
    for key in ("version", "round"):
        if key not in tree.fields:
            yield tree.problem("missing-key", f"`{key}` is missing; {_NEEDED_IN_A_ROUND[key]}")
    if not _is_whole(documents):
        return
    for key in ("repos", "artifacts"):
        nodes = [document.tree.fields[key] for document in documents if key in document.tree.fields]
        if not any(node.value or not node.valid for node in nodes):
            message = f"`{key}` is {'empty' if nodes else 'missing'}; {_NEEDED_IN_A_ROUND[key]}"
            yield (nodes[0] if nodes else tree).problem("missing-key", message)


def _build(documents: list[Document], params: Mapping[str, str], problems: list[Problem]) -> Manifest:
    first, whole = documents[0], _is_whole(documents)
    parameters = [
        build_parameter(name, node, problems) for name, node in _merged(documents, "params").items()
    ]
    names = [parameter.name for parameter in parameters]
    if not whole or any(_is_refused(document.tree, "params") for document in documents):
        # It is open which parameters there are, so none is called unknown.
        names += [name for document in documents for name in names_in(document.tree.source.text)]
    values = {**stand_ins(names), **params}
    round_name = read_hub_path(first.tree, "round", lambda text: parse_round(text, values), problems) or ""
    round_template = parse_round(first.tree.text("round") or "", stand_ins(names)) if round_name else ""
    chains = {key: build_chain(key, node, problems) for key, node in _merged(documents, "repos").items()}
    chains = with_scratch(chains, next((d.tree for d in documents if d.tree.get("scratch")), None), problems)
    builder = RuleBuilder(round_template, values, chains if whole else None, problems)
    artifacts, discards, ignores, in_git = (
        _joined(documents, key) for key in ("artifacts", "discard", "ignore", "in_git")
    )
    problems += duplicate_names(artifacts)
    problems += unknown_overrides(artifacts, discards + ignores + in_git + artifacts) if whole else []
    always_upload, exempt = builder.always_upload(_joined(documents, "always_upload"))
    roots = (build_roots(node, d.folder, problems) for d in documents if (node := d.tree.get("root")))
    return Manifest(
        path=first.path,
        folder=first.folder,
        sources=tuple(document.path for document in documents if document.path),
        trees=tuple(document.tree for document in documents),
        sha256=first.sha256,
        parameters=tuple(parameters),
        params=params,
        round=round_name,
        round_template=round_template,
        round_position=(first.tree.get("round") or first.tree).position,
        roots=next(roots, ()),
        chains=tuple(chains.values()),
        artifacts=tuple(map(builder.artifact, artifacts)),
        discards=tuple(map(builder.discard, discards)),
        ignores=tuple(map(builder.ignore, ignores)),
        in_git=tuple(map(builder.in_git, in_git)),
        always_upload=always_upload,
        always_upload_exempt=exempt,
        inputs=build_inputs([(each.tree, each.folder) for each in documents], values, problems),
    )


def _is_refused(tree: Node, key: str) -> bool:
    return key in tree.fields and not tree.fields[key].valid


def _joined(documents: list[Document], key: str) -> list[Node]:
    return [node for document in documents for node in document.tree.each(key)]


def _merged(documents: list[Document], key: str) -> dict[str, Node]:
    """The entries of a mapping, where that of an extending file replaces the other whole."""
    nodes: dict[str, Node] = {}
    for document in reversed(documents):
        if mapping := document.tree.get(key):
            nodes |= mapping.fields
    return nodes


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
    return Document(path, path.parent, hashlib.sha256(data).hexdigest(), tree, tuple(problems))


def _mapping_document(mapping: Mapping[str, object]) -> Document:
    tree = tree_of_mapping(mapping)
    try:
        folder = Path.cwd()
    except FileNotFoundError:
        raise usage_error(
            "a mapping's paths start at the working folder, which is gone; change to another"
        ) from None
    content = json.dumps(tree, default=lambda node: node.value, sort_keys=True)
    return Document(
        None, folder, hashlib.sha256(content.encode()).hexdigest(), tree, tuple(check_shape(tree))
    )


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
        path = expand_path(str(extends), documents[-1].folder, documents[0].folder, {})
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
    try:
        return str(path.relative_to(Path.cwd()))
    except (ValueError, FileNotFoundError):  # It lies elsewhere, or the working folder was removed.
        return str(path)
