import json

import yaml
from jsonschema import Draft7Validator

from uploader.manifest.schema import MANIFEST_SCHEMA, schema_path

SCHEMA = json.loads(schema_path(MANIFEST_SCHEMA).read_text())


def keys_of(schema):
    yield from schema.get("properties", {}).items()
    for child in [*schema.get("properties", {}).values(), *schema.get("definitions", {}).values()]:
        yield from keys_of(child)


def test_the_schema_is_valid_and_describes_every_key():
    Draft7Validator.check_schema(SCHEMA)
    described = [(key, "description" in schema) for key, schema in keys_of(SCHEMA)]
    assert ("regen_recipe", True) in described
    assert [key for key, has_description in described if not has_description] == []


def test_an_editor_accepts_what_the_loader_accepts(load):
    manifest = load(
        params="{a: , b: no, c: [1, 1e-4, x]}",
        root="{m: x}",
        allow_unset=True,
        round="2223",
        ignore="",
        artifacts="[{name: 1, files: x, count: 2, each: [{dir: d, has: h}]}]",
    )
    assert Draft7Validator(SCHEMA).is_valid(yaml.safe_load(manifest.path.read_text()))
