"""Puts itself between the client and the network, by wrapping the `send` of the client's HTTP session.

Every request is reported to the parent. A failure is raised at once as a `HubFailure`, so that the client
never retries or sleeps. A request that belongs to a prepared commit waits here until the parent releases it.
"""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import huggingface_hub
from huggingface_hub import constants, get_session, get_token
from huggingface_hub.errors import LocalTokenNotFoundError, OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from uploader.hub.failures import HubFailure, Kind, classify, rate_window
from uploader.hub.messages import Exchange, Frame
from uploader.text import redact

ENDPOINT: str = constants.ENDPOINT.rstrip("/")
CLIENT_VERSION: str = huggingface_hub.__version__
# The requests of a prepared commit carry its ticket in this header, and this stand-in for the token.
HOLD_HEADER = "x-uploader-hold"
NO_TOKEN_YET = "held-until-released"

_NETWORK_LIBRARIES = ("requests", "urllib3", "httpx", "httpcore", "h11", "http", "ssl")
_HARMLESS_POST = re.compile(r"/preupload/main$|/api/validate-yaml$")
_LONGEST_TEXT = 200_000


Tell = Callable[[Frame], None]

# By ticket: returns once the parent has released that commit, and raises if it was dropped.
holds: dict[str, Callable[[], None]] = {}


class _ThisThread(threading.local):
    is_sending = False
    # While set, it collects the paths that the Hub wants by LFS, which the client does not tell.
    lfs_paths: set[str] | None = None


this_thread = _ThisThread()


def install(tell: Tell) -> None:
    default = session()
    if not hasattr(default, "adapters"):
        _wrap(default, tell)
        return

    # The 0.36 client uses requests, with a session for each thread.
    def new_session() -> Any:
        fresh = type(default)()
        fresh.adapters = {prefix: type(adapter)() for prefix, adapter in default.adapters.items()}
        return _wrap(fresh, tell)

    client: Any = huggingface_hub
    client.configure_http_backend(new_session)


def _wrap(http: Any, tell: Tell) -> Any:
    """Every request of either library passes through its session's `send`."""
    send = http.send

    def watched_send(request: Any, **options: Any) -> Any:
        if this_thread.is_sending:
            return send(request, **options)  # requests follows a redirect by calling `send` again.
        _hold(request)
        began, this_thread.is_sending = time.monotonic(), True
        try:
            response = send(request, **options)
        except Exception as error:
            tell(_exchange(request, None, began))
            failure = as_failure(error) or HubFailure(Kind.TRANSIENT, _describe(error))
            if failure.kind is Kind.TRANSIENT:
                failure.text = f"no answer from {urlsplit(str(request.url)).hostname} ({failure.text})"
            raise failure from error
        finally:
            this_thread.is_sending = False
        for hop in (*response.history, response):
            tell(_exchange(hop.request, hop.status_code, began))
            if hop.status_code < 400 and (window := rate_window(hop.headers)):
                tell(window)
        _inspect(response, urlsplit(str(request.url)).path)
        return response

    http.send = watched_send
    return http


def _hold(request: Any) -> None:
    """Keep back a prepared commit's request, unless it is known to change nothing.

    Only here does it get the real token, so the Hub refuses one that finds another way out.
    """
    if (ticket := request.headers.pop(HOLD_HEADER, None)) is None:
        return
    is_harmless = request.method in ("GET", "HEAD") or _HARMLESS_POST.search(urlsplit(str(request.url)).path)
    if not is_harmless:
        holds[ticket]()
    if request.headers.get("authorization") == f"Bearer {NO_TOKEN_YET}":
        del request.headers["authorization"]
        if authorization := headers().get("authorization"):
            request.headers["authorization"] = authorization


def _exchange(request: Any, status: int | None, began: float) -> Exchange:
    url = urlsplit(str(request.url))
    host = url.netloc.rpartition("@")[2]
    return Exchange(request.method, host, redact(url.path), status, time.monotonic() - began)


