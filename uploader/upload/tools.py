"""What the steps of one `apply` work with."""

from dataclasses import dataclass, field
from pathlib import Path

from uploader.disk.hasher import Hasher
from uploader.disk.lock import RoundLock
from uploader.disk.watchdog import Watchdog
from uploader.progress import Progress
from uploader.remote.round import RemoteRound
from uploader.verdict.fates import Delivery


@dataclass(frozen=True)
class ApplyOptions:
    keep_going: bool
    overwrite: bool
    delete: bool


@dataclass(frozen=True)
class Tools:
    """`scratch` takes files that have to be downloaded in order to move."""

    remote: RemoteRound
    hasher: Hasher
    watchdog: Watchdog
    turn: RoundLock
    progress: Progress
    scratch: Path
    switches: ApplyOptions
    delivery: Delivery = field(default_factory=Delivery)
