"""`uploader watch`."""

from typing import Any

import click

from uploader.cli import options
from uploader.cli.output import say, say_problems
from uploader.cli.results import show_and_exit
from uploader.commands.watch import DEFAULT_CPU_PHASES, watch


@click.command(
    "watch", epilog=options.example("uploader watch run.log --cpu-phase '*upload*,judge' --gpu-price 44 &")
)
@click.argument("log", type=options.FILE)
@click.option(
    "--cpu-phase",
    multiple=True,
    default=DEFAULT_CPU_PHASES,
    show_default=True,
    metavar="GLOB",
    help="Phases that need no GPU. Repeat it, or separate globs with commas.",
)
@options.idle
def command(log: str, **given: Any) -> None:
    """Escalate when GPUs idle in a CPU-only phase.

    Follows LOG, takes its last phase marker (phase=NAME, in square brackets) as the phase, and ends at the
    phase `done`. To escalate, it prints a line, runs --notify-cmd, and pushes to Telegram if
    TELEGRAM_BOT_TOKEN and TELEGRAM_CHAT_ID are set. It never stops the pod.
    """
    show_and_exit(
        [lambda: watch(log, say=say, **given)], lambda result: say_problems(result.problems), as_json=False
    )
