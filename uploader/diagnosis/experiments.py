"""A guess about the Hub, and the trying of it."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from uploader.errors import UploaderError
from uploader.hub.failures import HubFailure, Kind
from uploader.problems import ExitCode, Problem
from uploader.text import without_secrets

Bench = TypeVar("Bench")
# These say that the experiment could not be made, and nothing about the guess.
_NO_ANSWER = (Kind.GAVE_UP, Kind.STOPPED, Kind.TOKEN, Kind.ACCOUNT, Kind.SETUP, Kind.BUG)


@dataclass(frozen=True)
class Guess:
    """An assumption about the Hub, and how it fared.

    `held` is None where it could not be tried. `seen` is what happened, unless it held.
    """

    name: str
    claim: str
    held: bool | None
    seen: str = ""

    def to_json(self) -> dict[str, Any]:
        return {"name": self.name, "claim": self.claim, "held": self.held, "seen": self.seen}


class NotHeld(Exception):
    """The text is what the Hub did instead."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise NotHeld(otherwise)


@dataclass(frozen=True)
class Experiment(Generic[Bench]):
    """How a guess is tried. `otherwise` is what follows if it is false.

    With `is_needed`, uploader cannot be trusted on a Hub where the claim is false.
    """

    name: str
    claim: str
    otherwise: str
    run: Callable[[Bench], None]
    is_needed: bool = False


def outcomes(
    experiments: Iterable[Experiment[Bench]], bench: Bench
) -> Iterator[tuple[Guess, Problem | None]]:
    """Each guess, with the finding if it did not hold."""
    for experiment in experiments:
        try:
            experiment.run(bench)
        except (NotHeld, HubFailure, UploaderError) as error:
            if isinstance(error, HubFailure) and error.kind in _NO_ANSWER:
                raise
            seen = without_secrets(str(error))
            message = (
                f"not held: {experiment.claim} ({seen}). {experiment.otherwise}. "
                "Put this output into a bug report on uploader."
            )
            code = ExitCode.HUB_REFUSES if experiment.is_needed else ExitCode.OK
            yield Guess(experiment.name, experiment.claim, False, seen), Problem("guess", message, code)
        else:
            yield Guess(experiment.name, experiment.claim, True), None
