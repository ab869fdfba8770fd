"""Parameters, which let one manifest stand for many rounds: `{name}` in its text, `--set` for the values.

A value is always literal text, and is filled in once: braces or stars in it mean nothing.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from numbers import Integral

from uploader.errors import UploaderError, usage_error
from uploader.formats.fields import without
from uploader.manifest.spelling import choose_from, quoted, quoted_list
from uploader.manifest.templates import Template, TooManyWays
from uploader.problems import ExitCode, Position, Problem
from uploader.text import shell_word

Params = Mapping[str, str | int]

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
PLACEHOLDER = re.compile(rf"(?<![$\\])\{{({NAME.pattern})\}}")

_MAX_VALUE_LENGTH = 200
_MOST_FITS = 20
# A comma or two dots would count inside the braces of a glob.
_SPECIAL_IN_A_GLOB = re.compile(r"[\\*?\[\]{},!]|\.(?=\.)")


@dataclass(frozen=True)
class Parameter:
    """One entry of `params`. Without `choices`, it takes any value; without `default`, it has to be set."""

    name: str
    default: str | None
    choices: tuple[str, ...]
    position: Position


def names_in(template: str) -> list[str]:
    return PLACEHOLDER.findall(template)


def stand_ins(names: Iterable[str]) -> dict[str, str]:
    """Values that leave each `{name}` as it is written."""
    return {name: f"{{{name}}}" for name in names}


def fill(template: str, values: Mapping[str, str]) -> str:
    """The text with its values filled in. A `{name}` that has none stays."""
    return PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), template) if values else template


def fill_glob(glob: str, values: Mapping[str, str]) -> str:
    return fill(glob, {name: _SPECIAL_IN_A_GLOB.sub(r"\\\g<0>", value) for name, value in values.items()})


def value_fault(value: str) -> str | None:
    """Why a text cannot be a value, and the fix, as the end of a sentence about it."""
    if not value:
        return "is empty; give it some text"
    if "/" in value or value in (".", ".."):
        return "would change the folder; use a value that holds no `/` and is neither `.` nor `..`"
    if not value.isprintable() or value != value.strip():
        return "holds an invisible character, or a space at one end; remove that"
    if len(value) > _MAX_VALUE_LENGTH:
        return f"has over {_MAX_VALUE_LENGTH} characters; shorten it"
    return None


def parse_settings(settings: Iterable[str]) -> dict[str, str]:
    """The values that `--set NAME=VALUE` options give."""
    values: dict[str, str] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if not (name and equals):
            raise usage_error(f"--set {quoted(setting)} is not NAME=VALUE; write it as in --set seed=42")
        if values.setdefault(name, value) != value:
            both = f"{quoted(values[name])} and {quoted(value)}"
            raise usage_error(f"--set gives {quoted(name)} both {both}; keep one")
    return values


def as_options(values: Mapping[str, str]) -> str:
    """The `--set` options that give these values, quoted for a shell."""
    return " ".join(
        shell_word(word) for name, value in values.items() for word in ("--set", f"{name}={value}")
    )


def as_text(params: Params | None) -> dict[str, str]:
    """A float or a bool is refused: Python would spell 1e-4 as 0.0001, which is another round."""
    if not isinstance(params, Mapping | None):
        raise usage_error('`params` has to be a mapping, as in params={"seed": 42}')
    values = {}
    for name, value in (params or {}).items():
        if isinstance(value, bool) or not isinstance(value, str | Integral):
            raise usage_error(
                f"the parameter {quoted(str(name))} is a {type(value).__name__}, "
                "which has several spellings; pass the text that you mean, or an int"
            )
        # `str` of a member of a string enum would give the member's name.
        values[str(name)] = str.__str__(value) if isinstance(value, str) else str(int(value))
    return values


def bind(parameters: Sequence[Parameter], given: Mapping[str, str], *, allow_unset: bool) -> dict[str, str]:
    """The values in force. With `allow_unset` they are those given, and no default."""
    declared = [parameter.name for parameter in parameters]
    problems = [unknown_parameter(name, declared) for name in given if name not in declared]
    values = {}
    for parameter in parameters:
        value = given.get(parameter.name, None if allow_unset else parameter.default)
        if value is not None:
            values[parameter.name] = value
        elif allow_unset:
            continue
        if fault := _unusable(parameter, value):
            message = f"the parameter {quoted(parameter.name)} {fault}"
            problems.append(Problem("usage", message, ExitCode.USAGE, position=parameter.position))
    if problems:
        raise UploaderError.of(*problems)
    return values


def unknown_parameter(name: str, declared: Sequence[str]) -> Problem:
    fix = choose_from(name, declared) if declared else "declare it under `params`, or leave it out"
    return Problem("usage", f"no parameter is named {quoted(name)}; {fix}", ExitCode.USAGE)


def _unusable(parameter: Parameter, value: str | None) -> str | None:
    choices = quoted_list(parameter.choices)
    if value is None:
        among = f", with one of {choices}" if choices else ""
        return f"is not set; pass --set {parameter.name}=VALUE{among}"
    if fault := value_fault(value):
        return f"cannot be {quoted(value)}, which {fault}" if value else fault
    if parameter.choices and value not in parameter.choices:
        return f"cannot be {quoted(value)}; use one of {choices}, or add it to that list"
    return None


def fitting_values(template: str, choices: Mapping[str, Sequence[str]], text: str) -> list[dict[str, str]]:
    """The ways to fill in a template so that it gives `text`, up to twenty.

    `choices` has an entry for each name, which is empty where any value will do.
    """
    # Most texts lack one of the fixed parts, which is quick to see.
    if not all(part in text for part in PLACEHOLDER.split(template)[::2]):
        return []
    unknown = {name: [f"{{{name}}}"] for name in names_in(template) if name not in choices}
    ways = Template(PLACEHOLDER.split(template), {**choices, **unknown}).ways(
        text, lambda value: not value_fault(value)
    )
    try:
        return [without(way, unknown) for way in islice(ways, _MOST_FITS)]
    except TooManyWays:
        raise usage_error(
            f"{quoted(text)} can be cut in too many ways to tell whether it fits {quoted(template)}. "
            "Give the values with --set, or let `round` repeat fewer parameters."
        ) from None
