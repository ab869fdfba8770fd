"""Arguments and options that several commands share."""

import os
from collections.abc import Callable
from typing import Any, TypeVar

import click

from uploader.cli.results import unusable_path
from uploader.commands.defaults import EVERY, GRACE, RETRY_BUDGET, SETTLE, STALL_TIMEOUT
from uploader.errors import UploaderError
from uploader.idle.spell import IDLE_PERCENT, IdleSettings
from uploader.paths import from_os, is_utf8
from uploader.text import printable

F = TypeVar("F", bound=Callable[..., Any])


class _Path(click.Path):
    """Refuses only a path that the system cannot look up. The command judges the rest, with its own codes."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        path: str = os.path.expanduser(value)
        try:
            os.stat(os.path.abspath(path))
        except OSError as error:
            if message := unusable_path(error):
                self.fail(printable(message), param, ctx)
        # As in a shell, ~name is just a name where there is no such user.
        return os.path.abspath(path) if path.startswith("~") else str(value)


def _path_on_the_hub(value: str) -> str:
    if not is_utf8(path := from_os(value)):
        raise click.BadParameter("it is not valid UTF-8, as every path on the Hub is. Check its spelling.")
    return path


def _parsed_settings(context: click.Context, option: click.Parameter, settings: tuple[str, ...]) -> Any:
    from uploader.manifest.params import parse_settings  # slow to import, and `watch` needs no manifest

    try:
        return parse_settings(settings)
    except UploaderError as error:
        raise click.UsageError(str(error)) from error


FILE = _Path(readable=False)
# A manifest that cannot be read is an invalid one, which has an exit code of its own.
MANIFEST = click.Path(readable=False)
# For what is compared with a round's paths or names, which are UTF-8 in any locale.
NAME = from_os


def _together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _setting(name: str, kind: type, default: object, metavar: str, description: str) -> Callable[[F], F]:
    """An option that is also read from the environment, so that a pod can set it once for every command."""
    return click.option(
        f"--{name}",
        type=kind,
        default=default,
        metavar=metavar,
        envvar="UPLOADER_" + name.upper().replace("-", "_"),
        show_default=True,
        show_envvar=True,
        help=description,
    )


manifest = click.argument("manifest", type=MANIFEST)
manifests = click.argument("manifests", nargs=-1, required=True, type=MANIFEST, metavar="MANIFEST...")
params = click.option(
    "--set",
    "params",
    type=NAME,
    multiple=True,
    callback=_parsed_settings,
    metavar="NAME=VALUE",
    help="Give one of the manifest's `params` its value. Repeatable.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, on failure too.")
root = click.option(
    "--root",
    type=FILE,
    multiple=True,
    metavar="[NAME=]DIR",
    help="Take the outputs from here, not from the manifest's root. Repeat it for several roots.",
)
resolved = click.option(
    "--resolved", type=FILE, metavar="FILE", help="The resolved manifest, if not beside the manifest."
)
listing = click.option(
    "--outroot-listing",
    type=click.Path(readable=False, allow_dash=True),
    metavar="FILE",
    help="The output of `find ROOT -type f` or of sha256sum, in place of the disk; - is stdin.",
)
selection = _together(
    click.option(
        "--only", type=NAME, multiple=True, metavar="GLOB", help="Just the files that match. Repeatable."
    ),
    click.option(
        "--artifact", type=NAME, multiple=True, metavar="NAME", help="Just this artifact's files. Repeatable."
    ),
)
partial = _together(
    click.option(
        "--partial", is_flag=True, help="Other machines or later phases hold the rest of the round."
    ),
    click.option(
        "--require",
        type=NAME,
        multiple=True,
        metavar="NAME",
        help="Like --partial, but this artifact must be whole.",
    ),
)
attempts = _together(
    click.option("--job", type=NAME, metavar="NAME", help="Like --partial, and names this pod's share."),
    click.option("--take-over", is_flag=True, help="Continue an earlier attempt that would be refused."),
    click.option("--fresh", is_flag=True, help="Replace the files of earlier attempts."),
)
restoring = _together(
    click.option("--overwrite", is_flag=True, help="Replace local files that have other bytes."),
    click.option("--unfinished", is_flag=True, help="Accept a round that is not whole."),
)
destination = _together(
    click.option("--to", required=True, type=FILE, metavar="DIR", help="Where to restore the files."),
    restoring,
)
reason = click.option(
    "--reason", type=NAME, required=True, metavar="TEXT", help="Why. It goes into the records on the Hub."
)
prefix = _together(
    click.argument("repo"),
    click.argument("prefix", type=_path_on_the_hub),
    click.option(
        "--type",
        type=click.Choice(["dataset", "model", "bucket"], case_sensitive=False),
        default="dataset",
        show_default=True,
        help="The repo's type.",
    ),
)
hub = _together(
    click.option(
        "--sandbox", type=FILE, metavar="DIR", help="Rehearse against an embedded Hub that stores in DIR."
    ),
    _setting(
        "retry-budget", float, RETRY_BUDGET, "SECONDS", "How long to go on without progress before exit 5."
    ),
    _setting(
        "stall-timeout",
        float,
        STALL_TIMEOUT,
        "SECONDS",
        "How long one request or transfer may make no progress.",
    ),
)
settle = _setting("settle", float, SETTLE, "SECONDS", "How long a file has to lie unchanged in mid-run.")
schedule = _together(
    _setting("every", float, EVERY, "SECONDS", "Time between passes while the command runs."),
    settle,
    _setting(
        "grace", float, GRACE, "SECONDS", "How long to go on after a signal, or wait for leftover children."
    ),
)
idle = _together(
    _setting("interval", float, IdleSettings.interval, "SECONDS", "Time between samples of the GPUs."),
    _setting(
        "idle-after",
        float,
        IdleSettings.idle_after,
        "SECONDS",
        f"Escalate once all GPUs are at or below {IDLE_PERCENT}% for this long.",
    ),
    _setting(
        "min-gpus", int, IdleSettings.min_gpus, "N", "Escalate only on a pod with at least this many GPUs."
    ),
    _setting(
        "gpu-price", float, None, "USD_PER_POD_HOUR", "What the whole pod costs, to report the money burnt."
    ),
    _setting(
        "notify-cmd", str, None, "CMD", "Run this, with no shell, with the message as its last argument."
    ),
)


def example(*lines: str) -> str:
    """The end of a command's help."""
    return "\b\nExample:\n" + "".join(f"  {line}\n" for line in lines)
