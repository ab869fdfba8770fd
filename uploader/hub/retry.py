"""The one layer that decides whether, and when, a failed call is tried again."""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from uploader.hub.failures import RETRYABLE, HubFailure, Kind
from uploader.hub.messages import Window
from uploader.text import human_duration, one_line

log = logging.getLogger(__name__)

FIRST_WAIT_SECONDS = 0.25
LONGEST_WAIT_SECONDS = 60.0
# More tries would not cure these, and refused commits count toward the hourly limit of the whole fleet.
MOST_TRIES = {Kind.CONTENDED: 12, Kind.CONTENT_MISSING: 4, Kind.UNREACHABLE: 6, Kind.WITHHELD: 4}
# Writers that collide spread their next tries over this many commits' time: enough for some 16 of them.
_FIRST_SPREAD_COMMITS = 12
_SPREAD_GROWTH = 3
_FEW_REQUESTS_LEFT = 32
_ROUNDING_SECONDS = 0.5
_LONGEST_IDLE_TRY_SECONDS = 120.0


class RetryBudget:
    """The time that one piece of work may go on failing. It starts over whenever the work moves.

    A rate limit is waited out `for_limits`, if that is given.
    """

    def __init__(
        self,
        budget: float,
        stopped: threading.Event,
        say: Callable[[str], None],
        for_limits: "RetryBudget | None" = None,
    ) -> None:
        self._budget, self._for_limits = budget, for_limits
        self._stopped = stopped
        self._say = say
        self.renew()

    def renew(self) -> None:
        self._spent = 0.0
        self._resumed_at: float | None = None
        self._tries: Counter[Kind] = Counter()

    def first_wait(self, failure: HubFailure) -> float | None:
        """About how long `wait_out` would take, if this is the first failure and is to be retried."""
        wait = failure.stood_still + (failure.wait or FIRST_WAIT_SECONDS)
        return wait if failure.kind in RETRYABLE and not self._tries and wait < self._budget else None

    def wait_out(self, failure: HubFailure) -> None:
        """Return when it is time for another try."""
        if failure.kind not in RETRYABLE:
            raise failure
        if failure.kind is Kind.RATE_LIMITED and self._for_limits:
            self._for_limits.wait_out(failure)
            return
        # A try that ran for long without stalling was moving data, so it does not count in full.
        tried_for = (
            min(time.monotonic() - self._resumed_at, _LONGEST_IDLE_TRY_SECONDS) if self._resumed_at else 0
        )
        self._spent += max(tried_for, failure.stood_still)
        left = self._budget - self._spent
        self._tries[failure.kind] += 1
        tries = self._tries[failure.kind]
        if failure.wait is not None and failure.wait > left:
            budget = human_duration(self._budget)
            raise _gave_up(
                failure,
                f"the Hub asks to wait {human_duration(failure.wait)}, past the retry budget of {budget}",
            )
        if left <= 0:
            raise _gave_up(failure, f"no progress within the retry budget of {human_duration(self._budget)}")
        if tries >= MOST_TRIES.get(failure.kind, tries + 1):
            if failure.kind is Kind.WITHHELD:
                raise replace(failure, kind=Kind.CONTENT_GONE)
            raise _gave_up(failure, f"gave up after {tries} tries")
        seconds = max(failure.wait or 0, self._backoff(failure, left))
        log.debug(
            "retry %d in %.2f s, after %s: %s", tries, seconds, failure.kind.name, one_line(str(failure))
        )
        self._say(
            f"{str(failure).rstrip('.')}; waiting {human_duration(seconds)} before the next try "
            f"({human_duration(left)} of --retry-budget left)"
        )
        self.sleep(seconds)
        self._spent, self._resumed_at = self._spent + seconds, time.monotonic()

    def _backoff(self, failure: HubFailure, left: float) -> float:
        if failure.kind is Kind.CONTENDED and failure.commit_seconds:
            commits = _FIRST_SPREAD_COMMITS * _SPREAD_GROWTH ** (self._tries[Kind.CONTENDED] - 1)
            spread = min(commits * failure.commit_seconds, 4 * LONGEST_WAIT_SECONDS, left / 2)
            return random.uniform(min(failure.commit_seconds, spread) / 2, spread)
        longest = min(FIRST_WAIT_SECONDS * 2 ** min(self._tries.total() - 1, 16), LONGEST_WAIT_SECONDS)
        return min(longest * random.uniform(0.5, 1), left)

    def sleep(self, seconds: float) -> None:
        if self._stopped.wait(seconds):
            raise HubFailure(Kind.STOPPED, "the run was stopped")


class Pace:
    """Keeps to one of the Hub's limits on requests, which every reply reports."""

    def __init__(self) -> None:
        self._is_low = False
        self._refilled_at = 0.0
        self._single_file = threading.Lock()

    def note(self, window: Window) -> None:
        self._is_low = window.left < _FEW_REQUESTS_LEFT
        if not window.left:
            self._refilled_at = time.monotonic() + window.seconds + _ROUNDING_SECONDS

    @contextmanager
    def admit(self, budget: RetryBudget, *, is_brief: bool) -> Iterator[None]:
        """Near the limit, brief calls go one at a time, so that parallel ones cannot overrun it."""
        with self._single_file if self._is_low and is_brief else nullcontext():
            if (seconds := self._refilled_at - time.monotonic()) > 0:
                budget.wait_out(HubFailure(Kind.RATE_LIMITED, "the Hub's request limit is reached", seconds))
            yield


def commit_seconds(measured: float) -> float:
    """How long a commit is taken to keep a repo busy, given how long our last one took, or 0."""
    return max(measured, 4 * FIRST_WAIT_SECONDS)


def _gave_up(failure: HubFailure, why: str) -> HubFailure:
    return HubFailure(Kind.GAVE_UP, f"{failure.text.rstrip('.')}; {why}", doing=failure.doing)
