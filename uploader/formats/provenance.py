"""What made an attempt, as its notes tell it. It is for people: nothing here decides a file's fate."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from uploader.formats.fields import count, filled, string, strings_by_name, without


class UsedInput(NamedTuple):
    """`digest` stands for its files' paths and bytes, and `declared` for the manifest's words.

    `source` is the address of the folder, or else of the `round`, of which it took `only` some files.
    """

    name: str
    digest: str
    declared: str
    files: int = 0
    size: int = 0
    source: str = ""
    round: str = ""
    only: tuple[str, ...] = ()

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "UsedInput":
        return cls(
            name=string(fields["name"]),
            digest=string(fields["digest"]),
            declared=string(fields["declared"]),
            files=count(fields.get("files", 0)),
            size=count(fields.get("size", 0)),
            source=string(fields.get("source", "")),
            round=string(fields.get("round", "")),
            only=tuple(map(string, fields.get("only", ()))),
        )


class RecordedChain(NamedTuple):
    """Where a round may lie, for a reader with no manifest. The first few of its `repos` are `public`."""

    type: str
    repos: tuple[str, ...]
    public: int = 0
    scratch: str = ""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "RecordedChain":
        repos = tuple(map(string, fields["repos"]))
        return cls(
            string(fields["type"]), repos, count(fields.get("public", 0)), string(fields.get("scratch", ""))
        )


@dataclass(frozen=True)
class Provenance:
    """Times are in UTC, as ISO 8601 spells them, and `noted` is that of the note."""

    started: str = ""
    noted: str = ""
    commit: str = ""
    dirty: bool = False
    command: str = ""
    host: str = ""
    gpus: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    inputs: tuple[UsedInput, ...] = ()
    chains: tuple[RecordedChain, ...] = ()
    unknown: Mapping[str, Any] = field(default_factory=dict)

    def public(self) -> "Provenance":
        """Only times, the commit and digests, and the repos that anyone may see."""
        return Provenance(
            started=self.started,
            noted=self.noted,
            commit=self.commit,
            dirty=self.dirty,
            inputs=tuple(UsedInput(each.name, each.digest, each.declared) for each in self.inputs),
            chains=tuple(
                RecordedChain(c.type, c.repos[: c.public], c.public) for c in self.chains if c.public
            ),
        )

    def using(self, inputs: tuple[UsedInput, ...]) -> "Provenance":
        """One that is there already stays as it is."""
        known = {(each.name, each.declared) for each in self.inputs}
        new = tuple(each for each in inputs if (each.name, each.declared) not in known)
        return replace(self, inputs=self.inputs + new)

    def having_staged(self, inputs: tuple[UsedInput, ...]) -> "Provenance":
        """Of several inputs of one name, the last is the one in use."""
        known, staged = self.using(inputs).inputs, {(each.name, each.declared) for each in inputs}
        return replace(self, inputs=tuple(sorted(known, key=lambda i: (i.name, i.declared) in staged)))

    def to_json(self) -> dict[str, Any]:
        lists = {
            "inputs": [filled(each._asdict()) for each in self.inputs],
            "chains": [filled(each._asdict()) for each in self.chains],
        }
        return {**self.unknown, **filled(without(vars(self), ["unknown"]) | lists)}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Provenance":
        return cls(
            started=string(fields.get("started", "")),
            noted=string(fields.get("noted", "")),
            commit=string(fields.get("commit", "")),
            dirty=fields.get("dirty") is True,
            command=string(fields.get("command", "")),
            host=string(fields.get("host", "")),
            gpus=tuple(map(string, fields.get("gpus", ()))),
            versions=strings_by_name(fields.get("versions", {})),
            inputs=tuple(map(UsedInput.from_json, fields.get("inputs", ()))),
            chains=tuple(map(RecordedChain.from_json, fields.get("chains", ()))),
            unknown=without(fields, cls.__dataclass_fields__),
        )
