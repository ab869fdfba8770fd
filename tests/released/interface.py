"""Describes the public interface of whichever uploader is imported, as a set of one-line facts.

generate.py runs this on 0.1.0 and the tests run it on today's code, so it uses only what both have.
"""

import contextlib
import dataclasses
import inspect
import io
import json
import os
import re
import threading
from pathlib import Path
from unittest import mock

import click

import uploader
from uploader.cli.main import cli
from uploader.sandbox import Reply

# Where JSON has a map whose keys are the user's data.
MAPS = {"plan.explanations", "preflight.needed", "consolidate.left"}
# The variables that belong to no flag.
VARIABLES = re.compile(r'"(TELEGRAM_\w+|NO_COLOR|XDG_CACHE_HOME|GITHUB_WORKSPACE|HF_ENDPOINT)"')


def python_facts():
    for name in uploader.__all__:
        yield f"export {name}"
        value = getattr(uploader, name)
        if inspect.isfunction(value) or name in ("Problem", "UploaderError", "Interrupted"):
            yield from parameter_facts(name, value)
        if inspect.isclass(value):
            for base in value.__mro__[1:-1]:
                if base.__name__ in uploader.__all__ or base.__module__ == "builtins":
                    yield f"class {name} is a {base.__name__}"
    for code in uploader.ExitCode:
        yield f"exit code {code.name} = {code.value}"
    for source in Path(uploader.__file__).parent.rglob("*.py"):
        yield from (f"variable {name}" for name in VARIABLES.findall(source.read_text(encoding="utf-8")))


def parameter_facts(name, function):
    signature = inspect.signature(function)
    for count in range(4):
        with contextlib.suppress(TypeError):  # no such call, so no fact
            signature.bind(*range(count))
            yield f"call {name} with just {count} positional"
    for position, parameter in enumerate(signature.parameters.values()):
        subject = f"parameter {name}({parameter.name})"
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{subject} at position {position}"
        if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            yield f"{subject} by keyword"
        if parameter.default is not parameter.empty:
            yield f"{subject} defaults to {parameter.default!r}"


def command_line_facts():
    context = click.Context(cli, **cli.context_settings)
    yield from flag_facts("uploader", cli, context)
    for name in cli.list_commands(context):
        yield f"command {name}"
        command = cli.get_command(context, name)
        yield from flag_facts(name, command, click.Context(command, parent=context))


def flag_facts(name, command, context):
    parameters = command.params
    # click keeps the help option of whichever context it saw first, which may be another test's.
    for spelling in command.get_help_option_names(context):
        yield f"flag {name} {spelling} takes no value"
    for position, argument in enumerate(p for p in parameters if isinstance(p, click.Argument)):
        yield f"argument {name} at position {position}"
        if argument.nargs == -1:
            yield f"argument {name} at position {position} repeats"
    for count in range(sum(parameter.required for parameter in parameters), 4):
        yield f"command {name} requires at most {count} of its parameters"
    for option in (p for p in parameters if isinstance(p, click.Option)):
        for spelling in option.opts:
            subject = f"flag {name} {spelling}"
            yield f"{subject} takes {'no' if option.is_flag else 'a'} value"
            if option.multiple:
                yield f"{subject} repeats"
            if option.envvar:
                yield f"{subject} reads {option.envvar}"
            if not option.is_flag and isinstance(option.default, str | int | float | tuple):
                yield f"{subject} defaults to {option.default!r}"
            yield from (f"{subject} may be {choice}" for choice in getattr(option.type, "choices", ()))


def attribute_facts(subject, value):
    """Follows a result into its rows. `[]` stands for any member of a list or a dict."""
    fields = getattr(value, "_fields", ())
    if fields or dataclasses.is_dataclass(value) or isinstance(value, BaseException):
        yield from (f"tuple {subject} has {name} at {position}" for position, name in enumerate(fields))
        for name in dir(value):
            is_own = not name.startswith("_") and not hasattr(BaseException, name)
            if is_own and (name == "to_json" or not callable(getattr(value, name))):
                yield f"attribute {subject}.{name}"
                # Problems are alike wherever they occur.
                inner = "Problem" if name in ("problems", "warnings") else f"{subject}.{name}"
                yield from attribute_facts(inner, getattr(value, name))
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from attribute_facts(subject if subject == "Problem" else f"{subject}[]", member)


