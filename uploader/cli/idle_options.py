"""The idle-GPU options that `apply` and `watch` share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from uploader.idle.spell import IDLE_PERCENT, IdleSettings

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS = (
    ("interval", float, "SECONDS", "Time between samples of the GPUs."),
    (
        "idle_after",
        float,
        "SECONDS",
        f"Escalate once all GPUs are at or below {IDLE_PERCENT}% for this long.",
    ),
    ("min_gpus", int, "N", "Escalate only on a pod with at least this many GPUs."),
    ("gpu_price", float, "USD_PER_POD_HOUR", "What the whole pod costs, to report the money burnt."),
    ("notify_cmd", str, "CMD", "Run this, with no shell, with the message as its last argument."),
)


def idle_options(command: F) -> F:
    """Add the options; the command receives them under the names of `IdleSettings`' fields."""
    for name, kind, metavar, description in reversed(_OPTIONS):
        command = click.option(
            "--" + name.replace("_", "-"),
            type=kind,
            metavar=metavar,
            default=getattr(IdleSettings, name),
            show_default=True,
            envvar=f"UPLOADER_{name.upper()}",
            show_envvar=True,
            help=description,
        )(command)
    return command
