"""The Hub's refusals, in its own words. The sandbox sends some by itself; tests can send any."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from uploader.sandbox.messages import Reply

_REJECTED = "Your push was rejected because"


def file_cap(files: int = 1_000_009, limit: int = 1_000_000, *, short: bool = False) -> Reply:
    if short:
        return Reply.error(400, f"Your git repo would contain {files} files, over the limit of {limit}")
    return Reply.error(
        400,
        f"{_REJECTED} it contains too many files. "
        f"Your git repo would contain {files} files after this push, over the limit of {limit} files.",
    )


def directory_cap(*directories: str, limit: int = 10_000) -> Reply:
    offending = " ".join(f"/{path}/" if path else "/" for path in directories or ["images"])
    return Reply.error(
        400,
        f"{_REJECTED} it contains too many files per directory. "
        f"Each directory in your git repo can only contain up to {limit} files. "
        f"Offending directories: {offending}",
    )


def commit_rate(retry_after: int = 3600, *, limit: int = 128, action: str = "repository commits") -> Reply:
    wait = "about 1 hour" if retry_after >= 2700 else f"{max(1, round(retry_after / 60))} minutes"
    return Reply.error(
        429,
        f"You have exceeded the rate limit for {action} ({limit} per hour). "
        f"You can retry this action in {wait}.",
        {"Retry-After": str(retry_after), **rate_headers()},
    )


def request_rate(seconds: int = 55) -> Reply:
    return Reply.error(429, "Too Many Requests", rate_headers(remaining=0, seconds=seconds))


def busy() -> Reply:
    return Reply.error(429, "maximum time in concurrency queue reached")


def queue_full() -> Reply:
    return Reply.error(429, "maximum queue size reached")


def creation_rate() -> Reply:
    return Reply.error(429, "You have exceeded the rate limit for repository creation (300 per day).")


def commit_in_progress() -> Reply:
    return Reply.error(409, "Another commit operation is in progress for this repository.")


def stale_parent() -> Reply:
    return Reply.error(412, "A commit has happened since. Please refresh and try again.")


def too_large() -> Reply:
    return Reply.error(413, "request entity too large")


def public_storage(status: int = 403) -> Reply:
    return Reply.error(status, "You have exceeded your public storage space")


def private_storage(status: int = 403) -> Reply:
    return Reply.error(status, "Private repository storage limit reached")


def billing() -> Reply:
    return Reply.error(403, "You need to setup automatic credit recharge")


def storage_patterns() -> Reply:
    return Reply.error(403, "Your storage patterns tripped our internal systems")


def missing_lfs_object(*paths: str) -> Reply:
    text = f"{_REJECTED} an LFS pointer pointed to a file that does not exist."
    if len(paths) == 1:
        [path] = paths
        return Reply.error(400, f"{text}\nOffending file:\n  - {path}")
    return _offending(text, paths)


def too_big_regular(*paths: str) -> Reply:
    return _offending(f"{_REJECTED} it contains files larger than 10 MiB.", paths)


def binary_regular(*paths: str) -> Reply:
    return _offending(f"{_REJECTED} it contains binary files.", paths)


def secret(*paths: str, token: str | None = None) -> Reply:
    echo = f" Found: {token}" if token else ""
    return _offending(f"One or more of your files contain valid Hugging Face secrets.{echo}", paths)


def file_against_folder() -> Reply:
    return Reply.error(400, "Invalid file change")


def egress_limit() -> Reply:
    return Reply.error(
        402, "You have used up your download allowance", {"X-Error-Code": "EgressLimitReached"}
    )


def invalid_token() -> Reply:
    return Reply.error(401, "Invalid credentials in Authorization header")


def expired_token() -> Reply:
    return Reply.error(401, 'OAuth token has expired: "exp" claim timestamp check failed')


def not_logged_in(headers: Mapping[str, str] | None = None) -> Reply:
    return Reply.error(401, "Invalid username or password.", headers)


def repo_not_found(status: int = 404) -> Reply:
    return Reply.error(status, "Repository not found", {"X-Error-Code": "RepoNotFound"})


def revision_not_found(revision: str) -> Reply:
    return Reply.error(404, f"Invalid rev id: {revision}", {"X-Error-Code": "RevisionNotFound"})


def entry_not_found(text: str = "Entry not found") -> Reply:
    return Reply.error(404, text, {"X-Error-Code": "EntryNotFound"})


def rate_headers(remaining: int = 999, seconds: int = 1) -> dict[str, str]:
    """The Hub sends these with every reply, so their presence alone is no reason to wait."""
    return {
        "RateLimit": f'"api";r={remaining};t={seconds}',
        "RateLimit-Policy": '"fixed window";"api";q=1000;w=300',
    }


def _offending(text: str, paths: Iterable[str]) -> Reply:
    lines = "".join(f"\n  - {path} (ref: refs/heads/main)" for path in paths)
    return Reply.error(400, f"{text}\nOffending files:{lines}" if lines else text)