def json_facts(subject, value):
    yield f"json {subject}"
    if value is not None:
        kind = "number" if type(value) in (int, float) else type(value).__name__
        yield f"json {subject} is a {kind}"
    if isinstance(value, dict):
        for key, member in value.items():
            yield from json_facts(f"{subject}[]" if subject in MAPS else f"{subject}.{key}", member)
    elif isinstance(value, list):
        for member in value:
            yield from json_facts(f"{subject}[]", member)


def facts_of_a_run(case, command, *arguments):
    """The exit code, the JSON as printed, and the result that it was printed from."""
    results, printed, to_json = [], io.StringIO(), uploader.Result.to_json

    def noting(result):
        results.append(result)
        return to_json(result)

    with mock.patch.object(uploader.Result, "to_json", noting), contextlib.redirect_stdout(printed):
        try:
            cli.main([command, *map(str, arguments), "--json"], prog_name="uploader")
        except SystemExit as ending:
            yield f"run {command} exits {ending.code} on {case}"
    yield from json_facts(command, json.loads(printed.getvalue()))
    for result in results:
        yield from attribute_facts(type(result).__name__, result)


def facts_of_runs(hub, folder):
    """`hub` and `folder` hold the stored round. The cases are chosen to leave no list of rows empty."""
    manifest, out = folder / "artifacts.yaml", folder / "out"
    (folder / "invalid.yaml").write_text("version: 1\nrond: r\n")
    yield from facts_of_a_run("a folder", "init", out, "-o", folder / "draft.yaml")
    yield from facts_of_a_run("a manifest", "check", manifest)
    yield from facts_of_a_run("an invalid manifest", "check", folder / "invalid.yaml")
    yield from facts_of_a_run("an invalid manifest", "apply", folder / "invalid.yaml")
    yield from facts_of_a_run("a round", "plan", manifest, "--explain", "plain/a.json")
    yield from facts_of_a_run("a round", "preflight", manifest, "--count")
    yield from facts_of_a_run("a round", "locate", manifest, "**")
    yield from facts_of_a_run("a round", "report", manifest)
    yield from facts_of_a_run("a round", "fetch", manifest, "--only", "plain/", "--to", folder / "fetched")
    yield from facts_of_a_run("a prefix", "unpack", "lab/data", "r/plain", "--to", folder / "unpacked")
    yield from facts_of_a_run("a prefix", "consolidate", "lab/data", "r")
    yield from facts_of_a_run("a file as --to", "fetch", manifest, "--to", manifest)

    (out / "stray.txt").write_text("no rule takes this")
    yield from facts_of_a_run("an undeclared file", "plan", manifest)
    (out / "stray.txt").unlink()

    (out / "late/more").mkdir()
    (out / "late/more/new.json").write_text("{}")
    yield from facts_of_a_run("a file that the Hub lacks", "verify", manifest)
    hub.max_files = lambda repo_type, repo_id: 1000 if repo_id == "lab/data-3" else 1
    yield from facts_of_a_run("a full repo", "apply", manifest, "--delete")

    (out / "plain").mkdir(exist_ok=True)
    (out / "plain/a.json").write_text('"other bytes"')
    yield from facts_of_a_run("a conflict", "apply", manifest)
    hub.intercept = lambda request, proceed: Reply.gateway(502)
    yield from facts_of_a_run("a failing Hub", "verify", manifest, "--retry-budget", 0)

    yield from attribute_facts("WatchResult", watch_idle_gpus(folder))
    yield from attribute_facts("UploaderError", uploader.UploaderError(uploader.Result()))
    yield from attribute_facts("Interrupted", uploader.Interrupted(uploader.ExitCode.SIGINT))


def watch_idle_gpus(folder):
    log, program = folder / "run.log", folder / "nvidia-smi"
    program.write_text("#!/bin/sh\necho 0; echo 0\n")
    program.chmod(0o755)
    log.write_text("[phase=upload]\n")

    def end(line=None):
        if line is None or "escalation" in line:
            log.write_text("[phase=done]\n")

    # Ends a watch that never escalates.
    deadline = threading.Timer(60, end)
    deadline.start()
    try:
        with mock.patch.dict(os.environ, PATH=str(folder)):
            return uploader.watch(log, interval=0.01, idle_after=0, say=end)
    finally:
        deadline.cancel()


def describe(hub, folder):
    return {*python_facts(), *command_line_facts(), *facts_of_runs(hub, folder)}
