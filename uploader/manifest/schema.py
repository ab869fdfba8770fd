"""Holds a manifest's tree against its JSON Schema, and words each violation with its fix."""

import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from jsonschema import Draft7Validator, ValidationError

from uploader.manifest.spelling import choose_from, nearest, quoted, quoted_list
from uploader.manifest.yaml_tree import Node
from uploader.problems import Problem

Schema = dict[str, Any]

MANIFEST_SCHEMA = "artifacts.schema.json"

_ANNOTATIONS = ("$schema", "definitions", "title", "default")

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"[-+]?(?:[0-9][0-9_]{0,17}|[0-9]{1,3}(?:,[0-9]{3}){1,5})")
_SHORT_LIST = 100  # Below every `maxItems`, which only a whole list can break.
_TYPE_NAMES = {
    "string": "text",
    "integer": "a whole number",
    "boolean": "true or false",
    "array": "a list",
    "object": "a mapping",
}
# Words from other tools, whose spelling gives no hint.
_SYNONYMS = {
    "exclude": "except",
    "include": "files",
    "glob": "files",
    "path": "files",
    "paths": "files",
    "pattern": "files",
    "repo_id": "id",
    "repo_type": "type",
    "path_in_repo": "prefix",
    "roots": "root",
    "parameters": "params",
    "vars": "params",
}


def schema_path(name: str) -> Path:
    """The schema file of that name: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).resolve().parent.parent
    installed = package / "schema"
    return (installed if installed.is_dir() else package.parent / "schema") / name


@cache
def manifest_schema() -> Schema:
    """The manifest's schema with every `$ref` written out, which validates several times faster."""
    schema = json.loads(schema_path(MANIFEST_SCHEMA).read_bytes())
    return _inlined(schema, schema["definitions"])