def headers() -> dict[str, str]:
    return build_hf_headers(library_name="uploader")


def session() -> Any:
    return get_session()


@contextmanager
def streamed(url: str, headers: dict[str, str]) -> Iterator[tuple[int, Iterator[bytes]]]:
    """A download's status and body, with either HTTP library."""
    if hasattr(session(), "adapters"):
        with session().get(url, headers=headers, stream=True) as response:
            yield response.status_code, response.iter_content(2**18)
    else:
        with session().stream("GET", url, headers=headers) as response:
            yield response.status_code, response.iter_bytes()


def as_failure(error: BaseException) -> HubFailure | None:
    """The client wraps some errors, so look along the causes. None for what is nobody's fault but ours."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, HubFailure):
            return cause
        if isinstance(cause, OfflineModeIsEnabled):
            return HubFailure(Kind.OFFLINE, "the client is in offline mode")
        if isinstance(cause, LocalTokenNotFoundError):
            return HubFailure(Kind.TOKEN, "there is no token")
        if type(cause).__name__ in ("LocalProtocolError", "InvalidHeader") and "bearer" in str(cause).lower():
            return HubFailure(Kind.TOKEN, "the token holds a character that no token has")
        if type(cause).__name__ in ("UnsupportedProtocol", "MissingSchema", "InvalidSchema", "InvalidURL"):
            return HubFailure(Kind.REFUSED, f"HF_ENDPOINT is not a URL ({cause})")
        from_network = type(cause).__module__.startswith(_NETWORK_LIBRARIES)
        if from_network or isinstance(cause, ConnectionError | TimeoutError | json.JSONDecodeError):
            return HubFailure(Kind.TRANSIENT, _describe(cause))
        cause = cause.__cause__
    return None


def without_secrets(text: str) -> str:
    token = get_token()
    return redact(text.replace(token, "***") if token and len(token) >= 8 else text)


def _describe(error: BaseException) -> str:
    """requests quotes the URL without its host, and its query may be signed."""
    return re.sub(r"\?\S+=\S+", "", f"{type(error).__name__}: {error}")


def _inspect(response: Any, path: str) -> None:
    headers = {name.lower(): value for name, value in response.headers.items()}
    if response.status_code >= 400:
        final = urlsplit(str(response.url)).path
        from_hub = "/api/" in final or "/resolve/" in final or final.endswith("/batch")
        from_storage = not from_hub or response.request.method == "PUT"
        failure = classify(
            response.status_code, _error_text(response, headers), headers, from_storage=from_storage
        )
        if path.endswith("/validate-yaml") and failure.kind is Kind.REFUSED:
            failure = HubFailure(Kind.BAD_FILE, f"invalid front matter in README.md ({failure.text})")
        raise failure
    if this_thread.lfs_paths is not None and path.endswith("/preupload/main"):
        this_thread.lfs_paths.update(
            file["path"] for file in response.json()["files"] if file["uploadMode"] == "lfs"
        )


def _error_text(response: Any, headers: dict[str, str]) -> str:
    """The header may be cut short, and a gateway's HTML page says nothing."""
    body = response.read() if hasattr(response, "read") else response.content
    response.close()
    texts = [headers.get("x-error-message", "")]
    try:
        document = json.loads(body)
        found = [
            document.get("error"),
            document.get("message"),
            *(e["message"] for e in document.get("errors", ())),
        ]
        texts += [" ".join(text) if isinstance(text, list) else text for text in found if text]
    except (ValueError, TypeError, KeyError, AttributeError):
        texts.append("" if body.lstrip().startswith(b"<") else body.decode(errors="replace"))
    folded = list(dict.fromkeys(" ".join(str(text).split()) for text in texts))
    return " ".join(text for text in folded if not any(text != other and text in other for other in folded))[
        :_LONGEST_TEXT
    ]
