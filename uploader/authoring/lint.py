"""Finds in a valid manifest what is certain to go wrong later, for `check`."""

import re
from collections.abc import Iterator, Sequence
from itertools import permutations, takewhile
from pathlib import PurePath

from uploader.authoring.glob_logic import GlobLogic, has_suffix, with_stars
from uploader.manifest.globs import GlobSet, escape, expand_braces, literal
from uploader.manifest.model import BUILT_IN_ALWAYS_UPLOAD, Artifact, Expected, Manifest, Rule
from uploader.manifest.params import NAME, names_in
from uploader.manifest.spelling import nearest, quoted, quoted_list
from uploader.manifest.variables import roots_overlap
from uploader.manifest.yaml_tree import Node
from uploader.paths import folder_of
from uploader.problems import ExitCode, Position, Problem

_EVERYTHING = GlobSet(["**"])
_TEXT = (".json", ".jsonl", ".txt", ".csv", ".tsv", ".md", ".yaml", ".yml", ".log")
_BINARY = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".gguf", ".npy", ".npz", ".pkl", ".parquet")
_KEYS_OF_GLOBS = ("files", "except", "expect", "allow_secrets", "dir", "has", "always_upload")
_KEYS_ABOVE_GLOBS = ("artifacts", "discard", "ignore", "in_git", "each", "keep_last")
_SHELL_VARIABLE = re.compile(rf"\$({NAME.pattern})")

_Warning = tuple[str, str, Position]


class Precedence:
    """Tells which rule is certain to take a glob's files before another rule can."""

    def __init__(self, manifest: Manifest) -> None:
        self.logic = GlobLogic(manifest.unset)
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
        not_uploading = (*self._manifest.ignores, *self._manifest.in_git)
        yield from not_uploading
        # What an artifact wins from such a rule is its own, whichever artifact comes first.
        beaten = (r for r in (*self._manifest.discards, *not_uploading) if r.name in artifact.overrides)
        if all(self.logic.disjoint(rule.files, files) for rule in beaten):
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
    """Warnings, and errors for what loads but cannot work."""
    order = Precedence(manifest)
    errors = [
        manifest.problem("expect-unmatchable", message, entry.position)
        for artifact in manifest.artifacts
        for entry in artifact.expect
        if (message := _unmatchable(artifact, entry, order.logic))
    ]
    errors += [*_unknown_names(manifest), *_overlapping_roots(manifest)]
    warnings = [
        *_repos(manifest),
        *_giving_up(manifest, order),
        *_shared_by_jobs(manifest),
        *_unexpanded(manifest),
        *_outside_the_roots(manifest, order.logic),
    ]
    for artifact in manifest.artifacts:
        warnings += [
            *_shadowed_artifact(artifact, order),
            *_idle_keys(artifact, order),
            *_counts_too_low(artifact),
        ]
    return errors + [manifest.problem(*warning, ExitCode.OK) for warning in warnings]


def _unmatchable(artifact: Artifact, entry: Expected, logic: GlobLogic) -> str | None:
    whole = GlobSet([entry.glob])
    if logic.includes(artifact.files, whole) and logic.disjoint(artifact.excepted, whole):
        return None
    for glob in expand_braces(entry.glob):
        if not logic.unset and (path := literal(glob)) is not None:
            outside, excepted = not artifact.files.matches(path), artifact.excepted.matches(path)
        else:
            outside = logic.disjoint(artifact.files, expected := GlobSet([glob]))
            excepted = logic.includes(artifact.excepted, expected)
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
    discards, ignores, in_git = manifest.discards, manifest.ignores, manifest.in_git
    for rules, rivals in ((discards, discards), (ignores, ignores), (in_git, (*ignores, *in_git))):
        for rule in rules:
            if order.is_protected(rule.files):
                message = "these are all `always_upload` files; upload them, or exempt them there with `!`"
                yield "always-uploaded", message, rule.position
            elif earlier := order.earlier_alike(rule, rivals):
                message = f"{_named(earlier)} comes first and takes all these files; remove this rule"
                yield "shadowed", message, rule.position


def _shadowed_artifact(artifact: Artifact, order: Precedence) -> Iterator[_Warning]:
    globs = [GlobSet([glob]) for glob in artifact.files.patterns]
    winners = [order.winner_over(artifact, glob) for glob in globs]
    for glob, winner in zip(artifact.files.patterns, winners, strict=True):
        # Artifacts may overlap in part, but a glob that is given up whole is reported missing.
        if winner and (all(winners) or not isinstance(winner, Artifact)):
            yield "shadowed", _taken(glob, winner), artifact.position
    if all(winners):
        return
    for entry in artifact.expect:
        if winner := order.winner_over(artifact, GlobSet([entry.glob])):
            yield "shadowed", _taken(entry.glob, winner), entry.position


