"""What a test or a rehearsal may change about the Hub, at any time."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from uploader.sandbox.link import Link
from uploader.sandbox.messages import Reply, Request

Role = Literal["read", "write"]
# Gets the request and `proceed`, which does the Hub's own work. None drops the connection unanswered.
Intercept = Callable[[Request, Callable[[], Reply]], Reply | None]


@dataclass(frozen=True)
class Access:
    """What one token may do: its owner, the owner's role in each organization, and the token's own role."""

    user: str
    orgs: Mapping[str, Role] = field(default_factory=dict)
    role: Role = "write"
    expired: bool = False
    # For each organization, the policies (such as "sso" or "mfa") that keep this token from acting in it.
    restrictions: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def role_in(self, namespace: str) -> Role | None:
        roles: dict[str, Role] = {
            name.lower(): role for name, role in self.orgs.items() if not self.restrictions.get(name)
        }
        roles[self.user.lower()] = "write"
        role = roles.get(namespace.lower())
        return self.role if role == "write" else role


class Settings:
    """The Hub's limits and moods. docs/sandbox.md describes each."""

    def __init__(self, *, xet: bool, link: Link | None) -> None:
        self.intercept: Intercept | None = None
        self.link = link
        # None: anybody may do anything.
        self.tokens: dict[str, Access] | None = None

        # Uploads
        # Whether the LFS batch call offers Xet. Clients from 1.0 on do not ask, and are served either way.
        self.xet = xet
        self.xet_forgets_uploads = False
        self.multipart_from = 5_000_000_000
        # None: as large as `multipart_from`, within what real storage takes.
        self.part_size: int | None = None
        self.max_file_size = 500_000_000_000
        self.public_storage_full = False
        self.private_storage_full = False

        # Commits
        self.max_files: Callable[[str, str], int] = lambda repo_type, repo_id: 1_000_000
        self.max_directory_entries = 10_000
        self.max_body: int | None = 1_000_000_000
        self.max_lfs_files_per_commit = 25_000
        # A link has this effect too.
        self.one_commit_at_a_time = False
        self.live_secrets: Sequence[str] = ()

        # Given the type and the path of one operation of a bucket's batch, the error with which it fails.
        self.bucket_error: Callable[[str, str], str | None] = lambda operation, path: None

        # Reading
        self.page_size = 1000
        self.whole_repo_listing_fails = False
        self.blob_hash = "sha1"
        self.max_unbounded_download = 50_000_000_000
        self.egress_used_up = False

        # How other servers with the Hub's API differ from it
        self.folder_ids: Literal["git", "empty", "first-file"] = "git"
        self.reads_visibility = True
        self.has_auth_check = True
        self.errors_under_detail = False
