"""Tells a fault in this machine's set-up from a fault of the Hub, and names the setting to mend.

Waiting cures none of these. It imports no client, since a client that cannot be loaded is one of them.
"""

import os
import re
import socket
import ssl
import tempfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from uploader.hub.failures import HubFailure, Kind

_PROXY_SETTINGS = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
CERTIFICATE_SETTINGS = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG", "UNKNOWN_PROTOCOL")
# By name, since each client brings another HTTP library.
_UNUSABLE_URL = {
    "UnsupportedProtocol",
    "InvalidSchema",
    "InvalidURL",
    "InvalidProxyURL",
    "LocationParseError",
}
_NETWORK_LIBRARIES = ("requests", "urllib3", "httpx", "httpcore", "h11", "http", "ssl")


def check_endpoint() -> None:
    if (endpoint := os.environ.get("HF_ENDPOINT")) is None:
        return
    try:
        url = urlsplit(endpoint)
        is_url = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        is_url = False
    if not is_url or re.search(r"[\s?#]", endpoint):
        shown = re.sub(r"^(\w+://)?.*@", r"\1", endpoint, flags=re.DOTALL)
        raise _setup(f"HF_ENDPOINT is not a URL: {shown!r}. Unset it, or write it as https://HOST")


def unloadable_client(error: BaseException) -> HubFailure:
    """The client reads its settings as it is imported, and quotes a value that it cannot use."""
    settings = [
        name for name, value in os.environ.items() if name.startswith("HF_") and repr(value) in str(error)
    ]
    fix = "Install it for this Python: pip install --upgrade huggingface_hub"
    if settings and not isinstance(error, ImportError):
        fix = f"Correct or unset {' or '.join(settings)}"
    return _setup(f"huggingface_hub cannot be loaded ({describe(error)}). {fix}")


def unusable_session(error: BaseException) -> HubFailure:
    """Making an HTTP session reads the settings for certificates and proxies."""
    if isinstance(error, OSError) and (broken := broken_certificates()):
        return broken
    if proxies := [name for name, value in os.environ.items() if value and name.lower() in _PROXY_SETTINGS]:
        return _unusable_proxy(proxies, error)
    return unloadable_client(error)


def no_answer(error: BaseException, url: str) -> HubFailure:
    """Why a request got no reply."""
    host, proxies, chain = host_of(url), proxies_for(url), list(causes(error))
    names = {type(cause).__name__ for cause in chain}
    tls = [cause for cause in chain if isinstance(cause, ssl.SSLError)]
    route = f" through the proxy in {' or '.join(proxies)}" if proxies else ""
    text = f"no answer from {host}{route} ({describe(error)})"

    is_about_a_file = type(error) is OSError or "FileNotFoundError" in names
    if (tls or is_about_a_file) and (broken := broken_certificates()):
        return HubFailure(Kind.SETUP, broken.text, host=host)
    if untrusted := next((cause for cause in tls if isinstance(cause, ssl.SSLCertVerificationError)), None):
        text = (
            f"the certificate of {host} is not trusted ({describe(untrusted)}). Set SSL_CERT_FILE and "
            "REQUESTS_CA_BUNDLE to a file with the certificate of the authority that signed it"
        )
        return HubFailure(Kind.SETUP, text, host=host)
    if any(getattr(cause, "reason", None) in _NOT_TLS for cause in tls):
        settings = " or ".join([*proxies, "HF_ENDPOINT"])
        return HubFailure(Kind.SETUP, f"{text}. It does not speak HTTPS: correct {settings}", host=host)
    if names & _UNUSABLE_URL:
        return _unusable_proxy(proxies, error) if proxies else _setup(f"{text}. Correct HF_ENDPOINT")
    if "ProxyError" in names and re.search(r"\b40[37] ", str(chain[-1])):
        return HubFailure(Kind.SETUP, f"{text}. The proxy refuses: correct or unset it", host=host)

    is_unknown = any(isinstance(c, socket.gaierror) and c.errno == socket.EAI_NONAME for c in chain)
    if proxies and (is_unknown or "ConnectionRefusedError" in names):
        return HubFailure(Kind.UNREACHABLE, text)
    if host == host_of(os.environ.get("HF_ENDPOINT", "")):
        text += ", which HF_ENDPOINT names"
        if is_unknown:
            return HubFailure(Kind.UNREACHABLE, text)
    return HubFailure(Kind.SLOW if "ReadTimeout" in names else Kind.TRANSIENT, text)


def is_from_network(error: BaseException) -> bool:
    is_from_library = type(error).__module__.startswith(_NETWORK_LIBRARIES)
    return is_from_library or isinstance(error, ConnectionError | TimeoutError)


def proxies_for(url: str) -> list[str]:
    """The settings that send this URL through a proxy."""
    from urllib.request import proxy_bypass  # slow to import, and only a failure needs it

    wanted = (f"{urlsplit(url).scheme}_proxy", "all_proxy")
    names = [name for name, value in os.environ.items() if value and name.lower() in wanted]
    return names if names and not proxy_bypass(host_of(url)) else []


def host_of(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error, and those that it was raised over: libraries wrap them."""
    cause: BaseException | None = error
    while cause:
        yield cause
        cause = cause.__cause__ or cause.__context__


def describe(error: BaseException) -> str:
    """On one line. requests quotes a URL without its host, and the query may be signed."""
    return re.sub(r"\?\S+=\S+", "", " ".join(f"{type(error).__name__}: {error}".split()))


def _unusable_proxy(settings: list[str], error: BaseException) -> HubFailure:
    """The error's own text is left out, since it may quote the proxy's password."""
    names = " or ".join(settings)
    if any(os.environ[name].lower().startswith("socks") for name in settings):
        return _setup(
            f"the SOCKS proxy in {names} cannot be used ({type(error).__name__}). Unset it, or write it as "
            "socks5://HOST:PORT and run: pip install socksio pysocks"
        )
    return _setup(f"{names} cannot be used ({type(error).__name__}). Correct or unset it")


def broken_certificates() -> HubFailure | None:
    for name in CERTIFICATE_SETTINGS:
        path = os.environ.get(name)
        try:
            if path and not os.path.isdir(path):
                ssl.create_default_context(cafile=path)
        except OSError as error:
            return _setup(f"{name} names no file of certificates ({path}: {error}). Correct or unset it")
    return None


def _setup(text: str) -> HubFailure:
    return HubFailure(Kind.SETUP, text)


def writable_xet_cache(usual: str) -> str:
    """Xet fails every transfer where it cannot keep a cache, as under a home folder that is read-only."""
    nearest = next(
        folder
        for folder in (Path(usual).absolute(), *Path(usual).absolute().parents)
        if os.path.lexists(folder)
    )
    if os.path.isdir(nearest) and os.access(nearest, os.W_OK):
        return usual
    try:
        own = Path(tempfile.gettempdir()) / f"uploader-{os.getuid()}"
        own.mkdir(mode=0o700, exist_ok=True)
        return str(own / "xet") if own.lstat().st_uid == os.getuid() else tempfile.mkdtemp(prefix="uploader-")
    except OSError:
        return usual  # Plain LFS takes over.
