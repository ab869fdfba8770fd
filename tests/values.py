"""Plain values for the tests of pure code."""

import hashlib

from uploader.formats.blobs import Blob, Repo
from uploader.formats.record import Entry, Span
from uploader.index.ledger import Ledger
from uploader.index.versions import Versions

HOME, OTHER = Repo("lab/data", "dataset"), Repo("lab/data-2", "dataset")


def entry(path, version, content, repo=HOME, form="plain", prefix="r", target=None):
    sha256, target = hashlib.sha256(content.encode()).hexdigest(), target or f"{prefix}/{path}"
    blobs = {
        "plain": (Blob(target, 1, sha256, "ab" * 20),),
        "packed": (Blob(f"{prefix}/packed/000000-ab.jsonl", 9, "cd" * 32, "ef" * 20),),
        "split": tuple(Blob(f"{target}.{n}", 1, "01" * 32, "23" * 20) for n in range(3)),
    }[form]
    return Entry(
        path, target, "a", version, 1, sha256, repo, "", blobs, Span(0, 9) if form == "packed" else None
    )


def ledger_of(records, family_of):
    versions = Versions()
    indexed = [versions.add(number, record) for number, record in enumerate(records, start=1)]
    return Ledger.empty(family_of).with_records(indexed, versions)
