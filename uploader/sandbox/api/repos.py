"""The calls about accounts, and about a repo as a whole."""

from __future__ import annotations

import json
import re
from posixpath import dirname
from typing import Any

from uploader.sandbox import committing, refusals
from uploader.sandbox.api.call import Call, parsing
from uploader.sandbox.messages import Refused, Reply, Request
from uploader.sandbox.settings import Access
from uploader.sandbox.store import MAIN, Commit, Repo

_TYPES = ("model", "dataset", "bucket")
_OPEN_USER = "sandbox"
_MOST_SIBLINGS = 100_000
_NAME = re.compile(r"(?!.*(?:--|\.\.))\w(?:[\w.-]{0,94}\w)?", re.ASCII)


def whoami(call: Call) -> Reply:
    access = _open_access(call) if call.settings.tokens is None else call.access()
    if access is None:
        return refusals.not_logged_in()
    orgs: list[dict[str, object]] = []
    for name, role in access.orgs.items():
        policies = list(access.restrictions.get(name, ()))
        restrictions = {"securityRestrictions": policies} if policies else {}
        orgs.append({"type": "org", "name": name, "roleInOrg": role, **restrictions})
    return Reply.json(
        {
            "type": "user",
            "name": access.user,
            "fullname": access.user,
            "orgs": orgs,
            "auth": {"type": "access_token", "accessToken": {"displayName": "sandbox", "role": access.role}},
        }
    )


def auth_check(call: Call) -> Reply:
    if not call.settings.has_auth_check:
        return Reply.error(404, "Not Found")
    repo = call.readable_repo()
    if "write" in call.args:
        call.writable_repo(repo)
    return Reply(200, b"OK")


def create(call: Call) -> Reply:
    with parsing():
        asked = json.loads(call.request.body)
        repo_type, repo_id = _repo_in_body(call, asked)
        private = bool(asked_privacy(call, asked))
    if repo_type == "bucket":
        return Reply.error(400, "A bucket is created under /api/buckets")
    check_new_id(call, repo_type, repo_id)
    repo, is_new = committing.create_repo(call.store, repo_type, repo_id, private)
    url = call.site.endpoint + repo.url_path
    if is_new:
        return Reply.json({"url": url, "name": repo.id})
    text = f"You already created this {repo_type} repo"
    return Reply.json({"error": text, "url": url}, 409, {"X-Error-Message": text})


def delete(call: Call) -> Reply:
    with parsing():
        repo_type, repo_id = _repo_in_body(call, json.loads(call.request.body))
    repo = call.visible_repo(call.store.find_repo(repo_type, repo_id), repo_id)
    call.store.delete_repo(call.writable_repo(repo))
    return Reply(200, b"OK")


def move(call: Call) -> Reply:
    with parsing():
        asked = json.loads(call.request.body)
        repo_type, old_id, new_id = str(asked["type"]), str(asked["fromRepo"]), str(asked["toRepo"])
    repo = call.writable_repo(call.visible_repo(call.store.find_repo(repo_type, old_id), old_id))
    check_new_id(call, repo_type, new_id)
    if not call.store.rename(repo, new_id):
        return Reply.error(409, f"A {repo_type} repo named {new_id} already exists")
    return Reply(200, b"OK")


def update_settings(call: Call) -> Reply:
    repo = call.writable_repo()
    with parsing():
        private = asked_privacy(call, json.loads(call.request.body))
    if private is not None:
        call.store.set_private(repo, private)
    return Reply.json({})


def squash(call: Call) -> Reply:
    repo = call.writable_repo()
    if call.args["revision"] not in MAIN:
        return refusals.revision_not_found(call.args["revision"])
    with parsing():
        message = str(json.loads(call.request.body)["message"])
    return Reply.json({"commitId": call.store.squash(repo, message).oid})


