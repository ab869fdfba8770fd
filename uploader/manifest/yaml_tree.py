"""Reads a manifest's bytes into a tree of values that know their line and column.

PyYAML's own loader would lose positions, merge duplicate keys and read 0123 as 83, so the tree is built from
its parser's events. Where the parser gives up, its complaint is reworded as the author's likely mistake.
"""

import itertools
import json
import os
import re
import stat
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, NoReturn

import yaml

from uploader.errors import UploaderError
from uploader.problems import ExitCode, Position, Problem
from uploader.text import yaml_string

MAX_BYTES = 1_000_000

_LINE_BREAK = re.compile("\r\n|[\r\n\x85\u2028\u2029]")
_CONTROL_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")

MAPPING_NAME = "<mapping>"
MAX_DEPTH = 20
MAX_VALUES = 50_000

_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
_NULLS = ("", "~", "null", "Null", "NULL")
_MAX_REPAIRS = 100
_EXPANDED = ("root", "extends")

_WORD = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|#.*|[^\s"']+""")
_BRACKETED = re.compile(r"\{[^{}\s:]*\}|(?<=[^\[,])\[[^\[\]\s]*\]|\[[^\[\]\s]*\](?=[^,\]}])")
_NEEDS_QUOTES = re.compile(r"^[*!]|[{\[?]")
_MAX_LINE = 2_000

_FIXES = {
    "mapping values are not allowed": "line the key up with the others, or quote a value that holds `: `",
    "unknown escape": "put / between folders; where a \\ is meant, use single quotes",
    "hex": "put / between folders; where a \\ is meant, use single quotes",
    "end of stream": "close the quote",
    "expected ':'": "write `key: value`, with a space after the colon",
    "expected ','": "close the bracket, put commas between items, and quote those with brackets or braces",
    "cannot start any token": "put the value in double quotes",
    "has no anchor": "if it is a glob, put it in double quotes",
    "is a tag": "put it in double quotes",
}
_CURLY_QUOTES = ("\u201c", "\u201d", "\u201e", "\u2018", "\u2019")
_CURLY_QUOTE_FIX = 'a curly quote, which YAML does not take for a quote; write "'

# What an editor, a web page or a merge leaves in a text, and is then the likely cause.
_LEFTOVERS = (
    (re.compile(r"^(?=<{7} )."), "a merge conflict marker; finish the merge"),
    (re.compile(r"^(?=```)."), "a Markdown code fence; remove this line"),
    (re.compile(r"^ *\t(?=\s*[^#\s])"), "a tab in the indent, which YAML forbids; indent with spaces"),
    (
        re.compile(r"^[ -]*(?:\w+:)?[\xa0\u2000-\u200b\u202f\u3000]"),
        "a no-break or other special space; type a plain one",
    ),
    (re.compile(rf"^[^#\"']*?[-:,\[] *[{''.join(_CURLY_QUOTES)}]"), _CURLY_QUOTE_FIX),
)


@dataclass(frozen=True)
class Source:
    """A manifest file's text, for problems that point into it. `name` is the file as messages show it."""

    name: str
    text: str

    @cached_property
    def lines(self) -> list[str]:
        return _LINE_BREAK.split(self.text)

    def problem(self, kind: str, message: str, line: int = 1, column: int = 1) -> Problem:
        source_line = self.lines[line - 1] if line <= len(self.lines) else ""
        position = Position(self.name, line, column)
        return Problem(kind, message, ExitCode.INVALID, position=position, source_line=source_line)

    def problem_at_offset(self, kind: str, message: str, offset: int) -> Problem:
        before = _LINE_BREAK.split(self.text[:offset])
        return self.problem(kind, message, len(before), len(before[-1]) + 1)


@dataclass(frozen=True)
class KeyPosition(Position):
    """A place in a manifest that is a Python mapping, which has keys but no lines."""

    keys: str = ""

    def __str__(self) -> str:
        return f"{self.file} {self.keys}".rstrip()


