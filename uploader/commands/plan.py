"""`plan`: resolve a manifest against the disk, or a listing of one, with no network."""

import os
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from uploader.commands.defaults import STALL_TIMEOUT
from uploader.disk.classify import ClassifiedTree
from uploader.disk.listing import read_listing
from uploader.disk.outputs import Outputs
from uploader.disk.resolved_file import ResolvedFile
from uploader.disk.roots import Roots, real_path
from uploader.disk.suggestion import near_misses, suggested_rule
from uploader.errors import UploaderError, passed
from uploader.filetypes import has_binary_name
from uploader.manifest.load import ManifestSource, load_manifest, source_name
from uploader.manifest.model import Artifact, Discard, Ignore, InGit, Manifest, Rule
from uploader.manifest.params import Params
from uploader.manifest.rules import describe
from uploader.manifest.scope import Names, Scope, listed
from uploader.manifest.variables import RootOverride
from uploader.paths import StrPath, to_os
from uploader.problems import ExitCode
from uploader.progress import Progress, Say
from uploader.round.arguments import resolved_path, root_if_known, root_of, root_spellings, take_literally
from uploader.round.judge import RoundState, faults_of
from uploader.round.results import Verdict, collecting
from uploader.round.tree import RoundTree, recorded_files
from uploader.upload.estimate import cap_warnings, cost_of, packing_advice
from uploader.upload.torn_saves import cut_short
from uploader.watchdog import Watchdog


class RuleTotal(NamedTuple):
    """`kind` is artifact, discard, ignore or in_git; `destination` is the repo and prefix, or the reason."""

    kind: str
    name: str | None
    files: int
    size: int
    destination: str


class RepoCost(NamedTuple):
    id: str
    type: str
    files: int
    commits: int


@dataclass(kw_only=True)
class PlanResult(Verdict):
    """`repos` estimates what an upload to an empty Hub costs. `explanations` maps a path to its rule.

    `uploaded_before` counts the files that are no longer on disk, and that the resolved manifest has.
    """

    rules: list[RuleTotal] = field(default_factory=list)
    repos: list[RepoCost] = field(default_factory=list)
    explanations: dict[str, str] = field(default_factory=dict)
    uploaded_before: int = 0

    @property
    def commits(self) -> int:
        return sum(repo.commits for repo in self.repos)

    @property
    def hub_files(self) -> int:
        return sum(repo.files for repo in self.repos)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {
            "rules": [rule._asdict() for rule in self.rules],
            "repos": [repo._asdict() for repo in self.repos],
            "commits": self.commits,
            "hub_files": self.hub_files,
            "explanations": self.explanations,
            "uploaded_before": self.uploaded_before,
        }


def plan(
    manifest: ManifestSource,
    *,
    params: Params | None = None,
    root: RootOverride = None,
    resolved: StrPath | None = None,
    only: Names = (),
    artifact: Names = (),
    partial: bool = False,
    require: Names = (),
    explain: Names = (),
    outroot_listing: StrPath | None = None,
    say: Say | None = None,
) -> PlanResult:
    """Show what `apply` would send. Files that the resolved manifest has as uploaded count as present."""
    result = PlanResult(manifest=source_name(manifest))
    with collecting(result), Progress(say) as progress:
        loaded = load_manifest(manifest, params)
        scope = Scope.of(loaded, only, artifact, partial, require)
        result.round = loaded.round
        roots: Roots | None
        if outroot_listing is None:
            result.scope = scope.name
            roots = root_of(loaded, root)
        else:
            result.scope = "names"
            roots, _ = root_if_known(loaded, root)
        resolved_file = ResolvedFile(resolved_path(loaded, resolved), loaded.round, None)
        outputs = Outputs(loaded, roots, scope, resolved_file.path)
        result.explanations = {path: _explanation(outputs, path) for path in listed(explain)}
        progress.stage("listing the root")
        if outroot_listing is None:
            previous = resolved_file.load()
            take_literally(outputs, lambda: recorded_files(outputs.rules, None, previous))
            if absent := outputs.absent_root():
                raise UploaderError.of(absent)
            disk = outputs.of_disk(Watchdog(STALL_TIMEOUT))
        else:
            previous, listing = None, read_listing(outroot_listing, root_spellings(roots, root))
            take_literally(outputs, lambda: (file.path for file in listing.tree.files))
            disk = outputs.of_listing(listing.tree)
        if resolved_file.damage:
            result.add(resolved_file.damage_problem(ExitCode.OK))
        tree = RoundTree(outputs.rules, outputs.scope, disk, None, previous)
        result.add(*cut_short(tree.disk))
        disk, is_closed = tree.disk, previous is not None and previous.state == RoundState.CLOSED
        result.add(*disk.problems, *faults_of(tree, is_closed=is_closed), *tree.unmatched())
        result.add(*tree.departure_warnings(), *packing_advice(disk.declared))
        if not scope.is_narrow:
            result.add(
                *(w for w in near_misses(loaded, disk, among_declared=True) if w not in result.warnings)
            )
        # What `keep_last` retires shows only now, once the other folders are known.
        result.explanations = {path: _explanation(outputs, path, tree) for path in result.explanations}
        result.uploaded_before = len(tree.elsewhere)
        _summarize(result, loaded, disk)
    return passed(result)


