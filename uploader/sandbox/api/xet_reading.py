"""Downloads by Xet: the client asks which chunks make up a file, and fetches them from their xorbs."""

from __future__ import annotations

from uploader.sandbox.api.call import Call
from uploader.sandbox.api.reading import asked_range, bounds, content_reply
from uploader.sandbox.api.uploads import granted_repo, xet_token
from uploader.sandbox.messages import Reply
from uploader.sandbox.store import Repo, read_blocks
from uploader.sandbox.xet_format import Term, stored_range, terms_between


def read_token(call: Call) -> Reply:
    return xet_token(call, call.readable_repo(), "read")


def reconstruction(call: Call) -> Reply:
    repo, terms = granted_repo(call, "read"), call.store.xet_terms(call.args["hash"])
    if not terms:
        return Reply.error(404, "No such file")
    size, asked = sum(term.size for term in terms), asked_range(call)
    offset, terms = terms_between(terms, *(bounds(asked, size) if asked else (0, size)))
    xorbs: dict[str, list[object]] = {}
    for term in dict.fromkeys(terms):
        xorbs.setdefault(term.xorb, []).append(_where(call, repo, term))
    listed = [{"hash": term.xorb, "unpacked_length": term.size, "range": _chunks_of(term)} for term in terms]
    return Reply.json({"offset_into_first_range": offset, "terms": listed, "xorbs": xorbs})


def _where(call: Call, repo: Repo, term: Term) -> dict[str, object]:
    stored = stored_range(call.store.xorbs, term)
    ranges = [{"chunks": _chunks_of(term), "bytes": {"start": stored.start, "end": stored.stop - 1}}]
    return {"url": call.storage_url(repo, "xorbs", term.xorb, at_cdn=True), "ranges": ranges}


def _chunks_of(term: Term) -> dict[str, int]:
    return {"start": term.first_chunk, "end": term.end_chunk}


def xorb(call: Call) -> Reply:
    """At the CDN."""
    call.storage_repo()
    file = call.store.xorbs / call.args["hash"]
    return content_reply(
        call,
        file.stat().st_size,
        call.args["hash"],
        asked_range(call),
        lambda start, stop: read_blocks(file, start, stop - start),
    )