@dataclass(slots=True, eq=False)
class Node:
    """A value of a manifest, with its place in the file.

    A scalar is the text as written, or None for null, until the schema says what type it has.
    A node that is not `valid` has had its error reported, and reads as absent, so that one mistake gives one
    error while the rest of the file is still judged.
    """

    value: "str | int | list[Node] | dict[str, Node] | None"
    source: Source
    line: int
    column: int
    key: "Node | None" = None
    valid: bool = True
    keys: str | None = None  # The way to it, in a Python mapping.

    @property
    def position(self) -> Position:
        if self.keys is not None:
            return KeyPosition(self.source.name, keys=self.keys)
        return Position(self.source.name, self.line, self.column)

    def problem(self, kind: str, message: str) -> Problem:
        if self.keys is not None:
            return Problem(kind, message, ExitCode.INVALID, position=self.position)
        return self.source.problem(kind, message, self.line, self.column)

    @property
    def fields(self) -> "dict[str, Node]":
        """The entries of a mapping, valid or not."""
        return self.value if isinstance(self.value, dict) else {}

    def get(self, key: str) -> "Node | None":
        child = self.fields.get(key)
        return child if child and child.valid and child.value is not None else None

    def each(self, key: str) -> "list[Node]":
        """The valid items under a key that takes a list, or one item alone."""
        if (child := self.get(key)) is None:
            return []
        return [item for item in child.value if item.valid] if isinstance(child.value, list) else [child]

    def text(self, key: str) -> str | None:
        return str(child) if (child := self.get(key)) else None

    def number(self, key: str) -> int | None:
        return child.value if (child := self.get(key)) and isinstance(child.value, int) else None

    def flag(self, key: str) -> bool | None:
        return bool(child.value) if (child := self.get(key)) else None

    def __str__(self) -> str:
        return self.value if isinstance(self.value, str) else ""


def read_bytes(path: Path) -> bytes:
    """At most one byte more than a manifest may have. Raises OSError."""
    if not stat.S_ISREG(path.stat().st_mode):
        raise OSError(0, "Not a regular file")
    with path.open("rb") as file:
        return file.read(MAX_BYTES + 1)


def decode(name: str, data: bytes) -> Source:
    if len(data) > MAX_BYTES:
        message = f"a manifest may have {MAX_BYTES:,} bytes; write globs rather than a list of files"
        raise UploaderError.of(Problem("limit", message, ExitCode.INVALID, position=Position(name)))
    encoding = json.detect_encoding(data)
    try:
        source = Source(name, data.decode(encoding).lstrip("\ufeff").removesuffix("\x1a"))
    except UnicodeDecodeError as error:
        damaged = Source(name, data.decode(encoding, "replace"))
        message = f"byte 0x{data[error.start]:02X} is not valid {encoding.upper()}; save the file as UTF-8"
        offset = len(data[: error.start].decode(encoding, "replace"))
        raise UploaderError.of(damaged.problem_at_offset("encoding", message, offset)) from None
    if found := _CONTROL_CHARACTER.search(source.text):
        message = f"control character U+{ord(found[0]):04X}; remove it, and save the file as UTF-8 text"
        raise UploaderError.of(source.problem_at_offset("encoding", message, found.start()))
    return source


def tree_of_mapping(mapping: Mapping[str, object]) -> Node:
    """The tree that a mapping would have, were it written as YAML."""
    source, values = Source(MAPPING_NAME, ""), itertools.count()

    def convert(value: object, keys: str, depth: int) -> Node:
        node = Node(None, source, 1, 1, keys=keys)
        if depth > MAX_DEPTH or next(values) > MAX_VALUES:
            _stop(node, "limit", f"over {MAX_VALUES:,} values, or {MAX_DEPTH} levels; write globs, not lists")
        if isinstance(value, Mapping):
            node.value = {
                str(key): convert(child, f"{keys}.{key}".removeprefix("."), depth + 1)
                for key, child in value.items()
            }
        elif isinstance(value, list | tuple):
            node.value = [convert(item, f"{keys}[{index}]", depth + 1) for index, item in enumerate(value)]
        elif isinstance(value, os.PathLike):
            node.value = os.fsdecode(value).replace("$", "$$") if keys.startswith(_EXPANDED) else str(value)
        elif isinstance(value, str):
            node.value = str.__str__(value)
        elif isinstance(value, Integral):
            node.value = str(value).lower()
        elif value is not None:
            _stop(node, "invalid-value", f"this is a {type(value).__name__}; give the text that you mean")
        return node

    return convert(mapping, "", 0)


