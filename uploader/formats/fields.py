"""Checks the fields of a stored JSON document, which is input from outside."""

from collections.abc import Container, Mapping
from typing import Any

# What reading a damaged document can raise.
MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)

_LARGEST_COUNT = 2**63 - 1


def string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{type(value).__name__} stands where text belongs")
    return value


def name_on_the_hub(value: object) -> str:
    """JSON can spell half a character, which no request can carry."""
    text = string(value)
    if not text.isascii():
        text.encode()
    return text


def count(value: object) -> int:
    if type(value) is not int or not 0 <= value <= _LARGEST_COUNT:
        raise ValueError("a size or a count is no whole number from 0 up to 2^63")
    return value


def strings_by_name(fields: Mapping[str, object]) -> dict[str, str]:
    return {name: string(value) for name, value in fields.items()}


def without(fields: Mapping[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}


def filled(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Empty fields are not stored."""
    return {name: value for name, value in fields.items() if value}
