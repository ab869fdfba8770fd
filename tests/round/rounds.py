"""Manifests, disks and ledgers, without a Hub."""

from tests import values
from tests.disk.helpers import resolved
from tests.support import OVERFLOWING, everything
from tests.values import entry
from uploader.formats.attempts import Origin
from uploader.formats.record import Record
from uploader.manifest.families import Families
from uploader.manifest.load import load_manifest
from uploader.manifest.rules import Rules
from uploader.manifest.scope import Scope
from uploader.round.model import Round
from uploader.round.tree import RoundTree


def rules_of(**keys):
    defaults = {"version": 1, "round": "r", "repos": OVERFLOWING, "artifacts": everything()}
    return Rules(load_manifest(defaults | keys))


def ledger_of(rules, *records):
    return values.ledger_of(records, Families(rules.manifest).of_repo)


def round_of(*records, **keys):
    rules = rules_of(**keys)
    return Round(ledger_of(rules, *records), rules)


def by(attempt, path, content=None, provisional=False):
    return entry(path, 1, content or path)._replace(origin=Origin(attempt, 1, provisional))


def tree_of(disk=(), recorded=(), folders=(), scope=(), **keys):
    """A recorded file is an entry, or just a path."""
    rules = rules_of(**keys)
    scope = Scope.of(rules.manifest, **dict(scope))
    entries = [entry(each, 1, each) if isinstance(each, str) else each for each in recorded]
    seen = resolved(rules, filter(scope.has_path, disk), folders)
    return RoundTree(rules, scope, seen, ledger_of(rules, Record(entries)), None)


def paths(problems):
    return sorted(problem.path for problem in problems)