def parse_yaml(source: Source) -> tuple[Node, list[Problem]]:
    """The tree, and the errors that did not stop the reading. Raises `UploaderError` on one that did."""
    lines = list(source.lines)
    repairs: list[Problem] = []
    while True:
        reader = _Reader(source, "\n".join(lines))
        try:
            return reader.document(masked=repairs), repairs + reader.problems
        except UploaderError as error:
            raise UploaderError.of(*repairs, *reader.problems, *error.problems) from None
        except yaml.MarkedYAMLError as error:
            unquoted = _find_unquoted(lines, error)
            if unquoted is None:
                raise UploaderError.of(*repairs, *reader.problems, _explain(source, error)) from None
            repairs.append(unquoted.problem(source))
            if len(repairs) > min(_MAX_REPAIRS, MAX_BYTES // 10 // len(source.text)):
                raise UploaderError.of(*repairs, *reader.problems) from None
            # Reading again with the glob masked finds the errors that follow it.
            unquoted.mask(lines)


class _Reader:
    def __init__(self, source: Source, text: str) -> None:
        self.source = source
        self.problems: list[Problem] = []
        self._events: Iterator[Any] = yaml.parse(text, Loader=_LOADER)
        self._anchors: dict[str, Node] = {}
        self._masked: set[tuple[int, int]] = set()
        self._values = 0

    def document(self, masked: list[Problem]) -> Node:
        self._masked = {(p.position.line, p.position.column) for p in masked if p.position}
        documents = [
            node
            for event in self._events
            if isinstance(event, yaml.NodeEvent) and (node := self._node(event, 0)).value is not None
        ]
        if len(documents) > 1:
            _stop(documents[1], "syntax", "a second YAML document starts here; remove the `---` above it")
        if not documents:
            _stop(
                Node(None, self.source, 1, 1), "empty", "the file is empty; `uploader init` drafts a manifest"
            )
        return documents[0]

    def _node(self, event: Any, depth: int) -> Node:
        node = Node(None, self.source, event.start_mark.line + 1, event.start_mark.column + 1)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise _misread(event, "this alias has no anchor above it")
            return self._copy(self._anchors[event.anchor], node, depth)
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise _misread(event, "a value that starts with ! is a tag")
        self._count(node, depth)
        if isinstance(event, yaml.ScalarEvent):
            node.value = None if not event.style and event.value in _NULLS else event.value
            node.valid = (node.line, node.column) not in self._masked
            if not event.style and event.value.startswith(_CURLY_QUOTES):
                node.valid = False
                self.problems.append(node.problem("syntax", _CURLY_QUOTE_FIX))
        elif isinstance(event, yaml.SequenceStartEvent):
            node.value = list(self._children(depth + 1))
        else:
            node.value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _copy(self, anchored: Node, place: Node, depth: int) -> Node:
        """Each use of an alias is typed and judged on its own, and counts towards the limits."""
        self._count(place, depth)
        value = anchored.value
        if isinstance(value, list):
            value = [self._copy(item, place, depth + 1) for item in value]
        elif isinstance(value, dict):
            value = {key: self._copy(child, place, depth + 1) for key, child in value.items()}
        return replace(anchored, value=value)

    def _count(self, place: Node, depth: int) -> None:
        self._values += 1
        if depth > MAX_DEPTH:
            _stop(place, "limit", f"values nest more than {MAX_DEPTH} deep; check the brackets and indents")
        if self._values > MAX_VALUES:
            message = f"over {MAX_VALUES:,} keys and values, aliases expanded; write globs rather than lists"
            _stop(place, "limit", message)

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth)

    def _mapping(self, depth: int) -> dict[str, Node]:
        fields: dict[str, Node] = {}
        children = self._children(depth)
        for key in children:
            value = next(children)
            value.key = key
            if not isinstance(key.value, str):
                message = "a key must be a name; if this is a value with braces, put it in double quotes"
                self.problems.append(key.problem("syntax", message))
            elif first := fields.get(key.value):
                message = f"`{key}` is already set on line {(first.key or first).line}; keep one of the two"
                self.problems.append(key.problem("duplicate-key", message))
            else:
                fields[key.value] = value
        return self._merged(fields)

    def _merged(self, fields: dict[str, Node]) -> dict[str, Node]:
        if merge := fields.pop("<<", None):
            for other in merge.value if isinstance(merge.value, list) else [merge]:
                if not isinstance(other.value, dict):
                    self.problems.append(
                        other.problem("syntax", "`<<` merges mappings; give it an alias of one")
                    )
                fields = other.fields | fields
        return fields


