"""The `uploader` program: finds the command, and sets up what all share, such as signals and --verbose."""

import inspect
import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from types import FrameType
from typing import Any

import click

from uploader import streams
from uploader.cli.output import DebugFormat, say, say_json
from uploader.errors import Interrupted, usage_error
from uploader.problems import ExitCode
from uploader.text import without_secrets

_COMMANDS_BY_TASK = {
    "Declare a round": ("init", "check", "plan"),
    "Save its outputs": ("run", "apply", "preflight", "doctor", "watch"),
    "Read results": ("status", "verify", "report", "locate", "fetch", "unpack", "cache"),
    "Tidy up": ("close", "remove", "gc", "consolidate"),
}
_COMMANDS = [name for names in _COMMANDS_BY_TASK.values() for name in names]

# Once its work is done, a command waits this long for a stdout that takes nothing.
STDOUT_PATIENCE_SECONDS = 30.0
# For these the output is the work, and its reader may be a pager or a slow loop.
_PRINTING_COMMANDS = ("init", "check", "plan", "status", "locate", "report")
_PRINTING_PATIENCE_SECONDS = 3600.0

_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
# Click turns one that arrives while it ends a command into exit 1.
_interrupts: list[ExitCode] = []

_NAMING_A_MANIFEST = (
    "MANIFEST is a file, a folder with an artifacts.yaml, or a round's name. A name is looked up under the "
    "folders in UPLOADER_MANIFESTS, or else in the git work tree."
)

_EXAMPLE = """\b
Example:
  uploader run artifacts.yaml --resume -- python train.py

\b
Exit codes:
  0 all holds           4 the disk disagrees with the manifest
  1 a bug in uploader   5 the Hub is failing for now: run it again
  2 wrong usage         6 the Hub will not take it
  3 invalid manifest    7 the Hub does not hold what it should
                        8 the command of `run` failed, and its outputs are safe

\b
Shell completion (or zsh_source, fish_source):
  eval "$(_UPLOADER_COMPLETE=bash_source uploader)"
"""


def _start_debug_log(ctx: click.Context, option: click.Parameter, is_wanted: bool) -> None:
    logger = logging.getLogger("uploader")
    if not is_wanted or any(isinstance(handler.formatter, DebugFormat) for handler in logger.handlers):
        return
    handler, level = logging.StreamHandler(), logger.level
    handler.setFormatter(DebugFormat())
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)

    @ctx.find_root().call_on_close
    def stop() -> None:
        logger.removeHandler(handler)
        logger.setLevel(level)

    logger.debug("Python %s on %s, in process %d", sys.version.partition(" ")[0], sys.platform, os.getpid())


_VERBOSE = click.Option(
    ["-v", "--verbose"],
    is_flag=True,
    expose_value=False,
    callback=_start_debug_log,
    help="Log each request, retry and decision on stderr.",
)


@contextmanager
def _own_exit_codes() -> Iterator[None]:
    """Click would exit 1 on an interrupt, which here means a bug, and print no JSON on wrong usage."""
    try:
        yield
    except Interrupted as interrupt:
        raise SystemExit(int(interrupt.exit_code)) from None
    except click.UsageError as error:
        if "--json" in sys.argv:
            say_json(usage_error(error.format_message()).result.to_json())
        raise


class _Commands(click.Group):
    """Loads a command only when it is asked for, from the module of its name, and gives it --verbose."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"uploader.cli.{cmd_name}").command
        if _VERBOSE not in command.params:
            command.params.append(_VERBOSE)
            if any(parameter.name in ("manifest", "manifests") for parameter in command.params):
                command.help = f"{inspect.cleandoc(command.help or '')}\n\n{_NAMING_A_MANIFEST}"
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _COMMANDS))
        for task, names in _COMMANDS_BY_TASK.items():
            commands = {name: command for name in names if (command := self.get_command(ctx, name))}
            room = formatter.width - width - 6
            with formatter.section(task):
                formatter.write_dl(
                    [(n.ljust(width), c.get_short_help_str(room)) for n, c in commands.items()]
                )

    def make_context(self, *arguments: Any, **options: Any) -> click.Context:
        with _own_exit_codes():
            return super().make_context(*arguments, **options)

    def invoke(self, ctx: click.Context) -> object:
        with _own_exit_codes():
            return super().invoke(ctx)


@click.group(
    cls=_Commands,
    params=[_VERBOSE],
    epilog=_EXAMPLE,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="uploader")
def cli() -> None:
    """Get a run's outputs onto the Hugging Face Hub.

    Exit 0 from `apply` means that the pod may be deleted, unless --only, --artifact, --settled or --sandbox
    was given.
    """


def _ignore_signals() -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(number: int, frame: FrameType | None) -> None:
    # A second signal must not cut short the recording of progress.
    _ignore_signals()
    _interrupts.append(ExitCode(128 + number))
    raise Interrupted(_interrupts[0])


def main() -> None:
    streams.take_over()
    name = next((word for word in sys.argv[1:] if word not in _VERBOSE.opts), None)
    patience = _PRINTING_PATIENCE_SECONDS if name in _PRINTING_COMMANDS else STDOUT_PATIENCE_SECONDS
    # Where it is ignored, every program that we start seems to succeed.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        for number in _SIGNALS:
            # Whoever ignores a signal for us, as nohup does, means us to outlive it.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, _interrupt)
        code = max([_run_command(name), *_interrupts])
        loss = streams.drain_stdout(patience if code < 128 else streams.STDERR_PATIENCE_SECONDS)
        _ignore_signals()
    except Interrupted as interrupt:
        code = interrupt.exit_code
        loss = streams.drain_stdout(streams.STDERR_PATIENCE_SECONDS)
    if loss:
        say(f"uploader: stdout is incomplete ({loss}); the exit code still holds", err=True)
    sys.exit(code)


def _run_command(name: str | None) -> int:
    if name == "apply" and not any(word.startswith(("--sandbox", "--help")) for word in sys.argv):
        import_module("uploader.hub.launch").launch_early()
    try:
        cli(prog_name="uploader")
    except SystemExit as ending:
        return int(ending.code or 0)
    except Exception:  # noqa: BLE001 - shown in full, less any token
        say(without_secrets(traceback.format_exc()) + "This is a bug in uploader.", err=True)
    return ExitCode.BUG
