"""`uploader report`."""

from typing import Any

import click

from uploader.cli import options
from uploader.cli.output import say, say_problems
from uploader.cli.results import show_and_exit
from uploader.commands.report import ReportResult, report


@click.command("report", epilog=options.example("uploader report artifacts.yaml >> results.md"))
@options.manifest
@options.params
@options.resolved
@options.hub
@options.as_json
def command(as_json: bool, **given: Any) -> None:
    """Print a Markdown summary for the round's write-up."""
    show_and_exit([lambda: report(**given)], _show, as_json)


def _show(result: ReportResult) -> None:
    if result.markdown:
        say(result.markdown.rstrip("\n"))
    say_problems([*result.warnings, *result.problems], err=True)