def _taken(glob: str, winner: Rule) -> str:
    fix = "move this artifact above it" if isinstance(winner, Artifact) else "name it in `overrides`"
    return f"{_named(winner)} takes {quoted(glob)} before this artifact can; narrow that rule, or {fix}"


def _idle_keys(artifact: Artifact, order: Precedence) -> Iterator[_Warning]:
    if order.logic.includes(artifact.excepted, artifact.files):
        yield "no-effect", "`except` leaves nothing of `files`; narrow it", artifact.position
    stripped = with_stars(escape(artifact.strip), artifact.captures.names if artifact.captures else ())
    if stripped and order.logic.disjoint(artifact.files, GlobSet([stripped + "/"])):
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


def _unknown_names(manifest: Manifest) -> Iterator[Problem]:
    """Only where there are parameters: elsewhere `{name}` can only be meant as part of a file's name."""
    declared = [parameter.name for parameter in manifest.parameters]
    if not declared:
        return
    texts = [(root.text, root.position, "") for root in manifest.roots]
    texts += [
        (str(node), node.position, ", or write \\{ for a brace in a file's name")
        for tree in manifest.trees
        for node in _globs_below(tree)
    ]
    for text, position, other_fix in texts:
        for name in names_in(text):
            if name not in declared:
                guess = nearest(name, declared)
                fix = f"did you mean `{{{guess}}}`?" if guess else f"declare it under `params`{other_fix}"
                message = f"no parameter is named {quoted(name)}; {fix}"
                yield manifest.problem("unknown-parameter", message, position)


def _globs_below(node: Node) -> Iterator[Node]:
    for key in node.fields:
        if key in _KEYS_OF_GLOBS:
            yield from node.each(key)
        elif key in _KEYS_ABOVE_GLOBS:
            for child in node.each(key):
                yield from _globs_below(child)


def _shared_by_jobs(manifest: Manifest) -> Iterator[_Warning]:
    if not manifest.round:
        return
    for parameter in manifest.parameters:
        if parameter.name not in names_in(manifest.round_template) and len(parameter.choices) != 1:
            message = (
                f"`round` lacks `{{{parameter.name}}}`, so jobs that differ only in it would share a round; "
                "add it there"
            )
            yield "parameter-not-in-round", message, manifest.round_position


def _unexpanded(manifest: Manifest) -> Iterator[_Warning]:
    """Text that looks as if it stood for something, and does not."""
    nodes = [node for tree in manifest.trees for node in tree.each("artifacts")]
    for node in filter(None, (manifest.trees[0].get("round"), *(node.get("prefix") for node in nodes))):
        if found := _SHELL_VARIABLE.search(str(node)):
            message = (
                f"{quoted(found[0])} does not expand here, and goes to the Hub as it is; "
                f"declare it under `params`, write `{{{found[1]}}}`, and pass --set {found[1]}=VALUE"
            )
            yield "unexpanded", message, node.position
    for artifact, node in zip(manifest.artifacts, nodes, strict=True):
        names = [] if manifest.parameters or artifact.captures else names_in(artifact.strip)
        if idle := [name for name in names if not any(f"{{{name}" in glob for glob in artifact.files)]:
            message = (
                f"`prefix` uses no capture, so `{{{idle[0]}}}` is plain text and matches only a folder of "
                "that very name; use it in `prefix`"
            )
            yield "unexpanded", message, node.fields["strip"].position


def _overlapping_roots(manifest: Manifest) -> Iterator[Problem]:
    """Those that overlap on every machine."""
    for inner, outer in permutations(manifest.roots, 2):
        below, above = PurePath(inner.text), PurePath(outer.text)
        is_anywhere = not above.parts and inner.text.startswith(("$", "~"))
        if below.is_relative_to(above) and not is_anywhere and ".." not in below.relative_to(above).parts:
            yield roots_overlap(manifest, inner, outer, ExitCode.INVALID)


def _outside_the_roots(manifest: Manifest, logic: GlobLogic) -> Iterator[_Warning]:
    """Shared defaults may hold rules for roots that this manifest lacks."""
    if not manifest.root_names:
        return
    roots = GlobSet(f"{escape(name)}/" for name in manifest.root_names)
    names = quoted_list(manifest.root_names)
    for rule in (*manifest.artifacts, *manifest.discards, *manifest.ignores, *manifest.in_git):
        if rule.position.file != manifest.round_position.file:
            continue
        for glob in rule.files:
            if logic.disjoint(roots, GlobSet([glob])):
                message = f"{quoted(glob)} lies in no root; start it with one of {names}"
                yield "no-effect", message, rule.position


def _named(rule: Rule) -> str:
    return f"the {rule.kind} {quoted(rule.name) if rule.name else 'rule'} at {rule.position}"
