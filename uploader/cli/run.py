"""`uploader run`."""

import shutil
import sys
from contextlib import redirect_stdout
from typing import Any

import click

from uploader.cli import options
from uploader.cli.apply import show_pass
from uploader.cli.results import show_and_exit
from uploader.commands.run import RunResult, run


@click.command(
    "run",
    epilog=options.example(
        'uploader run artifacts.yaml --resume --release "runpodctl pod delete $POD" -- python train.py'
    ),
)
@options.manifest
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND...")
@options.params
@options.root
@options.resolved
@options.partial
@options.attempts
@click.option("--resume", is_flag=True, help="Continue an unfinished attempt: first restore its files.")
@click.option(
    "--resume-only",
    type=options.NAME,
    multiple=True,
    metavar="GLOB",
    help="Like --resume, for just these files. Repeatable.",
)
@options.schedule
@click.option("--release", metavar="CMD", help="Run this, with no shell, if the run is about to exit 0.")
@click.option(
    "--release-on-failure", is_flag=True, help="Also if the command failed and its outputs are safe."
)
@options.hub
@options.idle
@options.as_json
def command(as_json: bool, **given: Any) -> None:
    """Run a job, and keep its outputs safe while it runs.

    Exit 0 means that the command succeeded and the pod may be deleted; 8, that it failed, with its outputs
    safe. Stdout is the command's alone, unless --json adds a last line.
    """

    if shutil.which(given["manifest"]) and not shutil.which(given["command"][0]):
        raise click.UsageError("name the manifest before the `--`: uploader run artifacts.yaml -- COMMAND")

    def call() -> RunResult:
        try:
            return run(**given)
        finally:
            if as_json:
                click.echo()  # The command may not have ended its last line.

    show_and_exit([call], _show, as_json)


def _show(result: RunResult) -> None:
    with redirect_stdout(sys.stderr):
        show_pass(result)
