"""Proves, after a deletion, what has gone from a repo and what has stayed."""

from collections.abc import Iterator

from uploader.hub.client import Hub
from uploader.problems import ExitCode, Problem
from uploader.quota.inventory import Inventory
from uploader.text import counted


def aftermath(
    hub: Hub, inventory: Inventory, condemned: set[str], live: set[str]
) -> tuple[int, list[Problem]]:
    """The bytes that were freed, by a new listing; and what is not as it should be."""
    stored = {each.sha256 for each in inventory.destination.storage.objects()}
    in_use = inventory.in_use_at(hub.require(inventory.repo))
    freed = inventory.size_of(condemned - stored)
    return freed, list(_problems(inventory, (condemned & stored) - in_use, live - stored, in_use - stored))


def _problems(inventory: Inventory, left: set[str], gone: set[str], taken: set[str]) -> Iterator[Problem]:
    repo = inventory.repo.id
    if left:
        message = (
            f"{repo} still lists {counted(len(left), 'object')} that it was to delete. Run this again later."
        )
        yield Problem("not-freed", message, ExitCode.HUB_FAILING)
    if gone:
        message = (
            f"{repo} no longer lists {counted(len(gone), 'object')} that gc did not delete, such as "
            f"{min(gone)}. Keep every copy, and run `uploader verify` on its rounds."
        )
        yield Problem("not-on-hub", message, ExitCode.HUB_MISMATCH)
    for sha256 in sorted(taken):
        message = (
            f"was put into {repo} while its content was being deleted. Upload it again; uploader's own pass "
            "has failed for it, and sends it when it is repeated."
        )
        yield Problem("not-on-hub", message, ExitCode.HUB_MISMATCH, inventory.used_since[sha256])
