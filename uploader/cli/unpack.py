"""`uploader unpack`."""

from typing import Any

import click

from uploader.cli import options
from uploader.cli.fetch import show_restored
from uploader.cli.results import show_and_exit
from uploader.commands.unpack import unpack


@click.command("unpack", epilog=options.example("uploader unpack lab/data judge_sweep --to judge_sweep"))
@options.prefix
@options.destination
@options.hub
@options.as_json
def command(as_json: bool, **given: Any) -> None:
    """Restore a prefix, packed or not, with no manifest.

    It reads one repo, and fails where the records show that the round has files in others. `fetch` reads all.
    """
    show_and_exit([lambda: unpack(**given)], show_restored, as_json)
