"""Finds out which repos of a chain exist, and which may not be written to."""

import itertools
from typing import NamedTuple

from uploader.formats.blobs import Repo
from uploader.hub.client import Hub
from uploader.hub.messages import Head
from uploader.manifest.model import Chain, RepoSpec
from uploader.threads import in_parallel


class ChainRepo(NamedTuple):
    """One repo of a chain. `head` is None where it is missing; `number` is what `{n}` stands for."""

    repo: Repo
    spec: RepoSpec
    number: int | None
    head: Head | None

    @property
    def is_private(self) -> bool:
        return self.head.private if self.head else self.spec.private is not False


def numbered(chain: Chain, spec: RepoSpec, number: int) -> ChainRepo:
    return ChainRepo(Repo(spec.id.replace("{n}", str(number)), chain.type), spec, number, None)


def discover(hub: Hub, chain: Chain) -> list[ChainRepo]:
    """Along `{n}`, the first repo that is missing is the last one listed."""

    def members_of(spec: RepoSpec) -> list[ChainRepo]:
        if not spec.is_numbered:
            repo = Repo(spec.id, chain.type)
            return [ChainRepo(repo, spec, None, hub.head(repo))]
        members: list[ChainRepo] = []
        for number in itertools.count(2):
            member = numbered(chain, spec, number)
            members.append(member._replace(head=hub.head(member.repo)))
            if not members[-1].head:
                break
        return members

    unique: dict[str, ChainRepo] = {}
    for member in itertools.chain.from_iterable(in_parallel(members_of, chain.repos)):
        unique.setdefault(member.repo.id.lower(), member)
    return list(unique.values())


def exposure(member: ChainRepo, first: ChainRepo) -> str | None:
    """Why writing to this repo could publish what is meant to be private."""
    if member.is_private:
        return None
    if member.spec.private:
        return (
            f"{member.repo.id} is marked `private: true`, but is public. Make it private, "
            "or correct the manifest."
        )
    if member.repo == first.repo:
        return None
    if first.is_private or first.spec.private:
        return (
            f"{member.repo.id} is a public overflow of {first.repo.id}, which is private"
            f"{'' if first.head else ' once it is created'}. Make it private, or take it out of the chain."
        )
    return None
