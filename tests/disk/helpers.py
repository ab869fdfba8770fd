"""A tree and its manifest, without a Hub."""

import errno
import mmap
import os
from contextlib import contextmanager

from uploader.disk.classify import resolve
from uploader.disk.hasher import Hasher
from uploader.disk.outputs import Outputs
from uploader.disk.walk import DiskFile, Tree
from uploader.filetypes import has_binary_name
from uploader.index.cache import Cache
from uploader.index.files import Files
from uploader.manifest.load import load_manifest
from uploader.manifest.scope import Scope
from uploader.round.arguments import root_of
from uploader.watchdog import Watchdog


def resolved(rules, paths, folders=()):
    tree = Tree(Files(DiskFile(path, 1) for path in paths), list(folders))
    return resolve(rules, tree, Scope(), has_binary_name)


def outputs_of(machine, root=None, **scope):
    manifest = load_manifest(machine.manifest)
    return Outputs(manifest, root_of(manifest, root), Scope.of(manifest, **scope), machine.resolved_path)


def kinds(problems):
    return [(problem.kind, problem.path) for problem in problems]


class Pass:
    """The disk's part of a pass: walk, recall and hash. `read` are the paths that the cache did not know."""

    def __init__(self, machine, hasher=None, **scope):
        self.outputs, self.watchdog = outputs_of(machine, **scope), Watchdog(60)
        cache = Cache(machine.cache, machine.said.append)
        self.hasher = hasher or Hasher(self.outputs.roots, cache, self.watchdog, scan=True)
        self.disk = self.outputs.of_disk(self.watchdog)
        self.hasher.recall(item.file for item in self.disk.declared)
        self.hasher.drop_removed()
        unknown = [item.file for item in self.hasher.unhashed(self.disk.declared)]
        self.read = [file.path for file in unknown]
        assert self.hasher.read(unknown) == []

    def changes(self):
        return kinds(self.outputs.changes_since(self.disk, self.hasher, self.watchdog))


@contextmanager
def mapped(path):
    """A mapping whose page is dirty already, so that a further write moves no time of the file."""
    with open(path, "r+b") as file:
        memory = mmap.mmap(file.fileno(), 0)
    with memory:
        memory[1] = 1
        yield memory


def failing(monkeypatch, name, ending, code=errno.EACCES):
    """Make a function of `os` fail for the paths with this ending."""
    real = getattr(os, name)

    def call(path=".", *arguments, **options):
        if str(path).endswith(ending):
            raise OSError(code, os.strerror(code))
        return real(path, *arguments, **options)

    monkeypatch.setattr(os, name, call)
