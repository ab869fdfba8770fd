"""Decides which hashed files may not leave the machine, because they hold a credential."""

from collections.abc import Iterator, Sequence

from uploader import limits
from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.problems import ExitCode, Problem


def secret_problems(
    items: Sequence[LocalFile], hasher: Hasher, later: Sequence[LocalFile] = ()
) -> Iterator[Problem]:
    """A problem for each of `items` that holds a credential, or could not be searched for one.

    What is found in one file is searched for in the others, for the rest of the pass. `later` are files that
    have yet to be sent: the small ones are scanned now, since what they hold may be in `items` too.
    """
    unread = [item.file for item in later if item.file.path not in hasher.digests]
    # One that cannot be read gets no digest, so its own turn reads it again and names it.
    hasher.read([file for file in unread if file.size < limits.LFS_FROM_BYTES])
    hasher.learn_credentials(item.file for item in _not_allowed([*items, *later], _with_secrets(hasher)))
    yield from hasher.read([item.file for item in _not_allowed(items, hasher.not_searched())])
    for item in _not_allowed(items, _with_secrets(hasher)):
        secrets = hasher.digests[item.path].secrets
        found = ", ".join(f"line {secret.line}: {secret.kind} ({secret.masked})" for secret in secrets)
        message = (
            f"holds a credential at {found}. Remove it, or name the file in the artifact's `allow_secrets`."
        )
        yield Problem("secret", message, ExitCode.DISK, item.path)


def _with_secrets(hasher: Hasher) -> set[str]:
    return {path for path, digest in hasher.digests.items() if digest.secrets}


def _not_allowed(items: Sequence[LocalFile], paths: set[str]) -> list[LocalFile]:
    """The items with one of these paths that `allow_secrets` does not name."""
    if not paths:
        return []
    return [i for i in items if i.file.path in paths and not i.artifact.allow_secrets.matches(i.file.path)]
