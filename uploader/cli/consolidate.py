"""`uploader consolidate`."""

from typing import Any

import click

from uploader.cli import options
from uploader.cli.output import say
from uploader.cli.results import say_ending, show_and_exit
from uploader.commands.consolidate import ConsolidateResult, consolidate
from uploader.commands.defaults import COMMITS_PER_HOUR
from uploader.text import counted, human_duration


@click.command("consolidate", epilog=options.example("uploader consolidate lab/data judge_sweep --yes"))
@options.prefix
@click.option("--yes", is_flag=True, help="Really do it. Without this, nothing is changed.")
@click.option(
    "--commits-per-hour",
    type=int,
    default=COMMITS_PER_HOUR,
    show_default=True,
    metavar="N",
    help="Its share of the account's hourly commits.",
)
@options.hub
@options.as_json
def command(as_json: bool, **given: Any) -> None:
    """Pack a prefix on the Hub, to free file slots in a full repo.

    It works on a repo that is full, and rewrites no history.
    """
    show_and_exit([lambda: consolidate(**given)], _show, as_json)


def _show(result: ConsolidateResult) -> None:
    for reason, number in result.left.items():
        say(f"left alone ({reason}): {number:,}")
    packing = f"{counted(result.packed, 'file')} into {counted(result.shards, 'shard')}"
    if not result.dry_run:
        say(f"packed {packing}, which freed {counted(result.files_won, 'file slot')}")
    elif not result.problems:
        say(f"dry run: packing {packing} frees about {counted(result.files_won, 'file slot')}")
        if result.shards:
            say(f"It takes about {human_duration(result.estimated_seconds)}. Pass --yes to do it.")
    say_ending(result)
