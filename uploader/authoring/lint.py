"""Finds in a valid manifest what is certain to go wrong later, for `check`."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from uploader.authoring.glob_logic import GlobLogic, has_suffix
from uploader.manifest.globs import GlobSet, escape, expand_braces, literal
from uploader.manifest.model import BUILT_IN_ALWAYS_UPLOAD, Artifact, Expected, Manifest, Rule
from uploader.manifest.spelling import quoted
from uploader.paths import folder_of
from uploader.problems import ExitCode, Position, Problem

_EVERYTHING = GlobSet(["**"])
_TEXT = (".json", ".jsonl", ".txt", ".csv", ".tsv", ".md", ".yaml", ".yml", ".log")

_Warning = tuple[str, str, Position]

_BINARY = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".gguf", ".npy", ".npz", ".pkl", ".parquet")


class Precedence:
    """Tells which rule is certain to take a glob's files before another rule can."""

    def __init__(self, manifest: Manifest) -> None:
        self.logic = GlobLogic()
        self._manifest = manifest
        self._overridden = {name for artifact in manifest.artifacts for name in artifact.overrides}

    def winner_over(self, artifact: Artifact, files: GlobSet) -> Rule | None:
        for rule in self._ahead_of(artifact, files):
            takes = rule.name not in artifact.overrides and self._takes(rule, files)
            if takes and (isinstance(rule, Artifact) or not self._aims_at_protected(artifact, files)):
                return rule
        return None

    def earlier_alike(self, rule: Rule, rules: Sequence[Rule]) -> Rule | None:
        """Only within a file: a round may well repeat a rule of its fleet, with a reason of its own."""
        for earlier in self._before(rule, rules):
            comparable = earlier.position.file == rule.position.file and earlier.name not in self._overridden
            if comparable and self._takes(earlier, rule.files):
                return earlier
        return None

    def is_protected(self, files: GlobSet) -> bool:
        return self.logic.disjoint(self._manifest.always_upload_exempt, files) and any(
            self.logic.includes(protected, files)
            for protected in (BUILT_IN_ALWAYS_UPLOAD, self._manifest.always_upload)
        )

    def _ahead_of(self, artifact: Artifact, files: GlobSet) -> Iterator[Rule]:
        if self.logic.exhausted:
            return
        if has_suffix(files, _BINARY):
            yield from self._manifest.discards
        yield from self._manifest.ignores
        # What an artifact wins from a discard or an ignore is its own, whichever artifact comes first.
        giving_up = (*self._manifest.discards, *self._manifest.ignores)
        if all(self.logic.disjoint(r.files, files) for r in giving_up if r.name in artifact.overrides):
            yield from self._before(artifact, self._manifest.artifacts)

    def _before(self, rule: Rule, rules: Sequence[Rule]) -> Iterator[Rule]:
        return takewhile(lambda other: other is not rule and not self.logic.exhausted, rules)

    def _takes(self, rule: Rule, files: GlobSet) -> bool:
        return self.logic.includes(rule.files, files) and self.logic.disjoint(rule.excepted, files)

    def _aims_at_protected(self, artifact: Artifact, files: GlobSet) -> bool:
        """Whether the artifact may be there for the `always_upload` files that other rules must leave."""
        if not self.logic.disjoint(self._manifest.always_upload, files):
            return True
        words = [*files.patterns, *(root.text for root in self._manifest.roots)]
        intended = artifact.count.min == 0 or any("completions" in text for text in words)
        return intended and not self.logic.disjoint(BUILT_IN_ALWAYS_UPLOAD, files)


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
        warnings += [
            *_shadowed_artifact(artifact, order),
            *_idle_keys(artifact, order),
            *_counts_too_low(artifact),
        ]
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
    for folders in (*artifact.each, artifact.keep_last):
        if folders and order.logic.disjoint(artifact.files, GlobSet([folders.dir + "/"])):
            message = f"none of `files` can lie in {quoted(folders.dir)}; both are relative to the root"
            yield "no-effect", message + ", so correct either", folders.position
    if (kept := artifact.keep_last) and literal(kept.dir) is not None:
        message = f'{quoted(kept.dir)} is one folder, so none is ever older; write a glob such as "ckpt-*"'
        yield "no-effect", message, kept.position


def _counts_too_low(artifact: Artifact) -> Iterator[_Warning]:
    kept = artifact.keep_last
    if kept and ("/" not in kept.dir or literal(folder_of(kept.dir))):
        for each in artifact.each:
            if each.dir == kept.dir and each.count and each.count.min > kept.count:
                message = f"`each` needs {each.count} of these folders, but this keeps {kept.count}"
                yield "count-too-low", message + "; correct either", kept.position
    if artifact.count.max is None:
        return
    expected = GlobSet(entry.glob for entry in artifact.expect).paths
    if len(expected) > artifact.count.max:
        message = f"`expect` names {len(expected):,} files, but `count` is {artifact.count}; correct either"
        yield "count-too-low", message, artifact.position


def _named(rule: Rule) -> str:
    return f"the {rule.kind} {quoted(rule.name) if rule.name else 'rule'} at {rule.position}"
