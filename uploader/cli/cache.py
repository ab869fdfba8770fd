"""`uploader cache`."""

import click

from uploader.cli import options
from uploader.cli.output import say, say_problems
from uploader.cli.results import show_and_exit
from uploader.commands.cache import CacheResult, cache
from uploader.text import counted, human_size


@click.command("cache", epilog=options.example("uploader cache --clear"))
@click.option("--clear", is_flag=True, help="Empty it. The paths that it has handed out go with it.")
@options.as_json
def command(as_json: bool, clear: bool) -> None:
    """Show where the cache of read files lies, and its size.

    fetch_dir, fetch_file, read_file and uploader:// share it. So do inputs. It lies under XDG_CACHE_HOME,
    and UPLOADER_CACHE_SIZE limits it.
    """
    show_and_exit([lambda: cache(clear=clear)], _show, as_json)


def _show(result: CacheResult) -> None:
    say_problems(result.problems)
    if not result.problems:
        held = f"{human_size(result.size)} in {counted(result.files, 'file')}"
        limit = f"its limit is {human_size(result.limit)}"
        say(f"{result.folder}: {'cleared ' if result.cleared else ''}{held}; {limit}")
