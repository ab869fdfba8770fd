"""`uploader init`."""

from functools import partial

import click

from uploader.cli import options
from uploader.cli.output import say, say_problems
from uploader.cli.results import show_and_exit
from uploader.commands.init import InitResult, init
from uploader.errors import Result
from uploader.text import one_line


@click.command(
    "init",
    epilog=options.example(
        "uploader init /workspace/out --round sweep_12 --repo lab/data -o manifests/sweep_12/artifacts.yaml"
    ),
)
@click.argument("directories", nargs=-1, type=options.FILE, metavar="[DIR]...")
@click.option(
    "--round", "round_name", metavar="NAME", help="The round's name on the Hub. [default: DIR's name]"
)
@click.option(
    "--root", type=options.FILE, metavar="DIR", help="Where the job will write. [default: DIR, or ./out]"
)
@click.option("--repo", metavar="REPO", help="The dataset repo, as namespace/name or its URL.")
@click.option("--model-repo", metavar="REPO", help="The repo for model folders. [default: <repo>-models]")
@click.option("-o", "--output", type=options.FILE, help="Write the draft to this new file, not to stdout.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
def command(
    directories: tuple[str, ...],
    round_name: str | None,
    root: str | None,
    repo: str | None,
    model_repo: str | None,
    output: str | None,
    as_json: bool,
) -> None:
    """Draft a manifest from the outputs in DIR.

    Several folders become several roots. Without DIR, it writes a starter that takes all that the job writes.
    """
    output = None if output == "-" else output
    call = partial(
        init, directories, root=root, round=round_name, repo=repo, model_repo=model_repo, output=output
    )
    show_and_exit([call], _show, as_json)


def _show(result: Result) -> None:
    # Stdout may be the manifest itself.
    say_problems([*result.problems, *result.warnings], err=True)
    if isinstance(result, InitResult):
        say(f"wrote {one_line(str(result.path))}" if result.path else result.text.rstrip("\n"))
