"""Finds in a valid manifest what is certain to go wrong later."""

from collections.abc import Iterator

from uploader.authoring.glob_logic import has_suffix
from uploader.authoring.precedence import Precedence
from uploader.manifest.globs import GlobSet, escape, expand_braces, literal
from uploader.manifest.model import Artifact, Expected, Manifest, Rule
from uploader.manifest.spelling import quoted
from uploader.problems import ExitCode, Position, Problem

_EVERYTHING = GlobSet(["**"])
_TEXT = (".json", ".jsonl", ".txt", ".csv", ".tsv", ".md", ".yaml", ".yml", ".log")

_Warning = tuple[str, str, Position]


def lint(manifest: Manifest) -> list[Problem]:
    """Warnings, and an error for each `expect` that its artifact cannot match."""
    order = Precedence(manifest)
    errors = [
        manifest.problem("expect-unmatchable", message, entry.position)
        for artifact in manifest.artifacts
        for entry in artifact.expect
        if (message := _unmatchable(artifact, entry, order))
    ]
    warnings = [*_repos(manifest), *_giving_up(manifest, order)]
    for artifact in manifest.artifacts:
        warnings += [*_shadowed_artifact(artifact, order), *_idle_keys(artifact, order)]
    return errors + [manifest.problem(*warning, ExitCode.OK) for warning in warnings]


def _unmatchable(artifact: Artifact, entry: Expected, order: Precedence) -> str | None:
    whole = GlobSet([entry.glob])
    if order.logic.includes(artifact.files, whole) and order.logic.disjoint(artifact.excepted, whole):
        return None
    for glob in expand_braces(entry.glob):
        if (path := literal(glob)) is not None:
            outside, excepted = not artifact.files.matches(path), artifact.excepted.matches(path)
        else:
            outside = order.logic.disjoint(artifact.files, expected := GlobSet([glob]))
            excepted = order.logic.includes(artifact.excepted, expected)
        if outside:
            return f"`files` cannot match {quoted(glob)}; both are relative to the root, so correct either"
        if excepted:
            return f"`except` leaves out {quoted(glob)}, so it would always be missing; correct either"
    return None


def _repos(manifest: Manifest) -> Iterator[_Warning]:
    used = {artifact.chain.key for artifact in manifest.artifacts}
    for chain in manifest.chains:
        if len(chain.repos) == 1 and (chain.key in used or not used):
            [repo] = chain.repos
            fix = f'add `overflow: ["{repo.id}-{{n}}"]`'
            message = f"{repo.id} has no overflow, so the upload fails once it is full; {fix}"
            yield "no-overflow", message, repo.position


def _giving_up(manifest: Manifest, order: Precedence) -> Iterator[_Warning]:
    for discard in manifest.discards:
        if not discard.regen_recipe:
            message = "this discard does not say how to make the files again; add `regen_recipe`"
            yield "no-regen-recipe", message, discard.position
        if has_suffix(discard.files, _TEXT):
            message = "`discard` takes binary files only, and these are text; upload them, or use `ignore`"
            yield "discards-text", message, discard.position
    for ignore in manifest.ignores:
        if not ignore.excepted and order.logic.includes(ignore.files, _EVERYTHING):
            message = "this ignores every file, so a forgotten result would pass; name what is not a result"
            yield "ignores-everything", message, ignore.position
    for rules in (manifest.discards, manifest.ignores):
        for rule in rules:
            if order.is_protected(rule.files):
                message = "these are all `always_upload` files; upload them, or exempt them there with `!`"
                yield "always-uploaded", message, rule.position
            elif earlier := order.earlier_alike(rule, rules):
                message = f"{_named(earlier)} comes first and takes all these files; remove this rule"
                yield "shadowed", message, rule.position


def _shadowed_artifact(artifact: Artifact, order: Precedence) -> Iterator[_Warning]:
    globs = [GlobSet([glob]) for glob in artifact.files.patterns]
    winners = [order.winner_over(artifact, glob) for glob in globs]
    for glob, winner in zip(artifact.files.patterns, winners, strict=True):
        # Artifacts may overlap in part, but a glob that is given up whole is reported missing.
        if winner and (all(winners) or not isinstance(winner, Artifact)):
            yield "shadowed", _taken(glob, winner), artifact.position
    for entry in artifact.expect if not all(winners) else ():
        if winner := order.winner_over(artifact, GlobSet([entry.glob])):
            yield "shadowed", _taken(entry.glob, winner), entry.position


def _taken(glob: str, winner: Rule) -> str:
    fix = "move this artifact above it" if isinstance(winner, Artifact) else "name it in `overrides`"
    return f"{_named(winner)} takes {quoted(glob)} before this artifact can; narrow that rule, or {fix}"


def _idle_keys(artifact: Artifact, order: Precedence) -> Iterator[_Warning]:
    if order.logic.includes(artifact.excepted, artifact.files):
        yield "no-effect", "`except` leaves nothing of `files`; narrow it", artifact.position
    if artifact.strip and order.logic.disjoint(artifact.files, GlobSet([escape(artifact.strip) + "/"])):
        message = f"none of `files` can start with {quoted(artifact.strip + '/')}; correct `strip`"
        yield "no-effect", message, artifact.position
    for each in artifact.each:
        if order.logic.disjoint(artifact.files, GlobSet([each.dir + "/"])):
            message = f"none of `files` can lie in {quoted(each.dir)}; both are relative to the root"
            yield "no-effect", message + ", so correct either", each.position
    if artifact.count.max is None:
        return
    expected = GlobSet(entry.glob for entry in artifact.expect).paths
    if len(expected) > artifact.count.max:
        message = f"`expect` names {len(expected):,} files, but `count` is {artifact.count}; correct either"
        yield "count-too-low", message, artifact.position


def _named(rule: Rule) -> str:
    kind = type(rule).__name__.lower()
    return f"the {kind} {quoted(rule.name) if rule.name else 'rule'} at {rule.position}"
