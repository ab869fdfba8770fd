"""`uploader close`."""

from typing import Any

import click

from uploader.cli import options
from uploader.cli.results import say_ending, show_and_exit
from uploader.commands.close import close


@click.command("close", epilog=options.example('uploader close artifacts.yaml --reason "seed 3 diverged"'))
@options.manifest
@options.params
@options.reason
@options.resolved
@options.hub
@options.as_json
def command(as_json: bool, **given: Any) -> None:
    """Accept a round as it is on the Hub.

    Its failures are lifted, and what is missing is no longer judged. Any later file reopens it.
    """
    show_and_exit([lambda: close(**given)], say_ending, as_json)
