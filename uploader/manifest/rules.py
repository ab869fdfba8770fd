"""Which rule of a manifest takes a path."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from uploader.manifest.globs import GlobSet, escape
from uploader.manifest.model import BUILT_IN_ALWAYS_UPLOAD, Artifact, Discard, Ignore, InGit, Manifest, Rule
from uploader.paths import join

_TEXT_RESULTS = "**/*.{json,jsonl,txt}"


class Ruling(NamedTuple):
    """The rule that takes a file, if any, and why an earlier one did not."""

    rule: Artifact | Discard | Ignore | InGit | None
    passed_over: str = ""


def describe(rule: Rule) -> str:
    return f"{rule.kind} `{rule.name}`" if rule.name else f"the {rule.kind} rule at {rule.position}"


def built_in_always_upload(roots_in_raw_completions: Iterable[str]) -> GlobSet:
    """What no manifest has to name. Roots are given by name, with "" for an only root."""
    inherited = [join(escape(name), _TEXT_RESULTS) for name in roots_in_raw_completions]
    return GlobSet([*BUILT_IN_ALWAYS_UPLOAD, *inherited])


class Rules:
    """A manifest's rules in their order: the discards, the ignores, `in_git`, then the artifacts."""

    def __init__(self, manifest: Manifest, *, roots_in_raw_completions: Iterable[str] = ()) -> None:
        self.manifest = manifest
        self._not_uploading: tuple[Discard | Ignore | InGit, ...] = (
            *manifest.discards,
            *manifest.ignores,
            *manifest.in_git,
        )
        built_in = built_in_always_upload(roots_in_raw_completions)
        self._always = GlobSet([*built_in, *manifest.always_upload])
        self._overriding = [artifact for artifact in manifest.artifacts if artifact.overrides]
        self._private = [a for a in manifest.artifacts if a.chain.repos[0].private]
        self._plain = {artifact: Ruling(artifact) for artifact in manifest.artifacts}

    def rule_on(self, path: str, is_binary: Callable[[str], bool]) -> Ruling:
        passed_over = ""
        beaten: list[Rule] = []
        for rule in self._not_uploading:
            if not rule.matches(path):
                continue
            if self._overrider(rule, path):
                beaten.append(rule)
            elif self.must_upload(path):
                passed_over = f"{describe(rule)} matches it, but cannot take an `always_upload` file"
            elif isinstance(rule, Discard) and not is_binary(path):
                passed_over = f"{describe(rule)} matches it, but takes binary files only, and this is text"
            else:
                return Ruling(rule)
        if beaten:
            return Ruling(self._overrider(beaten[0], path), f"it overrides {describe(beaten[0])}")
        artifact = self._artifact_for(path)
        return self._plain[artifact] if artifact and not passed_over else Ruling(artifact, passed_over)

    def declaring(self, path: str) -> Artifact | None:
        """The artifact that takes a recorded file. It may be text, so no `discard` does."""
        if not self._not_uploading:
            return self._artifact_for(path)
        rule = self.rule_on(path, lambda path: False).rule
        return rule if isinstance(rule, Artifact) else None

    def _artifact_for(self, path: str) -> Artifact | None:
        for artifact in self.manifest.artifacts:
            if artifact.matches(path) and not (self._overriding and self._overrider(artifact, path)):
                return artifact
        # Artifacts that override each other: the first still takes the file.
        return next((artifact for artifact in self._overriding if artifact.matches(path)), None)

    def private_rival(self, artifact: Artifact, path: str, link_target: str = "") -> Artifact | None:
        """An artifact for a private repo that matches a file, or a link's target, that this would expose."""
        if not self._private or artifact.chain.repos[0].private:
            return None
        return next(
            (a for a in self._private if a.matches(path) or (link_target and a.matches(link_target))), None
        )

    def ignoring(self, path: str, *, may_be_folder: bool) -> Ignore | None:
        """The rule that ignores a link, or an entry that cannot be read."""
        if self.must_upload(path):
            return None
        for rule in self.manifest.ignores:
            taken = rule.matches(path) or (may_be_folder and rule.files.covers(path))
            wanted_below = may_be_folder and (
                rule.excepted.may_match_below(path)
                or any(rule.name in a.overrides and a.files.may_match_below(path) for a in self._overriding)
            )
            if taken and not self._overrider(rule, path) and (rule.matches(path) or not wanted_below):
                return rule
        return None

    def gives_up_folder(self, folder: str) -> bool:
        return any(rule.files.covers(folder) for rule in self._not_uploading)

    def may_leave_root(self, folder: str) -> bool:
        return any(a.follow_symlinks and a.files.may_match_below(folder) for a in self.manifest.artifacts)

    def must_upload(self, path: str) -> bool:
        """Whether `always_upload` keeps every rule but an artifact from taking a file."""
        return self._always.matches(path) and not self.manifest.always_upload_exempt.matches(path)

    def _overrider(self, rule: Rule, path: str) -> Artifact | None:
        for artifact in self._overriding:
            if rule.name in artifact.overrides and artifact.matches(path):
                return artifact
        return None
