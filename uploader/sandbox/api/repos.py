"""The calls about accounts, and about a repo as a whole."""

from __future__ import annotations

import json
import re
from posixpath import dirname

from uploader.sandbox import committing, refusals
from uploader.sandbox.api.call import Call, parsing
from uploader.sandbox.messages import Reply, Request
from uploader.sandbox.settings import Access
from uploader.sandbox.store import Commit, Repo

_OPEN_USER = "sandbox"
_MOST_SIBLINGS = 100_000
_NAME = re.compile(r"(?!.*(?:--|\.\.))\w(?:[\w.-]{0,94}\w)?", re.ASCII)


def whoami(call: Call) -> Reply:
    access = _open_access(call) if call.settings.tokens is None else call.access()
    if access is None:
        return refusals.not_logged_in()
    return Reply.json(
        {
            "type": "user",
            "name": access.user,
            "fullname": access.user,
            "orgs": [{"type": "org", "name": name, "roleInOrg": role} for name, role in access.orgs.items()],
            "auth": {"type": "access_token", "accessToken": {"displayName": "sandbox", "role": access.role}},
        }
    )


def auth_check(call: Call) -> Reply:
    call.readable_repo()
    return Reply(200, b"OK")


def auth_check_write(call: Call) -> Reply:
    call.writable_repo()
    return Reply(200, b"OK")


def create(call: Call) -> Reply:
    access = call.access()
    with parsing():
        asked = json.loads(call.request.body)
        namespace = asked.get("organization") or (access.user if access else _OPEN_USER)
        repo_id, repo_type = f"{namespace}/{asked['name']}", asked.get("type") or "model"
        private = bool(asked.get("private")) or asked.get("visibility") == "private"
        is_valid = _NAME.fullmatch(namespace) and _NAME.fullmatch(asked["name"])
    if not is_valid or repo_type not in ("model", "dataset"):
        return Reply.error(400, f"Cannot create a {repo_type} repo named {repo_id}")
    denial = f'You don\'t have the rights to create a {repo_type} under the namespace "{namespace}"'
    call.require_write(namespace, denial)
    repo, is_new = committing.create_repo(call.store, repo_type, repo_id, private)
    url = call.site.endpoint + repo.url_path
    if is_new:
        return Reply.json({"url": url, "name": repo.id})
    text = f"You already created this {repo_type} repo"
    return Reply.json({"error": text, "url": url}, 409, {"X-Error-Message": text})


def repo_to_create(request: Request) -> str | None:
    """For the log, since this call's URL names no repo. `create` is what reports a malformed body."""
    try:
        asked = json.loads(request.body)
        return f"{asked['organization']}/{asked['name']}" if asked["organization"] else None
    except (KeyError, TypeError, ValueError):
        return None


def info(call: Call) -> Reply:
    repo = call.readable_repo()
    commit = call.revision(repo)
    facts: dict[str, object] = {
        "author": dirname(repo.id),
        "sha": commit.oid,
        "lastModified": commit.date,
        "private": bool(repo.private),
        "gated": False,
        "disabled": False,
        "tags": [],
    }
    wanted = call.request.query.get("expand") or call.request.query.get("expand[]") or [*facts, "siblings"]
    if "siblings" in wanted:
        if call.settings.whole_repo_listing_fails:
            return Reply.gateway(504)
        facts["siblings"] = _siblings(call, repo, commit)
    return Reply.json({"id": repo.id, **{name: facts[name] for name in wanted if name in facts}})


def validate_yaml(call: Call) -> Reply:
    """Accepts any front matter: the standard library cannot parse YAML."""
    return Reply.json({"errors": [], "warnings": []})


def _open_access(call: Call) -> Access:
    """Without tokens the caller may write anywhere, which `whoami` can only say of namespaces it knows."""
    existing = {dirname(repo.id) for repo in call.store.repos()}
    return Access(_OPEN_USER, dict.fromkeys(sorted(existing | call.site.namespaces_asked_for), "write"))


def _siblings(call: Call, repo: Repo, commit: Commit) -> list[dict[str, str]]:
    entries = call.store.below(repo, commit.number, "", limit=_MOST_SIBLINGS)
    return [{"rfilename": entry.path} for entry in entries if not entry.is_folder]
