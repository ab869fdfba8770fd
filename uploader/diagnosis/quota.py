"""Finds a full storage quota before a job, by asking to upload a file that is then not sent."""

import re

from uploader.diagnosis.headroom import Headroom
from uploader.disk.trainer_names import holds_tensors, is_text
from uploader.hub.client import Hub
from uploader.hub.failures import HubFailure, Kind
from uploader.manifest.globs import expand_braces
from uploader.manifest.model import Artifact, Manifest
from uploader.problems import ExitCode, Problem
from uploader.remote.chains import ChainRepo

_NAMES_CHECKPOINTS = re.compile(r"checkpoint|ckpt", re.IGNORECASE)
_WILL_NOT_SAY = (Kind.REFUSED, Kind.NO_ROUTE, Kind.NO_ENTRY, Kind.NO_REPO, Kind.TOKEN)

# An owner, and whether it is that of the private repos. The Hub counts those apart.
_Quota = tuple[str, bool]


def quota_findings(hub: Hub, manifest: Manifest, chains: list[Headroom]) -> list[Problem]:
    """An error for a chain that is to take weights and has no storage left, and else a warning."""
    findings: list[Problem] = []
    refusals: dict[_Quota, HubFailure | None] = {}
    members = sorted((member for chain in chains for member in chain.usable), key=lambda each: not each.head)
    for member in members:
        if _quota_of(member) not in refusals:
            refusals[_quota_of(member)] = _refusal(hub, member, findings)
    for chain in chains:
        answers = [refusals[_quota_of(member)] for member in chain.usable]
        if refusal := next(filter(None, answers), None):
            artifacts = [artifact for artifact in manifest.artifacts if artifact.chain.key == chain.key]
            findings.append(_full(chain.key, refusal, artifacts, has_a_way_out=None in answers))
    return findings


def _quota_of(member: ChainRepo) -> _Quota:
    return member.repo.id.partition("/")[0].lower(), member.is_private


def _refusal(hub: Hub, member: ChainRepo, findings: list[Problem]) -> HubFailure | None:
    """For a bucket, or a repo that is yet to be made, a repo of its owner answers, if there is one."""
    owner = member.repo.id.partition("/")[0]
    try:
        repo = (
            member.repo
            if member.head and not member.repo.is_bucket
            else hub.some_repo_of(owner, private=member.is_private)
        )
        return hub.repo(repo).storage.refusal() if repo else None
    except HubFailure as failure:
        if failure.kind not in _WILL_NOT_SAY:
            raise
        message = (
            f"the Hub does not tell whether {owner} has storage left ({failure.text}). "
            "`uploader preflight --probe` finds out with a commit."
        )
        findings.append(Problem("quota-unknown", message, ExitCode.OK))
        return None


def _full(key: str, refusal: HubFailure, artifacts: list[Artifact], *, has_a_way_out: bool) -> Problem:
    problem = refusal.problem()
    weights = next(filter(_takes_weights, artifacts), None)
    if artifacts[0].chain.type == "bucket":
        effect, exit_code = f"the bucket of `{key}` would take no file", problem.exit_code
    elif has_a_way_out and refusal.kind is Kind.PUBLIC_STORAGE:
        effect, exit_code = f"large files of `{key}` will go to its private overflow", ExitCode.OK
    elif weights:
        effect, exit_code = (
            f"the weights of artifact `{weights.name}` would have nowhere to go",
            problem.exit_code,
        )
    else:
        effect, exit_code = f"`{key}` takes only text, and would refuse a binary or large file", ExitCode.OK
    return Problem(problem.kind, f"{effect}: {problem.message}", exit_code)


def _takes_weights(artifact: Artifact) -> bool:
    """As far as the manifest shows it."""
    if artifact.chain.type == "model" or artifact.keep_last:
        return True
    globs = [*artifact.files.patterns, *(expected.glob for expected in artifact.expect)]
    for each in artifact.each:
        globs += [each.dir, *each.has]
    spelt = (name for glob in globs for name in expand_braces(glob))
    return any(holds_tensors(name) or _NAMES_CHECKPOINTS.search(name) for name in spelt if not is_text(name))
