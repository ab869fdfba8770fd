"""Decides which hashed files may not leave the machine, because they hold a credential."""

from collections.abc import Collection, Iterable, Iterator

from uploader import limits
from uploader.credentials.known import Credential
from uploader.credentials.scanner import Secret, credentials_in
from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.walk import DiskFile
from uploader.index.files import Files
from uploader.lists import chunks
from uploader.problems import ExitCode, Problem

_NAMES_AT_ONCE = 2_000


def secret_problems(
    items: Files[LocalFile], hasher: Hasher, later: Collection[LocalFile] = ()
) -> Iterator[Problem]:
    """A problem for each of `items` that holds a credential, or could not be searched for one.

    What is found in one file is searched for in the others, for the rest of the pass. `later` are files that
    have yet to be sent: the small ones are scanned now, since what they hold may be in `items` too.
    """
    unread = [item.file for item in later if item.file.path not in hasher.digests]
    # One that cannot be read gets no digest, so its own turn reads it again and names it.
    hasher.read([file for file in unread if file.size < limits.LFS_FROM_BYTES])
    telling = [
        *items.among(hasher.with_secrets),
        *(item for item in later if item.path in hasher.with_secrets),
    ]
    hasher.learn_credentials(item.file for item in _not_allowed(telling))
    unsearched = filter(None, map(items.by_path.get, hasher.not_searched()))
    yield from hasher.search_again(item.file for item in _not_allowed(unsearched))
    for item in _not_allowed(items.among(hasher.with_secrets)):
        secrets = hasher.digests[item.path].secrets
        message = (
            f"holds a credential: {', '.join(map(_described, secrets))}. Remove it, or name the file in the "
            "artifact's `allow_secrets`."
        )
        yield Problem("secret", message, ExitCode.DISK, item.path)
    for item in _not_allowed(
        items.among(names_with_credentials((item.file for item in items), hasher.known))
    ):
        message = (
            "has a credential in its name, which would go into the records. Rename it, or name the file in "
            "the artifact's `allow_secrets`."
        )
        yield Problem("secret", message, ExitCode.DISK, item.path)


def names_with_credentials(files: Iterable[DiskFile], known: frozenset[Credential]) -> set[str]:
    """The paths that hold one, or whose link does. They are searched in bulk, since there are so many."""
    found: set[str] = set()
    for some in chunks(files, _NAMES_AT_ONCE):
        names = [f"{file.path}\n{file.link.path}" if file.link else file.path for file in some]
        if credentials_in("\n".join(names), known):
            found.update(
                file.path for file, name in zip(some, names, strict=True) if credentials_in(name, known)
            )
    return found


def _described(secret: Secret) -> str:
    return f"{f'line {secret.line}' if secret.line else 'inside it'}: {secret.kind} ({secret.masked})"


def _not_allowed(items: Iterable[LocalFile]) -> Iterator[LocalFile]:
    """Those that `allow_secrets` does not name."""
    return (item for item in items if not item.artifact.allow_secrets.matches(item.path))
