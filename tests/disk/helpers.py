from uploader.disk.classify import resolve
from uploader.disk.walk import DiskFile, Tree
from uploader.filetypes import has_binary_name
from uploader.manifest.scope import Scope


def resolved(rules, paths, folders=()):
    return resolve(
        rules, Tree([DiskFile(path, 1) for path in paths], list(folders)), Scope(), has_binary_name
    )
