"""`uploader locate`."""

from typing import Any

import click

from uploader.cli import options
from uploader.cli.output import say_problems
from uploader.cli.results import show_and_exit
from uploader.commands.locate import LocateResult, locate
from uploader.formats.resolved import UPLOADED
from uploader.text import counted, one_line, printable


@click.command("locate", epilog=options.example("uploader locate artifacts.yaml '*/adapter/*.safetensors'"))
@options.manifest
@options.params
@click.argument("glob", type=options.NAME)
@options.resolved
@options.hub
@options.as_json
def command(as_json: bool, **given: Any) -> None:
    """Say where the files that match GLOB are.

    GLOB is matched with paths under the root and in the repo, and may be a SHA-256. A line has path, repo,
    commit, URL and any note, separated by tabs. MANIFEST may be a folder of manifests: each line then
    starts with its round.
    """
    show_and_exit([lambda: locate(**given)], _show, as_json)


def _show(result: LocateResult) -> None:
    for location in result.files:
        file = location.file
        notes = [] if file.status == UPLOADED else [file.status, *filter(None, [file.reason])]
        if file.pack:
            notes.append(f"packed: {file.pack.length} bytes from offset {file.pack.offset}")
        if file.parts:
            notes.append(f"split: {counted(len(file.parts), 'part')}")
        fields = [
            *([] if result.round else [location.round]),
            file.path,
            file.repo or "-",
            file.revision or "-",
            location.url or "-",
            *filter(None, ["; ".join(notes)]),
        ]
        click.echo("\t".join(printable(one_line(field)) for field in fields))
    say_problems([*result.warnings, *result.problems], err=True)
