"""Files that are recorded as uploaded and are not on this disk. Each is a claim until it is verified."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, field, replace

from uploader.disk.classify import ClassifiedTree
from uploader.formats.ledger import Ledger
from uploader.formats.record import Entry
from uploader.formats.resolved import Resolved
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.problems import ExitCode, Problem
from uploader.remote.round import RemoteRound
from uploader.verdict.fates import race

NO_RECORDS = Problem(
    "no-records",
    "the Hub has no records of this round. Check its name, its repos and the token, or run `uploader apply`.",
    ExitCode.HUB_MISMATCH,
)


@dataclass
class CheckedClaims:
    """`held` has the claims that are true, placed where the Hub now has them."""

    held: dict[str, Entry] = field(default_factory=dict)
    failed: dict[str, tuple[Entry, Problem]] = field(default_factory=dict)
    notes: list[Problem] = field(default_factory=list)

    @property
    def problems(self) -> list[Problem]:
        return [problem for _, problem in self.failed.values()] + self.notes


def claims_in(
    rules: Rules, scope: Scope, ledger: Ledger | None, resolved: Resolved | None
) -> dict[str, Entry]:
    """The Hub's records come first; the resolved manifest speaks only of what they do not know."""
    claims = dict(ledger.current) if ledger else {}
    artifacts = {artifact.name: artifact for artifact in rules.manifest.artifacts}
    for row in resolved.claims() if resolved else ():
        if not (ledger and ledger.knows(row.path)):
            artifact = artifacts.get(row.artifact or "") or rules.declaring(row.path)
            claims[row.path] = row.as_claim(artifact.path_in_repo(row.path) if artifact else row.path)
    if scope.is_narrow:
        return {path: entry for path, entry in claims.items() if scope.has(path, entry.artifact)}
    return claims


def off_disk(claims: dict[str, Entry], disk: ClassifiedTree) -> dict[str, Entry]:
    on_disk = disk.judged_paths() if claims else set()
    return {path: entry for path, entry in claims.items() if path not in on_disk}


def check_claims(
    remote: RemoteRound, rules: Rules, claims: dict[str, Entry], declared: Container[str] = ()
) -> CheckedClaims:
    checked = CheckedClaims()
    for claim, held in remote.check(claims.values()):
        if tied := remote.ledger.ties.get(claim.path):
            checked.failed[claim.path] = claim, replace(race(tied), path=claim.path)
        elif held:
            checked.held[claim.path] = held
        elif claim.path in declared or rules.declaring(claim.path):
            checked.failed[claim.path] = claim, lost(claim)
        else:
            message = f"is gone from {claim.repo.id}, and no artifact declares it any more."
            checked.notes.append(Problem("not-on-hub", message, ExitCode.OK, claim.path))
    return checked


def lost(claim: Entry) -> Problem:
    message = (
        f"is recorded at {claim.path_in_repo} in {claim.repo.id}, "
        "which no longer holds those bytes. Run `apply` "
        "where it is on disk; `uploader fetch` can bring it back from the repo's history. To give it up, "
        "take it out of its artifact with `except`."
    )
    return Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, claim.path)


def aside_warnings(ledger: Ledger | None, scope: Scope) -> Iterator[Problem]:
    for entry in ledger.rivals_aside() if ledger else ():
        if scope.has(entry.path, entry.artifact):
            message = (
                f"a run had other bytes for it, which are kept at {entry.path_in_repo} in {entry.repo.id}."
            )
            yield Problem("stored-aside", message, ExitCode.OK, entry.path)
