"""Prints pip constraints that pin each dependency of the installed uploader to its lower bound."""

from importlib.metadata import requires

from packaging.requirements import Requirement

for requirement in map(Requirement, requires("uploader")):
    bounds = [clause.version for clause in requirement.specifier if clause.operator == ">="]
    if bounds:
        print(f"{requirement.name}=={bounds[0]}")
    elif not requirement.marker:
        raise SystemExit(f"{requirement} has no lower bound. Give it one in pyproject.toml.")