def _inlined(schema: Schema, definitions: dict[str, Schema]) -> Schema:
    target = definitions[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else {}
    merged = {key: value for key, value in (target | schema).items() if key not in ("$ref", *_ANNOTATIONS)}
    for key in ("items", "additionalProperties"):
        if isinstance(merged.get(key), dict):
            merged[key] = _inlined(merged[key], definitions)
    if "properties" in merged:
        merged["properties"] = {key: _inlined(sub, definitions) for key, sub in merged["properties"].items()}
    return merged


def check_shape(tree: Node) -> list[Problem]:
    """Give every scalar its type, and mark as not valid each node that the schema refuses."""
    outline = _outline(tree, manifest_schema())
    if isinstance(outline, dict) and all(map(_conforms, _parts(outline))):
        return []
    problems: dict[Problem, None] = {}
    for error in list(_validator().iter_errors(outline)):
        node = tree
        for step in error.absolute_path:
            node = node.value[int(step)] if isinstance(node.value, list) else node.fields[str(step)]
        if node.valid:
            problems |= dict.fromkeys(_explain(error, node))
    return list(problems)


@cache
def _validator() -> Draft7Validator:
    return Draft7Validator(manifest_schema())


def _parts(outline: dict[str, Any]) -> Iterator[str]:
    """Each top-level key, and each rule, as a manifest of its own. The schema ties none to another."""
    for key, value in outline.items():
        is_short_list = isinstance(value, list) and 0 < len(value) <= _SHORT_LIST
        for part in [[item] for item in value] if is_short_list else [value]:
            yield json.dumps({key: part})


@lru_cache(maxsize=4096)
def _conforms(part: str) -> bool:
    """Thousands of manifests have few distinct outlines of a rule, and validating one is slow."""
    return _validator().is_valid(json.loads(part))


def _types(schema: Any) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def _outline(node: Node, schema: Schema) -> object:
    """Plain data for the validator, with all free text alike.

    The key decides a scalar's type, so `round: 0123` stays text.
    """
    if isinstance(node.value, list):
        return [_outline(item, schema.get("items", {})) for item in node.value]
    if isinstance(node.value, dict):
        known, others = schema.get("properties", {}), schema.get("additionalProperties") or {}
        return {key: _outline(child, known.get(key, others)) for key, child in node.value.items()}
    if isinstance(node.value, str):
        types, word = _types(schema), unicodedata.normalize("NFKC", node.value).strip().lower()
        if "boolean" in types and "number" not in types:
            node.value = _BOOLEANS.get(word, node.value)
        elif "integer" in types and _INTEGER.fullmatch(word):
            node.value = int(word.replace(",", "").replace("_", ""))
        elif word in schema.get("enum", ()):
            node.value = word
        elif word:
            return "<text>"
    return node.value


def _explain(error: ValidationError, node: Node) -> Iterator[Problem]:
    schema: Any = error.schema
    if error.validator == "additionalProperties":
        yield from _unknown_keys(node, schema["properties"])
    elif error.validator == "required":
        yield from (_missing_key(node, key, schema) for key in schema["required"] if key not in node.fields)
    elif error.validator in ("maxItems", "maxProperties"):
        node.valid = False
        yield node.problem("limit", f"{_subject(error)} has over {error.validator_value} entries; use fewer")
    else:
        node.valid = False
        yield node.problem("invalid-value", f"{_subject(error)} {_fault(error, node)}")


def _unknown_keys(node: Node, known: dict[str, Schema]) -> Iterator[Problem]:
    for key in [key for key in node.fields if key not in known]:
        child = node.fields[key]
        guess = _SYNONYMS[key] if _SYNONYMS.get(key) in known else nearest(key, known)
        if key.partition(":")[0] in known:
            guess, fix = key.partition(":")[0], "put a space after the colon"
        elif guess:
            fix = f"did you mean {quoted(guess)}?"
        else:
            fix = f"check its indent, or use one of {quoted_list(known)}"
        if guess:
            node.fields.setdefault(guess, replace(child, valid=False))
        yield (child.key or child).problem("unknown-key", f"unknown key {quoted(key)}; {fix}")


def _missing_key(node: Node, key: str, schema: Schema) -> Problem:
    meaning = schema["properties"][key]["description"]
    return node.problem("missing-key", f"`{key}` is missing; add it. {meaning}")


def _subject(error: ValidationError) -> str:
    path = list(error.absolute_path)
    if not path:
        return "a manifest"
    return f"an entry of {quoted(str(path[-2]))}" if isinstance(path[-1], int) else quoted(str(path[-1]))


def _fault(error: ValidationError, node: Node) -> str:
    schema: Any = error.schema
    if error.validator == "type":
        return _wrong_type(node, schema)
    if error.validator == "minimum":
        return f"is {node.value}; make it {schema['minimum']} or more"
    if error.validator == "enum" and isinstance(node.value, int):
        return f"is {node.value}, and this uploader reads only 1; write 1, or upgrade uploader"
    if error.validator == "enum":
        return f"cannot be {quoted(str(node))}; {choose_from(str(node), schema['enum'])}"
    return "is empty; give it a value"


def _wrong_type(node: Node, schema: Schema) -> str:
    types = _types(schema)
    if "string" in types:
        types = [kind for kind in types if kind != "boolean"]  # Which is read as text too.
    wanted = " or ".join(name for kind, name in _TYPE_NAMES.items() if kind in types)
    if "enum" in schema:
        wanted = " or ".join(f"`{value}`" for value in schema["enum"])
    if "properties" in schema:
        wanted += f" with keys such as {quoted_list(schema.get('required') or schema['properties'])}"
    if node.value is None:
        return f"has no value; give it {wanted}"
    if isinstance(node.value, str):
        return f"is {quoted(node.value)}; make it {wanted}"
    found = "a list" if isinstance(node.value, list) else "a mapping"
    if "string" in types:
        return f"is {found}; make it {wanted}, in double quotes if it holds brackets, braces or `: `"
    return f"is {found}; make it {wanted}" + (", with `- ` before each entry" if "array" in types else "")
