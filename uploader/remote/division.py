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
    return max((file.outline.spread for file in files), default=Spread())


def _former(remote: RemoteRound, seen: list[Repo]) -> set[Repo]:
    """Repos that have left the manifest, and whose records the others have taken over. They come first."""
    records = (file.outline for repo in seen for file in list(remote.records.files[repo].values()))
    named_by_entries = {entry.repo for record in records for entry in record.entries}
    return {repo for repo in named_by_entries if not remote.names(repo) and repo not in remote.scratch}


def unseen_repos(remote: RemoteRound) -> int:
    """How many of the round's repos are hidden from this token, gone, or unknown to this manifest."""
    seen = holders(remote)
    lacking = recorded_spread(remote, seen).repos - len(seen)
    return max(0, lacking - len(_former(remote, seen))) if lacking > 0 else 0


def spread_with(remote: RemoteRound, repo: Repo) -> Spread:
    """For a record that goes to this repo. No repo is counted ahead, since its commit may never come."""
    if repo in remote.scratch:
        return Spread()
    seen = holders(remote)
    number = len({*seen, repo})
    return Spread(recorded_spread(remote, seen).version, number) if number > 1 else Spread()


def untold(remote: RemoteRound, *, gives_up_unseen: bool) -> dict[Repo, Spread]:
    """What each repo has yet to record. Repos are given up only by a token that would see them."""
    seen = holders(remote)
    version, former = recorded_spread(remote, seen).version, len(_former(remote, seen))
    if gives_up_unseen and unseen_repos(remote):
        identity = remote.hub.identity()
        missing = (repo for repo, head in remote.heads.items() if not head and repo not in remote.scratch)
        version += all(identity.could_see(repo.id) for repo in missing)
    due = {}
    for place, repo in enumerate(seen, start=1):
        wanted, told = Spread(version, former + min(place + 1, len(seen))), recorded_spread(remote, [repo])
        if told < wanted and (wanted.repos > 1 or told.repos > 1):
            due[repo] = wanted
    return due
