"""Decides which hashed files may not leave the machine, because they hold a credential."""

from collections.abc import Iterator

from uploader.disk.classify import LocalFile
from uploader.disk.hasher import Hasher
from uploader.problems import ExitCode, Problem


def secret_problems(items: list[LocalFile], hasher: Hasher) -> Iterator[Problem]:
    for item in items:
        digest = hasher.digests.get(item.path)
        if not digest or not digest.secrets or item.artifact.allow_secrets.matches(item.path):
            continue
        found = ", ".join(f"line {secret.line}: {secret.kind} ({secret.masked})" for secret in digest.secrets)
        message = (
            f"holds a credential at {found}. Remove it, or name the file in the artifact's `allow_secrets`."
        )
        yield Problem("secret", message, ExitCode.DISK, item.path)