def listing(call: Call) -> Reply:
    """The repos of one owner."""
    owner = call.parameter("author")
    repos = call.store.repos("type = ?", call.args["type"])
    own = (repo for repo in repos if dirname(repo.id).lower() == owner.lower())
    visible = (repo for repo in own if not repo.private or call.role_in(owner))
    return Reply.json([{"id": repo.id, "private": bool(repo.private)} for repo in visible])


def refs(call: Call) -> Reply:
    repo = call.readable_repo()
    main = _ref("heads", "main", call.store.commit(repo, repo.head))
    tags = [_ref("tags", name, commit) for name, commit in call.store.tags(repo).items()]
    return Reply.json({"branches": [main], "tags": tags, "converts": [], "pullRequests": []})


def _ref(kind: str, name: str, commit: Commit) -> dict[str, str]:
    return {"name": name, "ref": f"refs/{kind}/{name}", "targetCommit": commit.oid}


def tag(call: Call) -> Reply:
    repo = call.writable_repo()
    with parsing():
        name = str(json.loads(call.request.body)["tag"])
    call.store.add_tag(repo, name, call.revision(repo))
    return Reply(200, b"OK")


def history(call: Call) -> Reply:
    """Only its first page."""
    repo = call.readable_repo()
    with parsing():
        limit = int(call.parameter("limit") or call.settings.page_size)
    commits = call.store.history(repo, call.revision(repo).number, limit)
    return Reply.json(
        [{"id": c.oid, "title": c.message, "message": "", "date": c.date, "authors": []} for c in commits]
    )


def repo_to_log(request: Request) -> str | None:
    """The repo to create or delete, which the URL does not name. The handler reports a malformed body."""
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
    if "usedStorage" in wanted:
        facts["usedStorage"] = sum(call.store.objects(repo).values())
    if "siblings" in wanted:
        if call.settings.whole_repo_listing_fails:
            return Reply.gateway(504)
        facts["siblings"] = _siblings(call, repo, commit)
    return Reply.json({"id": repo.id, **{name: facts[name] for name in wanted if name in facts}})


def validate_yaml(call: Call) -> Reply:
    """Accepts any front matter: the standard library cannot parse YAML."""
    return Reply.json({"errors": [], "warnings": []})


def _repo_in_body(call: Call, asked: dict[str, Any]) -> tuple[str, str]:
    """Its type and id. A bare name is in the caller's own namespace."""
    return str(asked.get("type") or "model"), f"{asked.get('organization') or user_of(call)}/{asked['name']}"


def user_of(call: Call) -> str:
    access = call.access()
    return access.user if access else _OPEN_USER


def asked_privacy(call: Call, asked: dict[str, Any]) -> bool | None:
    """Older clients send `private`, and newer ones `visibility`."""
    if call.settings.reads_visibility and "visibility" in asked:
        return bool(asked["visibility"] == "private")
    return asked.get("private")


def check_new_id(call: Call, repo_type: str, repo_id: str) -> None:
    namespace, _, name = repo_id.partition("/")
    if not (_NAME.fullmatch(namespace) and _NAME.fullmatch(name) and repo_type in _TYPES):
        raise Refused(Reply.error(400, f"Cannot create a {repo_type} repo named {repo_id}"))
    denial = f'You don\'t have the rights to create a {repo_type} under the namespace "{namespace}"'
    call.require_write(namespace, denial)


def _open_access(call: Call) -> Access:
    """Without tokens the caller may write anywhere, which `whoami` can only say of namespaces it knows."""
    existing = {dirname(repo.id) for repo in call.store.repos()}
    return Access(_OPEN_USER, dict.fromkeys(sorted(existing | call.site.namespaces_asked_for), "write"))


def _siblings(call: Call, repo: Repo, commit: Commit) -> list[dict[str, str]]:
    entries = call.store.below(repo, commit.number, "", limit=_MOST_SIBLINGS)
    return [{"rfilename": entry.path} for entry in entries if not entry.is_folder]
