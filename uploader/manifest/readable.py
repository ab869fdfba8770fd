"""Makes up a manifest for a reader who has only a round's address, or a resolved manifest."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from uploader.errors import UploaderError, usage_error
from uploader.formats.provenance import RecordedChain
from uploader.formats.resolved import DamagedResolved, parse
from uploader.manifest.addresses import Address, is_address, parse_address
from uploader.manifest.build import scratch_of
from uploader.manifest.load import Loader, ManifestSource, load_manifest
from uploader.manifest.model import Manifest, ManifestKind
from uploader.manifest.params import Params
from uploader.manifest.repo_ids import RepoIdError
from uploader.problems import ExitCode, Problem

_HEAD_BYTES = 2**16


def load_readable(source: ManifestSource, params: Params | None = None) -> Manifest:
    """For a command that only reads. One for an address has to be `located` on the Hub yet."""
    if not (made_up := stand_in_for(source)):
        return load_manifest(source, params)
    if params:
        raise usage_error("--set goes with a manifest. An address or a resolved manifest names one round.")
    return made_up


def stand_in_for(source: ManifestSource) -> Manifest | None:
    """None for what may be a manifest."""
    if isinstance(source, Mapping):
        return None
    text = os.fspath(source)
    if is_address(text):
        return of_address(_round_address(text))
    return _of_resolved(Path(text).absolute()) if is_resolved(text) else None


def is_resolved(path: str) -> bool:
    if not path.endswith(".json") or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            return path.endswith(".resolved.json") or b'"manifest_sha256"' in file.read(_HEAD_BYTES)
    except OSError:
        return False  # It is read as a manifest next, which says why it cannot be.


def of_address(address: Address, chains: Iterable[RecordedChain] = ()) -> Manifest:
    """Its first chain is the one that has the address's repo."""
    own = RecordedChain(address.repo.type, (address.repo.id,))
    every = list(dict.fromkeys(chains))
    first = next(
        (c for c in every if c.type == own.type and address.repo.id.lower() in map(str.lower, c.repos)), own
    )
    return _made_up(
        address.path, [first, *(chain for chain in every if chain != first)], ManifestKind.ADDRESS
    )


def address_of(manifest: Manifest) -> Address:
    return Address((manifest.used_chains or manifest.chains)[0].first, manifest.round)


def recorded_chains(manifest: Manifest) -> tuple[RecordedChain, ...]:
    """For its notes."""
    return tuple(
        RecordedChain(
            type=chain.type,
            repos=tuple(spec.id for spec in chain.repos),
            public=len(list(takewhile(lambda spec: spec.private is False, chain.repos))),
            scratch=chain.scratch.id if chain.scratch else "",
        )
        for chain in manifest.used_chains
    )


def _round_address(text: str) -> Address:
    try:
        address = parse_address(text)
    except RepoIdError as error:
        raise usage_error(f"{error}.") from None
    if address.revision or not address.path or "/" in address.path:
        raise usage_error(
            "a round's address is its repo and its name, as in hf://datasets/lab/data/sweep_12. For a part "
            "of it use --only, and for an earlier state its resolved manifest."
        )
    return address


def _of_resolved(path: Path) -> Manifest:
    try:
        with open(path, "rb") as file:
            summary, repos = parse(
                file, lambda rows: {(row.repo_type or "", row.repo) for row in rows if row.repo}
            )
            digest = hashlib.sha256(ascii((path, os.fstat(file.fileno()))).encode()).hexdigest()
    except (OSError, DamagedResolved) as error:
        message = f"cannot be read as a resolved manifest ({error}). Name the round's manifest or address."
        raise UploaderError.of(Problem("resolved", message, ExitCode.INVALID, str(path))) from error
    if not repos:
        message = "places no file on the Hub. Name the round's manifest or address."
        raise UploaderError.of(Problem("no-records", message, ExitCode.HUB_MISMATCH, str(path)))
    chains = [RecordedChain(kind, (repo_id,)) for kind, repo_id in sorted(repos)]
    manifest = _made_up(summary.round, chains, ManifestKind.RESOLVED)
    return replace(manifest, frozen_by=path, sha256=digest)


def _made_up(name: str, chains: list[RecordedChain], kind: ManifestKind) -> Manifest:
    """The name may have any character, so it is put in afterwards."""
    repos = {
        f"repo{number}": {"id": first, "type": chain.type} | ({"overflow": overflow} if overflow else {})
        for number, chain in enumerate(chains)
        for first, *overflow in [chain.repos]
    }
    keys = {
        "version": 1,
        "round": "round",
        "repos": repos,
        "scratch": False,
        "artifacts": [{"name": "recorded", "repo": "repo0", "files": "**", "count": {"min": 0}}],
    }
    manifest = Loader().load(keys)
    with_scratch = [
        replace(chain, scratch=scratch_of(chain, recorded.scratch))
        for chain, recorded in zip(manifest.chains, chains, strict=True)
    ]
    return replace(
        manifest,
        round=name,
        kind=kind,
        chains=tuple(with_scratch) if kind is ManifestKind.ADDRESS else manifest.chains,
    )
