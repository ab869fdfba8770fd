"""A round's attempts as people read them: what became of each, and what made it."""

from dataclasses import dataclass, replace
from operator import attrgetter

from uploader.formats.attempts import Attempt, last_notes
from uploader.formats.provenance import Provenance, UsedInput
from uploader.round.model import RecordedRound

REPLACED = "replaced"


@dataclass(frozen=True)
class InputRow:
    """A public repo tells only the `name` and the `digest`."""

    name: str
    digest: str
    source: str | None
    round: str | None
    files: int
    size: int


@dataclass(frozen=True)
class AttemptRow:
    """What is not recorded is None, or empty."""

    id: str
    job: str | None
    state: str
    started: str | None
    ended: str | None
    commit: str | None
    dirty: bool | None
    command: str | None
    host: str | None
    gpus: list[str]
    versions: dict[str, str]
    inputs: list[InputRow]


def attempt_rows(round: RecordedRound) -> list[AttemptRow]:
    """The earliest first."""
    rows = (_row(round, note) for note in round.ledger.attempts.latest.values() if note.id)
    return sorted(rows, key=lambda row: (row.started or "", row.id))


def provenance_of(round: RecordedRound, note: Attempt) -> Provenance:
    """If its last note is in a public repo, an earlier one in a private repo may tell more."""
    notes = (each for record in round.ledger.records for each in record.attempts if each.id == note.id)
    if note.provenance.host or not (fuller := last_notes(each for each in notes if each.provenance.host)):
        return note.provenance
    return replace(fuller[note.id].provenance.using(note.provenance.inputs), noted=note.provenance.noted)


def used_inputs(round: RecordedRound) -> list[UsedInput]:
    """Those of the attempts that count, the latest last."""
    made = sorted((provenance_of(round, attempt) for attempt in round.attempts), key=attrgetter("noted"))
    return [each for provenance in made for each in provenance.inputs]


def _row(round: RecordedRound, note: Attempt) -> AttemptRow:
    made, state = provenance_of(round, note), _state(round, note)
    return AttemptRow(
        id=note.id,
        job=note.job or None,
        state=state,
        started=made.started or None,
        ended=made.noted or None if state != "open" else None,
        commit=made.commit or None,
        dirty=made.dirty if made.commit else None,
        command=made.command or None,
        host=made.host or None,
        gpus=list(made.gpus),
        versions=dict(made.versions),
        inputs=[
            InputRow(i.name, i.digest, i.source or None, i.round or None, i.files, i.size)
            for i in made.inputs
        ],
    )


def _state(round: RecordedRound, note: Attempt) -> str:
    attempts = round.ledger.attempts
    if note.id in attempts.replaced:
        return REPLACED
    if note.id not in attempts.live:
        return "continued" if note.id in attempts.continued else "withdrawn"
    if round.failures(note):
        return "failed"
    return "finished" if round.is_finished(note) else "open"
