"""Prints lines, tables, problems and JSON, with whatever came from a user or the Hub made safe to show."""

import logging
import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

import click

from uploader.problems import Problem
from uploader.text import json_line, one_line, printable, without_secrets

LISTED_PER_KIND = 50


def say(text: str = "", *, color: str | None = None, err: bool = False) -> None:
    safe = printable(text)
    click.echo(click.style(safe, fg=color) if color and not os.environ.get("NO_COLOR") else safe, err=err)


def say_list(lines: Sequence[str]) -> None:
    """Print an indented list, or the start of a long one."""
    for line in lines[:LISTED_PER_KIND]:
        say(f"    {line}")
    if (more := len(lines) - LISTED_PER_KIND) > 0:
        say(f"    ... and {more:,} more; JSON output lists them all")


def say_rehearsal() -> None:
    say("REHEARSAL in a sandbox: this says nothing about the real Hub.", color="yellow")


def say_json(value: object) -> None:
    click.echo(json_line(value))


def say_problems(problems: Iterable[Problem], *, err: bool = False) -> None:
    """Print what several files share once, and shorten a long run of one kind."""
    kinds: dict[str, dict[tuple[object, ...], list[Problem]]] = {}
    for problem in problems:
        alike = problem.severity, problem.message, problem.position, problem.path is None
        kinds.setdefault(problem.kind, {}).setdefault(alike, []).append(problem)
    for kind, groups in kinds.items():
        left = LISTED_PER_KIND
        for group in groups.values():
            if left <= 0:
                break
            first = group[0]
            if len(group) > 1 and first.path is not None:
                _say_problem(replace(first, path=f"each of {len(group):,}"), err)
                for problem in group[:left]:
                    say(f"    {one_line(problem.path or '')}", err=err)
            else:
                _say_problem(first, err)
            left -= len(group)
        if (more := sum(map(len, groups.values())) - LISTED_PER_KIND) > 0:
            say(f"... and {more:,} more of kind {kind}; JSON output lists them all", err=err)


def _say_problem(problem: Problem, err: bool) -> None:
    say(
        f"{problem.severity}[{problem.kind}]: {problem}",
        color="yellow" if problem.is_warning else "red",
        err=err,
    )
    if problem.position and problem.source_line is not None and len(problem.source_line) <= 200:
        say(f"  | {one_line(problem.source_line)}", err=err)
        say(f"  | {' ' * len(one_line(problem.source_line[: problem.position.column - 1]))}^", err=err)


def say_table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> None:
    """The first row is the head, which is not printed alone. `right` are the columns of numbers."""
    if len(rows) < 2:
        return
    cells = [[one_line(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = (
            cell.rjust(widths[i]) if i in right else cell.ljust(widths[i]) for i, cell in enumerate(row)
        )
        say("  ".join(padded).rstrip())


class DebugFormat(logging.Formatter):
    """The log as --verbose shows it: a line for each record, safe to print, and with no token in it."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created).time().isoformat("milliseconds")
        text = f"{time} {record.name}: {one_line(record.getMessage())}"
        if record.exc_info:
            text += "\n" + self.formatException(record.exc_info)
        return printable(without_secrets(text))