def _misread(event: Any, complaint: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=complaint, problem_mark=event.start_mark)


def _stop(place: Node, kind: str, message: str) -> NoReturn:
    raise UploaderError.of(place.problem(kind, message))


@dataclass(frozen=True)
class _Unquoted:
    """A value that YAML reads as an alias, a tag or a collection. `line` and `start` count from 0."""

    text: str
    line: int
    start: int

    def problem(self, source: Source) -> Problem:
        symbol = self.text[0] if self.text[0] in "*!" else next(c for c in self.text if c in "{[?")
        message = f"without quotes, YAML gives {symbol} a meaning of its own; write {yaml_string(self.text)}"
        return source.problem("unquoted-glob", message, self.line + 1, self.start + 1)

    def mask(self, lines: list[str]) -> None:
        line = lines[self.line]
        lines[self.line] = line[: self.start] + "x" * len(self.text) + line[self.start + len(self.text) :]


def _find_unquoted(lines: list[str], error: yaml.MarkedYAMLError) -> _Unquoted | None:
    mark = error.problem_mark
    if mark is None or mark.line >= len(lines) or len(lines[mark.line]) > _MAX_LINE:
        return None
    for start, text in _bare_values(lines[mark.line]):
        if start <= mark.column <= start + len(text) and _NEEDS_QUOTES.search(text):
            return _Unquoted(text, mark.line, start)
    return None


def _bare_values(line: str) -> Iterator[tuple[int, str]]:
    """Words outside quotes and comments, less the brackets and commas of a list around them."""
    for word in _WORD.finditer(line):
        if word[0][0] not in "\"'#":
            outline = _BRACKETED.sub(lambda found: "x" * len(found[0]), word[0])
            for value in re.finditer(r"[^\[\]{},]+", outline):
                yield word.start() + value.start(), word[0][value.start() : value.end()]


def _explain(source: Source, error: yaml.MarkedYAMLError) -> Problem:
    complaint = error.problem or "unreadable"
    mark = error.problem_mark
    if "expected ':'" in complaint or "end of stream" in complaint:
        mark = error.context_mark or mark
    line, column = (mark.line + 1, mark.column + 1) if mark else (1, 1)
    if "nesting depth" in complaint:
        return source.problem("limit", "values nest too deep; check the brackets", line, column)
    if odd := _odd_character(source, line):
        return odd
    fix = next((fix for text, fix in _FIXES.items() if text in complaint), "check the indents and quotes")
    if error.context and error.context_mark and error.context_mark.line + 1 != line:
        complaint += f" ({error.context} that starts on line {error.context_mark.line + 1})"
    return source.problem("syntax", f"not valid YAML: {complaint}; {fix}", line, column)


def _odd_character(source: Source, line: int) -> Problem | None:
    for number, text in enumerate(source.lines[: line + 1], 1):
        for pattern, message in _LEFTOVERS:
            if found := pattern.search(text):
                return source.problem("syntax", message, number, found.end())
    return None
