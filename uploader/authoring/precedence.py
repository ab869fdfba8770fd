"""Which rule is certain to take a glob's files before another rule can."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from uploader.authoring.glob_logic import GlobLogic, has_suffix
from uploader.manifest.globs import GlobSet
from uploader.manifest.model import BUILT_IN_ALWAYS_UPLOAD, Artifact, Manifest, Rule

_BINARY = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".gguf", ".npy", ".npz", ".pkl", ".parquet")


class Precedence:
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
        words = [*files.patterns, self._manifest.root.text if self._manifest.root else ""]
        intended = artifact.count.min == 0 or any("completions" in text for text in words)
        return intended and not self.logic.disjoint(BUILT_IN_ALWAYS_UPLOAD, files)
