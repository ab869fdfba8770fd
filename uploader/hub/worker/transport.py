"""Puts itself between the client and the network, by wrapping the `send` of the client's HTTP session.

Every request is reported to the parent. A failure is raised at once as a `HubFailure`, so that the client
never retries or sleeps; only a part of a large file is sent again here, to save the parts before it.
"""

import io
import json
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import huggingface_hub
from huggingface_hub import constants, get_session
from huggingface_hub.errors import OfflineModeIsEnabled
from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

from uploader.hub.failures import RETRYABLE, HubFailure, Kind, classify, rate_window
from uploader.hub.messages import Exchange, Frame
from uploader.hub.worker import machine
from uploader.text import redact

ENDPOINT: str = constants.ENDPOINT.rstrip("/")
CLIENT_VERSION: str = huggingface_hub.__version__

_HUB_PATH = re.compile(r"/api/|(/datasets|/buckets)?(/[^/]+){1,2}/resolve/|.*\.git/info/lfs/objects/batch$")
_PART_WAITS_SECONDS = (0.2, 1.0, 3.0, 6.0)
_LONGEST_TEXT = 200_000


Tell = Callable[[Frame], None]


class _ThisThread(threading.local):
    is_sending = False
    # While set, it collects the paths that the Hub wants by LFS, which the client does not tell.
    lfs_paths: set[str] | None = None


this_thread = _ThisThread()
# Recent tokens, to be kept out of messages. A login is renewed from time to time.
_tokens: deque[str] = deque(maxlen=4)


def install(tell: Tell) -> None:
    os.environ["HF_XET_CACHE"] = machine.writable_xet_cache(constants.HF_XET_CACHE)
    try:
        default = session()
    except Exception as error:
        raise machine.unusable_session(error) from error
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
    send, make_request = http.send, http.request

    def watched_send(request: Any, **options: Any) -> Any:
        if this_thread.is_sending:
            return send(request, **options)  # requests follows a redirect by calling `send` again.
        began, this_thread.is_sending = time.monotonic(), True
        try:
            response = send(request, **options)
        except Exception as error:
            tell(_exchange(request, None, began))
            if isinstance(error, OfflineModeIsEnabled):
                raise HubFailure(Kind.OFFLINE, "the client is in offline mode") from error
            raise machine.no_answer(error, _last_url(error, request)) from error
        finally:
            this_thread.is_sending = False
        for hop in (*response.history, response):
            tell(_exchange(hop.request, hop.status_code, began))
            if hop.status_code < 400 and (window := rate_window(hop.headers)):
                tell(window)
        _inspect(request, response)
        return response

    def patient_request(method: str, url: str, **options: Any) -> Any:
        # The client reads a part through a window on the file, and ends with the list of the parts.
        body = options.get("data", options.get("content"))
        part: Any = body if hasattr(body, "seek") and not isinstance(body, io.IOBase) else None
        is_multipart = part is not None or "parts" in (options.get("json") or ())
        if not is_multipart:
            return make_request(method, url, **options)
        for wait in _PART_WAITS_SECONDS:
            try:
                return make_request(method, url, **options)
            except HubFailure as failure:
                if not _is_passing(failure) or (failure.wait or 0) > max(_PART_WAITS_SECONDS):
                    raise
                time.sleep(max(wait, failure.wait or 0))
            if part is not None:
                part.seek(0)
        return make_request(method, url, **options)

    http.send, http.request = watched_send, patient_request
    return http


def _is_passing(failure: HubFailure) -> bool:
    """Whether the same signed URL may work in a moment. S3 answers 400 to a body that came too slowly."""
    return failure.kind in RETRYABLE and failure.status not in (401, 403, 404)


def _last_url(error: Exception, request: Any) -> str:
    """After a redirect, it is another host that did not answer."""
    failed = getattr(error, "request", None) if machine.is_from_network(error) else None
    return str((failed or request).url)


def _exchange(request: Any, status: int | None, began: float) -> Exchange:
    url = str(request.url)
    path = without_tokens(urlsplit(url).path)
    return Exchange(request.method, machine.host_of(url), path, status, time.monotonic() - began)


def headers() -> dict[str, str]:
    """The client's headers, with the token if there is one."""
    try:
        built = build_hf_headers(library_name="uploader")
    except Exception as error:
        failure = as_failure(error)
        # The client may ask an identity provider, and then the Hub, for a token.
        if failure and failure.status and failure.status < 500 and failure.status not in (408, 429):
            raise HubFailure(Kind.TOKEN, f"{token_source()} was refused ({failure.text})") from error
        text = f"{token_source()} cannot be read ({machine.describe(error)})"
        raise failure or HubFailure(Kind.TOKEN, text) from error
    token = built.get("authorization", "").removeprefix("Bearer ")
    if not re.fullmatch(r"[!-~]*", token):
        raise HubFailure(Kind.TOKEN, f"{token_source()} holds a character that no token has")
    if len(token) >= 8 and token not in _tokens:
        _tokens.append(token)
    return built


