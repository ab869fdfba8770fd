"""Finds what is wrong with manifests' inputs: rounds that nobody makes, circles, and folders that clash."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from uploader.errors import UploaderError
from uploader.manifest.addresses import is_address
from uploader.manifest.inputs import in_a_root
from uploader.manifest.load import load_manifest
from uploader.manifest.model import Input, Manifest
from uploader.manifest.params import names_in
from uploader.manifest.producers import is_a_name, producer_of
from uploader.manifest.spelling import quoted
from uploader.problems import Problem

# With parameters, a manifest can name ever new rounds of its own.
_LONGEST_WAY = 100


def input_problems(manifests: Sequence[Manifest]) -> list[Problem]:
    """A name is looked for among these manifests first."""
    producers = _Producers(manifests)
    problems: list[Problem] = []
    for manifest in manifests:
        problems += _folders(manifest)
        for wanted in (each for each in manifest.inputs if each.round):
            try:
                circle = producers.way_back(manifest, wanted, [manifest.round])
            except UploaderError as error:
                message = (
                    f"the input {quoted(wanted.name)} names no round that can be read: {error.problems[0]}"
                )
                problems.append(manifest.problem("unknown-round", message, wanted.position))
                continue
            if circle:
                message = (
                    f"these rounds wait for each other: {' -> '.join(map(quoted, circle))}; remove an input"
                )
                problems.append(manifest.problem("input-cycle", message, wanted.position))
    return problems


class _Producers:
    def __init__(self, manifests: Sequence[Manifest]) -> None:
        self._manifests = manifests
        self._by_round = {manifest.round: manifest for manifest in manifests}
        self._found: dict[tuple[str, Path], Manifest | None] = {}

    def way_back(self, user: Manifest, wanted: Input, way: list[str]) -> list[str] | None:
        """The rounds of a circle through the first of `way`. Only the first step can raise."""
        seen, waiting = set(way), [(self._find(wanted), way)]
        while waiting:
            producer, way = waiting.pop()
            if producer and producer.round == user.round:
                return [*way, producer.round]
            if producer and producer.round not in seen and len(way) < _LONGEST_WAY:
                seen.add(producer.round)
                for further in (each for each in producer.inputs if each.round):
                    # Its own manifest's check names one that cannot be read.
                    with suppress(UploaderError):
                        waiting.append((self._find(further), [*way, producer.round]))
        return None

    def _find(self, wanted: Input) -> Manifest | None:
        key = wanted.round, wanted.folder
        if key not in self._found:
            self._found[key] = self._load(wanted)
        return self._found[key]

    def _load(self, wanted: Input) -> Manifest | None:
        """None where only the Hub, or the values of parameters, can tell."""
        if is_address(wanted.round):
            return None
        if is_a_name(wanted):
            if wanted.round in self._by_round:
                return self._by_round[wanted.round]
            for manifest in self._manifests:
                if (
                    manifest.path
                    and (fits := manifest.values_that_fit(wanted.round))
                    and not names_in(wanted.round)
                ):
                    return load_manifest(manifest.path, fits[0], allow_unset=True)
        return None if names_in(wanted.round) else producer_of(wanted)


def _folders(manifest: Manifest) -> Iterator[Problem]:
    """As far as they are spelt out. Variables have their values only where the job runs."""

    def spelt(text: str, folder: Path) -> Path:
        return Path(os.path.normpath(text if text.startswith(("$", "~")) else folder / text))

    roots = [spelt(root.text, root.folder) for root in manifest.roots]
    taken: dict[Path, str] = {}
    for wanted in manifest.inputs:
        folder = spelt(wanted.to, wanted.folder)
        if any(folder.is_relative_to(root) or root.is_relative_to(folder) for root in roots):
            yield in_a_root(manifest, wanted)
        elif (other := taken.setdefault(folder, wanted.name)) != wanted.name:
            message = f"the input {quoted(other)} has this folder too; give each its own"
            yield manifest.problem("invalid-input", message, wanted.to_position)
