"""Builds a manifest's `inputs`, and expands the folder of each."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from uploader.errors import UploaderError
from uploader.manifest.addresses import is_address, parse_address
from uploader.manifest.build import GlobReader
from uploader.manifest.model import Input, Manifest
from uploader.manifest.params import fill, names_in, value_fault
from uploader.manifest.repo_ids import RepoIdError
from uploader.manifest.spelling import quoted
from uploader.manifest.variables import VariableError, expand_path, parse_variables
from uploader.manifest.yaml_tree import Node
from uploader.paths import to_os
from uploader.problems import Problem


def build_inputs(
    files: Sequence[tuple[Node, Path]], values: Mapping[str, str], problems: list[Problem]
) -> tuple[Input, ...]:
    """`files` are the trees with their folders, nearest first. An input replaces a namesake further off."""
    inputs: dict[str, Input] = {}
    for tree, folder in reversed(files):
        own: set[str] = set()
        for node in tree.each("inputs"):
            built = _input(node, folder, values, problems)
            if built.name in own:
                problems.append(
                    node.problem("duplicate-name", "an earlier input has this name too; rename one")
                )
            own.add(built.name)
            inputs[built.name] = built
    return tuple(inputs.values())


def folder_of_input(manifest: Manifest, wanted: Input, roots: Iterable[str] = ()) -> Path:
    """Its files would be taken for outputs if it lay in one of the `roots`, or a root in it."""
    try:
        folder = expand_path(wanted.to, wanted.folder, manifest.folder, manifest.params)
    except VariableError as error:
        raise UploaderError.of(
            manifest.problem("variable", f"in `to`, {error}", wanted.to_position)
        ) from None
    if overlaps(folder, roots):
        raise UploaderError.of(in_a_root(manifest, wanted))
    return folder


def overlaps(folder: Path, roots: Iterable[str]) -> bool:
    real, real_roots = Path(os.path.realpath(folder)), (Path(os.path.realpath(to_os(root))) for root in roots)
    return any(real.is_relative_to(root) or root.is_relative_to(real) for root in real_roots)


def in_a_root(manifest: Manifest, wanted: Input) -> Problem:
    message = f"`to` of the input {quoted(wanted.name)} lies in a root, or has one in it; name a folder apart"
    return manifest.problem("input-in-root", message, wanted.to_position)


def _input(node: Node, folder: Path, values: Mapping[str, str], problems: list[Problem]) -> Input:
    name, source, to = node.text("name") or "", node.get("round") or node.get("url"), node.get("to")
    if name and (value_fault(name) or "\\" in name):
        problems.append(
            node.fields["name"].problem("invalid-value", "this has to do as a folder's name; use a plain one")
        )
    if ("round" in node.fields) == ("url" in node.fields):
        problems.append(
            node.problem("invalid-input", "an input has either a `round` or a `url`; give it just one")
        )
    text = fill(str(source or ""), values)
    if source and (unknown := [each for each in names_in(str(source)) if each not in values]):
        problems.append(
            source.problem("unknown-parameter", f"`params` has no {quoted(unknown[0])}; add it there")
        )
    elif source and ("url" in node.fields or is_address(text)):
        try:
            address = parse_address(fill(text, dict.fromkeys(names_in(text), "x")))
            if "round" in node.fields and (address.revision or not address.path or "/" in address.path):
                raise RepoIdError(
                    "a round's address is a repo and the round's name; for anything else use `url`"
                )
        except RepoIdError as error:
            problems.append(source.problem("invalid-input", str(error)))
    if to:
        try:
            parse_variables(str(to), {})
        except VariableError as error:
            problems.append(to.problem("variable", f"in `to`, {error}"))
    return Input(
        name=name,
        round=text if "round" in node.fields else "",
        url=text if "url" in node.fields else "",
        only=tuple(map(str, GlobReader(values, problems).valid(node.each("only")))),
        to=str(to or ""),
        folder=folder,
        position=(source or node).position,
        to_position=(to or node).position,
    )