def token_source() -> str:
    for name in ("HF_OIDC_RESOURCE", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
        if os.environ.get(name, "").strip():
            return f"the token from {name}"
    return f"the stored login ({constants.HF_TOKEN_PATH})"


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


def post_stream(
    url: str, headers: dict[str, str], body: bytes | Iterable[bytes], timeout: float | None = None
) -> Any:
    if hasattr(session(), "adapters"):
        return session().post(url, headers=headers, data=body, timeout=timeout)
    return session().post(url, headers=headers, content=body, timeout=timeout)


def as_failure(error: BaseException) -> HubFailure | None:
    """The client wraps some errors, so look along the causes. None for what is nobody's fault but ours."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, HubFailure):
            return cause
        if isinstance(cause, OfflineModeIsEnabled):
            return HubFailure(Kind.OFFLINE, "the client is in offline mode")
        if isinstance(cause, ImportError):
            return machine.unloadable_client(cause)
        if machine.is_from_network(cause) or isinstance(cause, json.JSONDecodeError):
            return HubFailure(Kind.TRANSIENT, machine.describe(cause))
        cause = cause.__cause__
    return None


def without_tokens(text: str) -> str:
    for token in list(_tokens):
        text = text.replace(token, "***")
    return redact(text)


def _inspect(request: Any, response: Any) -> None:
    if response.status_code >= 400:
        raise _refusal(request, response)
    if this_thread.lfs_paths is not None and urlsplit(str(request.url)).path.endswith("/preupload/main"):
        files = response.json()["files"]
        this_thread.lfs_paths.update(file["path"] for file in files if file["uploadMode"] == "lfs")


def _refusal(request: Any, response: Any) -> HubFailure:
    """`request` is the first of its redirects, and `response` the last."""
    url, status = str(response.url), response.status_code
    path = urlsplit(url).path.removeprefix(urlsplit(ENDPOINT).path)
    from_storage = request.method == "PUT" or not _HUB_PATH.match(path)
    reply_headers = {name.lower(): value for name, value in response.headers.items()}
    failure = classify(status, _error_text(response, reply_headers), reply_headers, from_storage=from_storage)

    is_download = from_storage and request.method == "GET"
    proxies = " or ".join(machine.proxies_for(url)) if status in (403, 407) else ""
    if status == 407 or (proxies and "html" in reply_headers.get("content-type", "")):
        # A proxy's page of refusal looks like that of storage, so it shows no file to be lost.
        failure.kind = Kind.REFUSED if is_download else Kind.SETUP
        failure.text += (
            f" from {machine.host_of(url)} or a proxy on the way. Check {proxies or 'HTTPS_PROXY'}"
        )
    elif is_download and status in (403, 404, 410):
        failure.kind = Kind.WITHHELD
    elif path.endswith("/validate-yaml") and failure.kind is Kind.REFUSED:
        failure = HubFailure(Kind.BAD_FILE, f"invalid front matter in README.md ({failure.text})")
    elif failure.kind in (Kind.TOKEN, Kind.NO_REPO):
        _name_the_token(failure, request, response.request)
    return failure


def _name_the_token(failure: HubFailure, first: Any, last: Any) -> None:
    """To a request with no token, "no such repo" says nothing about the repo."""
    if "authorization" in last.headers:
        if failure.kind is Kind.TOKEN:
            failure.text += f" (with {token_source()})"
        return
    failure.kind = Kind.TOKEN
    if "authorization" in first.headers:
        host = machine.host_of(str(last.url))
        failure.text += f" (HF_ENDPOINT redirects to {host}, and the token does not follow)"
        return
    failure.had_no_token = True
    is_withheld = constants.HF_HUB_DISABLE_IMPLICIT_TOKEN
    failure.text += (
        " (HF_HUB_DISABLE_IMPLICIT_TOKEN keeps any token back)" if is_withheld else " (with no token)"
    )


def _error_text(response: Any, reply_headers: dict[str, str]) -> str:
    """The header may be cut short, and a gateway's HTML page says nothing."""
    body = response.read() if hasattr(response, "read") else response.content
    response.close()
    texts = [reply_headers.get("x-error-message", "")]
    try:
        texts += _messages(json.loads(body))
    except ValueError:
        texts.append("" if body.lstrip().startswith(b"<") else body.decode(errors="replace"))
    folded = list(dict.fromkeys(" ".join(text.split()) for text in texts))
    whole = [text for text in folded if not any(text != other and text in other for other in folded)]
    return " ".join(whole)[:_LONGEST_TEXT]


def _messages(value: object) -> list[str]:
    """The texts in an error's JSON, under the keys that Hubs and their frameworks use."""
    if isinstance(value, dict):
        return _messages(
            [value.get(key) for key in ("error", "error_description", "message", "errors", "detail", "msg")]
        )
    if isinstance(value, list):
        return [text for item in value for text in _messages(item)]
    return [value] if isinstance(value, str) else []
