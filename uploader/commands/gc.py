"""`gc`: show what fills the storage quota, and free what the rounds have given up."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from operator import attrgetter
from typing import Any

from uploader.commands.defaults import OLDER_THAN_DAYS, RETRY_BUDGET, STALL_TIMEOUT
from uploader.disk.state import state_folder
from uploader.errors import passed, usage_error
from uploader.formats.blobs import Repo
from uploader.hub.client import Hub
from uploader.hub.freeing import free
from uploader.lists import grouped
from uploader.manifest.load import ManifestSource
from uploader.manifest.params import Params
from uploader.paths import StrPath
from uploader.progress import Progress, Say
from uploader.quota.aftermath import aftermath
from uploader.quota.buckets import free_scratch
from uploader.quota.inventory import Inventory
from uploader.quota.survey import Holding, Survey
from uploader.remote.session import HubOptions, Session, open_session
from uploader.round.fleet import fleet_of
from uploader.round.results import HubResult, collecting


@dataclass(frozen=True)
class RepoStorage:
    """In bytes, before anything was freed. `other` is stored, but neither in use nor gc's to free."""

    id: str
    type: str
    stored: int
    live: int
    freeable: int
    other: int


@dataclass(frozen=True)
class RoundStorage:
    """In bytes. `freeable` is a part of `dead`. Nothing is freed of a round that has no `manifest` here."""

    round: str
    manifest: str | None
    live: int
    dead: int
    freeable: int


@dataclass(kw_only=True)
class GcResult(HubResult):
    """`freed` counts the bytes that the Hub no longer lists afterwards."""

    dry_run: bool
    repos: list[RepoStorage] = field(default_factory=list)
    rounds: list[RoundStorage] = field(default_factory=list)
    freed: int = 0

    def _is_a_proof(self) -> bool:
        return not self.dry_run

    def to_json(self) -> dict[str, Any]:
        rows = {"repos": list(map(asdict, self.repos)), "rounds": list(map(asdict, self.rounds))}
        return super().to_json() | {"dry_run": self.dry_run, "freed": self.freed} | rows


def gc(
    paths: ManifestSource | Iterable[ManifestSource] = (),
    *,
    older_than: float = OLDER_THAN_DAYS,
    yes: bool = False,
    params: Params | None = None,
    sandbox: StrPath | None = None,
    retry_budget: float = RETRY_BUDGET,
    stall_timeout: float = STALL_TIMEOUT,
    say: Say | None = None,
) -> GcResult:
    """Free the large files that left the manifests' rounds over `older_than` days ago. It cannot be undone.

    Without `yes`, only say what fills the quota.
    """
    result = GcResult(rehearsal=sandbox is not None, dry_run=not yes)
    with collecting(result), Progress(say) as progress:
        options = HubOptions(sandbox, retry_budget, stall_timeout)
        if not 0 <= older_than < math.inf:
            raise usage_error("--older-than takes a number of days, from 0 up.")
        fleet = fleet_of(paths, params)
        if not all(manifest.is_written for _, manifest in fleet.manifests):
            raise usage_error("gc frees only what it has a manifest of. Name that, and no address.")
        if not fleet.manifests and not fleet.unreadable:
            raise usage_error("no manifest was found. Name one, or a folder that has some below it.")
        with open_session(options, progress, result, None, state_folder()) as session:
            survey = Survey(session, fleet, older_than, result)
            freeable, needed = survey.freeable(), survey.needed()
            live = {repo: _live(inventory, needed) for repo, inventory in survey.inventories.items()}
            for repo, inventory in sorted(survey.inventories.items()):
                result.repos.append(_repo_row(inventory, live[repo], freeable[repo]))
            result.repos += _bucket_rows(session.hub, survey.holdings, frees=not result.problems)
            rows = (
                _round_row(holding, survey, freeable, frees=not result.problems)
                for holding in survey.holdings
            )
            result.rounds = sorted(rows, key=lambda row: (row.round, row.manifest or ""))
            if yes and not result.problems:
                for repo, inventory in sorted(survey.inventories.items()):
                    with collecting(result):
                        _collect(result, session, inventory, freeable[repo], live[repo])
                for holding in survey.holdings:
                    with collecting(result):
                        _collect_scratch(result, session, holding, older_than)
    return passed(result)


def _collect(
    result: GcResult, session: Session, inventory: Inventory, condemned: set[str], live: set[str]
) -> None:
    if not condemned and not inventory.has_condemned_lists:
        return
    session.progress.stage(f"freeing storage in {inventory.repo.id}")
    free(session.hub, inventory.repo, condemned, inventory.in_use_at)
    session.progress.stage(f"proving what stays in {inventory.repo.id}")
    freed, problems = aftermath(session.hub, inventory, condemned, live)
    result.freed += freed
    result.add(*problems)


def _collect_scratch(result: GcResult, session: Session, holding: Holding, days: float) -> None:
    if not (manifest := holding.loaded):
        return
    scratch = {chain.scratch for chain in manifest.chains}
    for share in holding.in_buckets:
        if share.bucket in scratch and (share.freeable or not share.live):
            session.progress.stage(f"emptying {share.bucket.id}")
            result.freed += free_scratch(session, manifest, share.bucket, days)


def _bucket_rows(hub: Hub, holdings: list[Holding], *, frees: bool) -> Iterator[RepoStorage]:
    by_bucket = grouped((share for holding in holdings for share in holding.in_buckets), attrgetter("bucket"))
    for bucket, shares in sorted(by_bucket.items()):
        live, freeable = sum(each.live for each in shares), sum(each.freeable for each in shares if frees)
        stored = max(hub.bucket(bucket).stored_bytes(), live + freeable)
        yield RepoStorage(bucket.id, bucket.type, stored, live, freeable, other=stored - live - freeable)


def _live(inventory: Inventory, needed: set[str]) -> set[str]:
    return {sha256 for sha256 in inventory.sizes if sha256 not in inventory.loose or sha256 in needed}


def _repo_row(inventory: Inventory, live: set[str], freeable: set[str]) -> RepoStorage:
    stored = sum(inventory.sizes.values())
    live_size, freeable_size = inventory.size_of(live), inventory.size_of(freeable)
    return RepoStorage(
        id=inventory.repo.id,
        type=inventory.repo.type,
        stored=stored,
        live=live_size,
        freeable=freeable_size,
        other=stored - live_size - freeable_size,
    )


def _round_row(
    holding: Holding, survey: Survey, freeable: dict[Repo, set[str]], *, frees: bool
) -> RoundStorage:
    inventories = [survey.inventories[repo] for repo in holding.repos]
    in_repos = sum(each.size_of(holding.given_up & freeable[each.repo]) for each in inventories)
    return RoundStorage(
        round=holding.round,
        manifest=holding.manifest,
        live=holding.live_size + sum(share.live for share in holding.in_buckets),
        dead=sum(each.size_of(holding.dead) for each in inventories)
        + sum(share.dead for share in holding.in_buckets),
        freeable=in_repos + sum(share.freeable for share in holding.in_buckets if frees),
    )
