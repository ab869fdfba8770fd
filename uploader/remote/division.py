"""Counts the repos that a round lies in, so that a reader who sees only some of them knows it.

The first repo says that there are at least two, the second at least three, and the last gives the number.
Whichever are hidden, one that is visible asks for more. So a new repo needs just the one before it updated.
"""

from uploader.formats.blobs import Repo
from uploader.formats.record import Spread
from uploader.remote.round import RemoteRound


def holders(remote: RemoteRound) -> list[Repo]:
    """The manifest's repos that have records of the round, in its order."""
    members = [member.repo for members in remote.members.values() for member in members]
    newer = filter(remote.names, list(remote.records.files))
    return [repo for repo in dict.fromkeys([*members, *newer]) if remote.records.files.get(repo)]


def recorded_spread(remote: RemoteRound, repos: list[Repo]) -> Spread:
    files = (file for repo in repos for file in list(remote.records.files[repo].values()))
    return max((file.record.spread for file in files), default=Spread())


def unseen_repos(remote: RemoteRound) -> int:
    """How many of the round's repos are hidden from this token, or gone."""
    seen = holders(remote)
    lacking = recorded_spread(remote, seen).repos - len(seen)
    if lacking <= 0:
        return 0
    # Of a repo that has left the manifest, the others have taken over the records.
    former = {entry.repo for entry in remote.ledger.entries()} | remote.former
    return max(0, lacking - sum(not remote.names(repo) for repo in former))


def spread_with(remote: RemoteRound, repos: list[Repo]) -> Spread:
    """For a record that goes to one of these repos, where the same pass is to write to the others."""
    seen = holders(remote)
    number = len({*seen, *repos})
    return Spread(recorded_spread(remote, seen).version, number) if number > 1 else Spread()


def untold(remote: RemoteRound, *, gives_up_unseen: bool) -> dict[Repo, Spread]:
    """What each repo has yet to record. Repos are given up only by a token that would see them."""
    seen = holders(remote)
    version = recorded_spread(remote, seen).version
    if gives_up_unseen and unseen_repos(remote):
        identity = remote.hub.identity()
        version += all(identity.could_see(repo.id) for repo, head in remote.heads.items() if not head)
    due = {}
    for place, repo in enumerate(seen, start=1):
        wanted, told = Spread(version, min(place + 1, len(seen))), recorded_spread(remote, [repo])
        if told < wanted and (wanted.repos > 1 or told.repos > 1):
            due[repo] = wanted
    return due
