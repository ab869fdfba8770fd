"""What goes wrong between manifests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from uploader.manifest.model import Manifest
from uploader.manifest.spelling import quoted
from uploader.problems import ExitCode, Problem


@dataclass(frozen=True)
class _Place:
    repo: str
    type: str
    prefix: str


def find_clashes(manifests: Sequence[Manifest]) -> list[Problem]:
    """Each clash is reported in every manifest that it involves, since any of them may be the new one."""
    return [*_shared_rounds(manifests), *_shared_prefixes(manifests)]


def _shared_rounds(manifests: Sequence[Manifest]) -> Iterator[Problem]:
    by_round: dict[str, list[Manifest]] = {}
    for manifest in manifests:
        by_round.setdefault(manifest.round, []).append(manifest)
    for manifest in manifests:
        if other := next((other for other in by_round[manifest.round] if other is not manifest), None):
            message = (
                f"{other.round_position} names the round {quoted(manifest.round)} too, "
                "so their records would mix; rename one"
            )
            yield manifest.problem("duplicate-round", message, manifest.round_position)


def _shared_prefixes(manifests: Sequence[Manifest]) -> Iterator[Problem]:
    writers: dict[_Place, dict[str, Manifest]] = {}
    for manifest in manifests:
        for artifact in manifest.artifacts:
            for repo in artifact.chain.repos:
                place = _Place(repo.id.lower(), artifact.chain.type, artifact.prefix)
                writers.setdefault(place, {}).setdefault(manifest.round, manifest)
    for manifest in manifests:
        yield from _prefixes_of(manifest, writers)


def _prefixes_of(manifest: Manifest, writers: dict[_Place, dict[str, Manifest]]) -> Iterator[Problem]:
    for artifact in manifest.artifacts:
        for repo in artifact.chain.repos:
            rounds = writers[_Place(repo.id.lower(), artifact.chain.type, artifact.prefix)]
            if other := next((other for name, other in rounds.items() if name != manifest.round), None):
                message = (
                    f"{other.round_position.file} also writes to {quoted(artifact.prefix or '.')} "
                    f"in {repo.id}, so equal file names would conflict; give each round its own `prefix`"
                )
                yield manifest.problem("shared-prefix", message, artifact.position, ExitCode.OK)
                break
