"""Tells which artifacts can collide on the Hub.

A chain is a repo and its overflow. Chains that share a repo form a family, within which a path in the repo
names one file.
"""

import re

from uploader.formats.blobs import Repo
from uploader.manifest.model import Chain, Manifest, RepoSpec


def _stands_for(spec: RepoSpec, repo_id: str) -> bool:
    pattern = re.escape(spec.id).replace(re.escape("{n}"), r"(\d+|\{n\})")
    return re.fullmatch(pattern, repo_id, re.IGNORECASE) is not None


def spec_of(chain: Chain, repo: Repo) -> RepoSpec | None:
    """The entry of a chain that stands for a repo."""
    specs = chain.repos if chain.type == repo.type else ()
    return next((spec for spec in specs if _stands_for(spec, repo.id)), None)


def _share_a_repo(one: Chain, other: Chain) -> bool:
    pairs = ((a, b) for a in one.repos for b in other.repos)
    return one.type == other.type and any(_stands_for(a, b.id) or _stands_for(b, a.id) for a, b in pairs)


class Families:
    """Names the family of each chain and each repo of a manifest."""

    def __init__(self, manifest: Manifest) -> None:
        self._chains = manifest.chains
        self._of_chain = {chain.key: chain.key for chain in manifest.chains}
        self._of_repo: dict[Repo, str] = {}
        for one in manifest.chains:
            joined = {self._of_chain[other.key] for other in manifest.chains if _share_a_repo(one, other)}
            self._of_chain = {
                key: min(joined) if old in joined else old for key, old in self._of_chain.items()
            }

    @property
    def signature(self) -> str:
        """Equal for manifests whose repos have the same families."""
        return ascii([(chain.key, chain.type, [spec.id for spec in chain.repos]) for chain in self._chains])

    def of_chain(self, chain: Chain) -> str:
        return self._of_chain[chain.key]

    def of_repo(self, repo: Repo) -> str:
        """A repo that the manifest no longer names is a family of its own."""
        if repo not in self._of_repo:
            chains = (chain for chain in self._chains if spec_of(chain, repo))
            self._of_repo[repo] = next((self.of_chain(chain) for chain in chains), f"{repo.type}:{repo.id}")
        return self._of_repo[repo]
