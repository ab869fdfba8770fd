"""Who sends, and on what terms."""

from typing import NamedTuple

from uploader.formats.attempts import Attempt, Origin
from uploader.index.ledger import Ledger
from uploader.round.ownership import Ownership
from uploader.upload.scratch_use import Diversion


class Writer(NamedTuple):
    """A pass whose `origin` is provisional confirms nothing, and none
    confirms a file that is `still_open`.

    With no `attempt` it is a guest: it has only bytes that are recorded, and sends those that the Hub has
    lost. Only a pass in mid-run has a `diversion` to scratch. A new version outnumbers any `unseen_versions`.
    """

    attempt: Attempt | None
    origin: Origin
    overwrite: bool = False
    still_open: frozenset[str] = frozenset()
    diversion: Diversion | None = None
    unseen_versions: int = 0

    def origin_of(self, path: str) -> Origin:
        return self.origin._replace(is_provisional=True) if path in self.still_open else self.origin

    def ownership(self, ledger: Ledger) -> Ownership | None:
        return Ownership(ledger, self.attempt) if self.attempt else None

    def origin_for(self, path: str, ledger: Ledger, ownership: Ownership | None) -> Origin:
        """What follows a confirmed version is confirmed too: the job must not take that one away with it."""
        origin = self.origin_of(path)
        claim = ownership.claim(path) if ownership else ledger.current.get(path)
        if claim and not ownership:
            return claim.origin
        if claim and origin.is_provisional and not claim.origin.is_provisional:
            return origin._replace(is_provisional=False)
        return origin
