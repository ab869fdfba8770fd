"""Decides which hashed files may not leave the machine, because they hold a credential."""

from collections.abc import Iterator, Sequence

from uploader import limits
from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.disk.secrets import Secret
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
    hasher.learn_credentials(item.file for item in (*items, *later) if _secrets_of(item, hasher))
    screened = [item for item in items if not item.artifact.allow_secrets.matches(item.file.path)]
    yield from hasher.search_again([item.file for item in screened])
    for item in screened:
        if secrets := _secrets_of(item, hasher):
            found = ", ".join(f"line {secret.line}: {secret.kind} ({secret.masked})" for secret in secrets)
            message = (
                f"holds a credential at {found}. "
                "Remove it, or name the file in the artifact's `allow_secrets`."
            )
            yield Problem("secret", message, ExitCode.DISK, item.path)


def _secrets_of(item: LocalFile, hasher: Hasher) -> tuple[Secret, ...]:
    digest = hasher.digests.get(item.file.path)
    if not digest or not digest.secrets or item.artifact.allow_secrets.matches(item.file.path):
        return ()
    return digest.secrets
