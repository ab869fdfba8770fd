"""Finds what goes wrong between manifests: two that name one round, or write to one prefix.

Where a name holds parameters or captures, it clashes with each name that it can spell.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product

from uploader.manifest.globs import escape
from uploader.manifest.model import Artifact, Manifest
from uploader.manifest.params import fill, fitting_values, names_in
from uploader.manifest.spelling import quoted
from uploader.problems import ExitCode, Position, Problem

_MOST_EXAMPLES = 100
_MOST_RIVALS = 5
# Stands for a value that may be anything, so only another such value can spell it.
_ANY_VALUE = "\ufffd"


@dataclass(frozen=True, eq=False)
class _Claim:
    """A manifest's round, or one of its prefixes. `choices` says what each `{name}` in it can be."""

    text: str
    choices: Mapping[str, Sequence[str]]
    manifest: Manifest
    position: Position

    def examples(self) -> Iterator[str]:
        combinations = product(*(each or [_ANY_VALUE] for each in self.choices.values()))
        for values in islice(combinations, _MOST_EXAMPLES):
            yield fill(self.text, dict(zip(self.choices, values, strict=True)))


def find_clashes(manifests: Sequence[Manifest]) -> list[Problem]:
    """Each clash is reported in every manifest that it involves, since any of them may be the new one."""
    rounds = _rivals([_claim(manifest.round, manifest, manifest.round_position) for manifest in manifests])
    problems = [_shared_round(claim, rivals[0]) for claim, rivals in rounds.items()]
    same_round = {claim.manifest: {rival.manifest for rival in rivals} for claim, rivals in rounds.items()}
    return [*problems, *_shared_prefixes(manifests, same_round), *_shared_by_own_rounds(manifests)]


def _claim(text: str, manifest: Manifest, position: Position, captures: Sequence[str] = ()) -> _Claim:
    choices = {name: manifest.choices[name] for name in manifest.unset} | dict.fromkeys(captures, ())
    used = {name: choices[name] for name in names_in(text) if name in choices}
    return _Claim(text, used, manifest, position)


def _rivals(claims: list[_Claim]) -> dict[_Claim, list[_Claim]]:
    """For each claim that clashes, some of other manifests that it clashes with."""
    by_example: dict[str, list[_Claim]] = defaultdict(list)
    for claim in claims:
        for example in claim.examples() if claim.choices else [claim.text]:
            by_example[example].append(claim)
    rivals: dict[_Claim, list[_Claim]] = {claim: [] for claim in claims}
    for claim in claims:
        spelled = [claim.text]
        if claim.choices:
            start = claim.text.partition("{")[0]
            alike = (text for text in by_example if text.startswith(start))
            spelled = [text for text in alike if fitting_values(claim.text, claim.choices, text)]
        for text in spelled:
            others = (other for other in by_example[text] if other.manifest is not claim.manifest)
            for other in islice(others, _MOST_RIVALS):
                rivals[claim].append(other)
                rivals[other].append(claim)
    return {claim: others for claim, others in rivals.items() if others}


def _shared_round(claim: _Claim, rival: _Claim) -> Problem:
    name = quoted(claim.text)
    message = f"{rival.position} names the round {name} too, so their records would mix; rename one"
    if claim.choices or rival.choices:
        message = (
            f"{name} here and {quoted(rival.text)} at {rival.position} can name one round, so their "
            "records would mix; start each with text of its own, or list the values under `params`"
        )
    return claim.manifest.problem("duplicate-round", message, claim.position)


def _shared_prefixes(
    manifests: Sequence[Manifest], same_round: Mapping[Manifest, set[Manifest]]
) -> Iterator[Problem]:
    """`same_round` has the pairs that are reported already."""
    by_repo: dict[tuple[str, str], list[_Claim]] = defaultdict(list)
    for manifest in manifests:
        for artifact in manifest.artifacts:
            captures = artifact.captures.names if artifact.captures else ()
            claim = _claim(artifact.prefix, manifest, artifact.position, captures)
            for repo in artifact.chain.repos:
                by_repo[repo.id.lower(), artifact.chain.type].append(claim)
    reported = set()
    for (repo_id, _), claims in by_repo.items():
        for claim, rivals in _rivals(claims).items():
            rival = next((r for r in rivals if r.manifest not in same_round.get(claim.manifest, ())), None)
            if rival and claim not in reported:
                reported.add(claim)
                message = (
                    f"{rival.manifest.round_position.file} also writes to {quoted(rival.text or '.')} "
                    f"in {repo_id}, so equal file names would conflict; give each round its own `prefix`"
                )
                yield claim.manifest.problem("shared-prefix", message, claim.position, ExitCode.OK)


def _shared_by_own_rounds(manifests: Sequence[Manifest]) -> Iterator[Problem]:
    for manifest in manifests:
        varying = [name for name in names_in(manifest.round_template) if len(manifest.choices[name]) != 1]
        if not varying:
            continue
        for artifact in manifest.artifacts:
            if not _may_differ_by_round(artifact, varying):
                message = (
                    f"every round of this manifest writes to {quoted(artifact.prefix or '.')}, so equal file "
                    f"names would conflict; put `{{{varying[0]}}}` into `prefix`"
                )
                yield manifest.problem("shared-prefix", message, artifact.position, ExitCode.OK)


def _may_differ_by_round(artifact: Artifact, varying: list[str]) -> bool:
    """Whether the prefix, or the part of a path that `strip` leaves, can tell two rounds apart."""
    kept = [escape(f"{{{name}}}") for name in varying if name not in names_in(artifact.strip)]
    is_in_prefix = not set(varying).isdisjoint(names_in(artifact.prefix))
    return is_in_prefix or any(name in glob for name in kept for glob in artifact.files)
