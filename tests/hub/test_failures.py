import json

import pytest

from uploader.hub.failures import Kind, classify
from uploader.sandbox import Reply, refusals


def classified(reply, **options):
    text = json.loads(reply.body)["error"] if reply.body.startswith(b"{") else ""
    return classify(
        reply.status, text, {name.lower(): value for name, value in reply.headers.items()}, **options
    )


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (refusals.file_cap(), Kind.FILE_CAP),
        (refusals.directory_cap("images"), Kind.DIRECTORY_CAP),
        (refusals.commit_rate(), Kind.RATE_LIMITED),
        (refusals.busy(), Kind.RATE_LIMITED),
        (refusals.commit_in_progress(), Kind.CONTENDED),
        (refusals.stale_parent(), Kind.CONTENDED),
        (refusals.too_large(), Kind.TOO_LARGE),
        (refusals.public_storage(400), Kind.PUBLIC_STORAGE),
        (refusals.public_storage(403), Kind.PUBLIC_STORAGE),
        (refusals.private_storage(), Kind.ACCOUNT),
        (refusals.billing(), Kind.ACCOUNT),
        (refusals.storage_patterns(), Kind.ACCOUNT),
        (refusals.missing_lfs_object("a"), Kind.CONTENT_MISSING),
        (refusals.too_big_regular("a"), Kind.BAD_FILE),
        (refusals.too_big_regular(".gitattributes"), Kind.ATTRIBUTES),
        (refusals.binary_regular("billing/public storage.txt"), Kind.BAD_FILE),
        (refusals.secret("payment.json"), Kind.BAD_FILE),
        (refusals.file_against_folder(), Kind.BAD_FILE),
        (refusals.repo_not_found(404), Kind.NO_REPO),
        (refusals.repo_not_found(401), Kind.TOKEN),
        (refusals.expired_token(), Kind.TOKEN),
        (refusals.egress_limit(), Kind.ACCOUNT),
        (refusals.entry_not_found(), Kind.NO_ENTRY),
        (Reply.gateway(404), Kind.NO_ROUTE),
        (Reply.gateway(407), Kind.SETUP),
        (refusals.too_big_regular("a", ".gitattributes", "b"), Kind.ATTRIBUTES),
        (Reply.gateway(504), Kind.SLOW),
        (Reply.gateway(502), Kind.TRANSIENT),
        (Reply.error(403, "Forbidden"), Kind.TOKEN),
    ],
)
def test_each_refusal_has_its_class(reply, kind):
    assert classified(reply).kind is kind


MISLEADING_NAMES = [
    "billing",
    "secrets",
    "your public storage space.txt",
    "too many files per directory",
    "Offending directories: x",
    "would contain 7 files",
    "storage limit",
    "in progress",
    "an LFS pointer pointed to a file that does not exist",
    "larger than 10 MiB .gitattributes",
    "my .gitattributes",
    "retry this action in 9 hours",
]


@pytest.mark.parametrize(
    "refusal",
    [
        refusals.missing_lfs_object,
        refusals.too_big_regular,
        refusals.binary_regular,
        refusals.secret,
        refusals.directory_cap,
        refusals.entry_not_found,
        refusals.revision_not_found,
        lambda name: refusals.binary_regular("a", name),
        lambda name: Reply.error(400, f"Invalid file change: {name}"),
        lambda name: Reply.error(400, f"Invalid path: {name}"),
        lambda name: Reply.error(400, f"Cannot take r/{name}"),
        lambda name: Reply.error(403, f'You don\'t have the rights to write under "{name}"'),
        lambda name: Reply.error(409, f"You already created lab/{name}"),
    ],
)
def test_a_name_in_a_refusal_does_not_change_its_class(refusal):
    plain = classified(refusal("plain"))
    for name in MISLEADING_NAMES:
        failure = classified(refusal(name))
        assert (failure.kind, failure.wait) == (plain.kind, None), name


def test_a_signed_url_never_blames_the_token():
    assert classified(Reply.error(403, "expired"), from_storage=True).kind is Kind.TRANSIENT


def test_the_numbers_of_a_cap_are_read_in_both_wordings():
    assert classified(refusals.file_cap(100_009, 100_000)).file_counts() == (100_009, 100_000)
    short = classify(400, "would contain 1000018\n files, over the limit of 1000000", {})
    assert (short.kind, short.file_counts()) == (Kind.FILE_CAP, (1_000_018, 1_000_000))


@pytest.mark.parametrize(
    ("text", "headers", "wait"),
    [
        ("", {"retry-after": "3600", "ratelimit": '"api";r=0;t=55'}, 3600),
        ("", {"retry-after": "5", "ratelimit": '"api";r=0;t=55'}, 55),
        ("", {"ratelimit": '"api";r=7;t=55'}, None),
        ("You can retry this action in 43 minutes.", {}, 2580),
        ("You can retry this action in about 1 hour.", {}, 3600),
        ("", {"retry-after": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ("", {"retry-after": "soon"}, None),
    ],
)
def test_the_longest_wait_that_the_hub_asks_for_counts(text, headers, wait):
    assert classify(429, text, headers).wait == wait