def _summarize(result: PlanResult, manifest: Manifest, disk: ClassifiedTree) -> None:
    result.disk, result.matched = disk.file_count, len(disk.declared) + len(disk.discarded) + len(disk.in_git)
    result.suggested_rule = suggested_rule(manifest, disk)
    files: Counter[Rule] = Counter()
    sizes: Counter[Rule] = Counter()
    for file, rule in (*disk.discarded, *disk.ignored, *disk.in_git):
        files[rule] += 1
        sizes[rule] += file.size
    for item in disk.declared:
        files[item.artifact] += 1
        sizes[item.artifact] += item.file.size
    rules: list[Artifact | Discard | Ignore | InGit] = [
        *manifest.artifacts,
        *manifest.discards,
        *manifest.ignores,
        *manifest.in_git,
    ]
    # `keep_last` makes a rule for each parent of its folders, which are one row here.
    retiring: dict[str | None, Discard] = {}
    for made in [rule for rule in sizes if isinstance(rule, Discard) and rule not in rules]:
        if (first := retiring.setdefault(made.name, made)) is not made:
            files[first] += files[made]
            sizes[first] += sizes[made]
    rules += retiring.values()
    for each in rules:
        where = f"{each.chain.repos[0].id}:{each.prefix}/" if isinstance(each, Artifact) else each.reason
        result.rules.append(RuleTotal(each.kind, each.name, files[each], sizes[each], where))
    for chain in manifest.chains:
        if any(files[artifact] for artifact in manifest.artifacts if artifact.chain is chain):
            items = (item for item in disk.declared if item.artifact.chain is chain)
            result.repos.append(RepoCost(chain.repos[0].id, chain.type, *cost_of(chain, items)))
            result.add(*cap_warnings(chain, result.repos[-1].files))


def _explanation(outputs: Outputs, given: str, tree: RoundTree | None = None) -> str:
    if (path := _under_a_root(outputs, given)) is None:
        return f"lies outside the root {outputs.roots}"
    local = to_os(outputs.local_path(path))
    if outputs.is_own(path):
        return "is the manifest or one of uploader's own files, and exempt"
    if os.path.isdir(local):
        return "is a folder; rules take files"
    exists = os.path.isfile(local)
    rule, passed_over = outputs.rules.rule_on(path, outputs.is_binary if exists else has_binary_name)
    if isinstance(rule, Artifact) and tree and tree.is_retired(path):
        verdict = (
            f"{describe(rule)} ({rule.position}) takes it, but its `keep_last` discards this older folder"
        )
    elif isinstance(rule, Artifact) and (why := rule.misfit(path)):
        verdict = f"{describe(rule)} ({rule.position}) takes it, but cannot place it: {why.rstrip('.')}"
    elif isinstance(rule, Artifact):
        verdict = (
            f"{describe(rule)} ({rule.position}) sends it to "
            f"{rule.chain.repos[0].id}:{rule.path_in_repo(path)}"
        )
        verdict += ", as a line of a shard if it has at most 1 MB" if rule.pack else ""
    elif rule:
        verdict = f"{describe(rule)} takes it: {rule.reason}"
    else:
        verdict = "no rule takes it, so it is undeclared"
    return "; ".join(filter(None, (verdict, passed_over, "" if exists else "it is not on disk")))


def _under_a_root(outputs: Outputs, given: str) -> str | None:
    """A path may be given as the round spells it, or as the shell does."""
    path, roots = os.path.normpath(given), outputs.roots
    top = path.partition("/")[0]
    is_of_the_round = top not in ("", "..") and ("" in roots.folders or top in roots.folders)
    if is_of_the_round and (
        os.path.lexists(to_os(roots.local_path(path))) or not os.path.lexists(to_os(path))
    ):
        return path
    return roots.path_of(os.path.join(real_path(os.path.dirname(path)), os.path.basename(path)))
