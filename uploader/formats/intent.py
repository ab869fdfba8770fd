"""An intent: the file by which a writer tells others what it is about to do to some paths of a bucket."""

import json
import uuid

from uploader.formats.fields import MALFORMED, strings_by_name

INTENTS_FOLDER = "__uploader/writing"
# What becomes of a path, where it does not get the bytes of some SHA-256.
DELETED, KEPT = "deleted", "kept"


def new_intent_path() -> str:
    return f"{INTENTS_FOLDER}/{uuid.uuid4().hex}.json"


def encode_intent(fates: dict[str, str]) -> bytes:
    return json.dumps({"paths": fates}).encode()


def clash(fates: dict[str, str], other: bytes) -> str | None:
    """A path of which another intent wants something else. One that cannot be read may want anything."""
    try:
        theirs = strings_by_name(json.loads(other)["paths"])
    except MALFORMED:
        return min(fates)
    return next((path for path, fate in fates.items() if theirs.get(path, fate) != fate), None)
