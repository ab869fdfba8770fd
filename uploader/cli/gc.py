"""`uploader gc`."""

from typing import Any

import click

from uploader.cli import options
from uploader.cli.output import LISTED_PER_KIND, say, say_table
from uploader.cli.results import say_ending, show_and_exit
from uploader.commands.defaults import OLDER_THAN_DAYS
from uploader.commands.gc import GcResult, RepoStorage, RoundStorage, gc
from uploader.text import counted, human_size


@click.command("gc", epilog=options.example("uploader gc experiments/ --older-than 30 --yes"))
@click.argument("paths", nargs=-1, type=options.MANIFEST, metavar="[PATH]...")
@click.option(
    "--older-than",
    type=float,
    default=OLDER_THAN_DAYS,
    show_default=True,
    metavar="DAYS",
    help="Free only what left its round longer ago than this.",
)
@click.option("--yes", is_flag=True, help="Really do it, for good. Without this, nothing is changed.")
@options.params
@options.hub
@options.as_json
def command(as_json: bool, **given: Any) -> None:
    """Show what fills the quota, and free what rounds have given up.

    A PATH is a folder of manifests, a manifest or a round's name, as for `status`. Only large files that
    uploader recorded for those rounds are freed, and only if nothing else uses them.
    """
    show_and_exit([lambda: gc(**given)], _show, as_json)


def _show(result: GcResult) -> None:
    head = ("repo", "type", "stored", "live", "freeable", "other")
    say_table([head, *map(_repo_cells, result.repos)], right=(2, 3, 4, 5))
    rounds = [row for row in result.rounds if row.live or row.dead]
    rounds.sort(key=lambda row: (-row.freeable, -row.live - row.dead))
    if rounds:
        say()
        say_table(
            [("round", "live", "dead", "freeable"), *map(_round_cells, rounds[:LISTED_PER_KIND])], (1, 2, 3)
        )
        if (more := len(rounds) - LISTED_PER_KIND) > 0:
            say(f"... and {counted(more, 'smaller round')}; JSON output lists them all")
        say()
    say(_summary(result))
    say_ending(result)


def _summary(result: GcResult) -> str:
    freeable = sum(repo.freeable for repo in result.repos)
    if result.problems and not freeable:
        return "nothing was freed, since not all could be read."
    if result.dry_run and freeable:
        return f"dry run: {human_size(freeable)} can be freed. Pass --yes to do it, which cannot be undone."
    if freeable:
        return f"freed for certain: {human_size(result.freed)} of {human_size(freeable)}."
    if any(row.dead for row in result.rounds):
        return (
            "nothing can be freed. What is dead is younger than --older-than, is named by another round, or "
            "is of a round with no manifest here."
        )
    return "nothing can be freed."


def _repo_cells(row: RepoStorage) -> tuple[str, ...]:
    return row.id, row.type, *map(human_size, (row.stored, row.live, row.freeable, row.other))


def _round_cells(row: RoundStorage) -> tuple[str, ...]:
    freeable = human_size(row.freeable) if row.manifest else "no manifest"
    return row.round, human_size(row.live), human_size(row.dead), freeable
