"""Checks of the way to the Hub, from the client to each repo of a manifest. None of them writes."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from uploader.diagnosis.checklist import check_repos
from uploader.diagnosis.checks import Check, checked, skipped, warning
from uploader.diagnosis.machine import nearest_existing
from uploader.hub.client import Hub
from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import ClientSetup, Identity
from uploader.hub.worker.machine import CERTIFICATE_SETTINGS, broken_certificates, proxies_for
from uploader.manifest.model import Manifest
from uploader.problems import ExitCode, Problem

# In order. Each needs those before it, and none of those after it.
ROWS = ("client", "xet", "endpoint", "proxy", "certificates", "token", "repos")

_SILENCE_FIX = "Check this machine's network, its proxy and HF_ENDPOINT, or try again later."


def check_access(hub: Hub, manifest: Manifest | None) -> Iterator[Check]:
    """The rows of `ROWS`, for as long as each can be checked."""
    try:
        setup = hub.client_setup()
    except HubFailure as failure:
        yield checked("client", "cannot be started", _problem(failure))
        yield skipped("xet", "needs the client")
        yield from _unproved_route(hub, _problem(failure))
        return
    yield checked("client", f"huggingface_hub {setup.version} loads")
    yield _check_xet(setup)
    route = _check_route(hub)
    yield from route
    if any(check.status == "failed" for check in route):
        return
    try:
        identity = hub.identity()
    except HubFailure as failure:
        yield checked("token", setup.token_source or "there is none", _problem(failure))
        return
    yield _check_token(setup, identity, is_judged_by_repos=manifest is not None)
    yield (
        _check_repos(hub, manifest, identity)
        if manifest
        else skipped("repos", "name a manifest to check them")
    )


def unanswered(hub: Hub, row: str) -> Check:
    """For the row that was still being checked when time ran out."""
    if row == "client":
        message = "huggingface_hub did not load in time. Check the disk that Python lies on, and its load."
    else:
        message = f"{_host(hub.endpoint)} gave no answer in time. {_SILENCE_FIX}"
    return checked(row, "no answer", Problem("hub-failing", message, ExitCode.HUB_FAILING))


def _problem(failure: HubFailure) -> Problem:
    if failure.kind is Kind.GAVE_UP:
        return Problem("hub-failing", f"{failure}. {_SILENCE_FIX}", ExitCode.HUB_FAILING)
    return failure.problem()


def _check_xet(setup: ClientSetup) -> Check:
    if setup.why_no_xet:
        message = f"large files will go by plain LFS, which is slower, since {setup.why_no_xet}"
        return checked("xet", "off", warning("xet", message))
    detail = f"hf_xet {setup.xet_version} loads; its cache is {setup.xet_cache}"
    folder = nearest_existing(Path(setup.xet_cache))
    if folder.is_dir() and os.access(folder, os.W_OK):
        return checked("xet", detail)
    message = f"Xet cannot write to {setup.xet_cache}. Set HF_XET_CACHE to a folder that can be written."
    return checked("xet", detail, warning("xet", message))


def _check_route(hub: Hub) -> list[Check]:
    """One request with no token tries the endpoint, the proxy and the certificates together."""
    details = _route_details(hub)
    try:
        hub.reach()
    except HubFailure as failure:
        problem = _problem(failure)
        _, *parts = _unproved_route(hub, problem)
        return [checked("endpoint", details["endpoint"], problem), *parts]
    broken = broken_certificates()
    findings = {"certificates": [warning("setup", f"{broken.text}.")] if broken else []}
    return [checked(row, detail, *findings.get(row, ())) for row, detail in details.items()]


def _unproved_route(hub: Hub, problem: Problem) -> list[Check]:
    """A row fails if the problem names one of its settings. The others still show theirs."""
    settings = {"endpoint": ["HF_ENDPOINT"], "proxy": _proxies(hub), "certificates": CERTIFICATE_SETTINGS}
    rows = []
    for row, detail in _route_details(hub).items():
        is_blamed = any(setting in problem.message for setting in settings[row])
        rows.append(checked(row, detail, problem) if is_blamed else skipped(row, f"{detail}; not proved"))
    return rows


def _route_details(hub: Hub) -> dict[str, str]:
    source = "from HF_ENDPOINT" if "HF_ENDPOINT" in os.environ else "the default"
    proxies = [f"{name}={_host(os.environ[name])}" for name in _proxies(hub)]
    files = [f"{name}={os.environ[name]}" for name in CERTIFICATE_SETTINGS if os.environ.get(name)]
    return {
        "endpoint": f"{_host(hub.endpoint)}, {source}",
        "proxy": ", ".join(proxies) or "none",
        "certificates": ", ".join(files) or "those that come with the client",
    }


def _proxies(hub: Hub) -> list[str]:
    try:
        return proxies_for(hub.endpoint)
    except ValueError:  # The endpoint is no URL, which its own row says.
        return []


def _host(url: str) -> str:
    """With its scheme, and without what may be secret, however the URL is malformed."""
    scheme = found[0] if (found := re.match(r"\w+://", url)) else ""
    _login, _, rest = url.removeprefix(scheme).rpartition("@")
    return scheme + re.sub(r"[/?#].*", "", rest, flags=re.DOTALL)


def _check_token(setup: ClientSetup, identity: Identity, *, is_judged_by_repos: bool) -> Check:
    writable = ", ".join(sorted(identity.namespaces | identity.writable_repos))
    detail = (
        f"{setup.token_source or 'none is needed'}: {identity.name}, may write to {writable or 'nothing'}"
    )
    for organization, reasons in identity.restricted.items():
        detail += f"; shut out of {organization} ({', '.join(reasons)})"
    findings = []
    if not writable and not is_judged_by_repos:
        findings.append(HubFailure(Kind.TOKEN, f"{identity.name}'s token may only read").problem())
    if setup.is_copied_login:
        message = (
            f"{setup.token_source} is a copy of a browser login, which expires and is never renewed. "
            "Use a token from the Hub's settings, or unset it and run `hf auth login` here."
        )
        findings.append(warning("token", message))
    return checked("token", detail, *findings)


def _check_repos(hub: Hub, manifest: Manifest, identity: Identity) -> Check:
    try:
        row, _ = check_repos(hub, manifest, identity)
    except HubFailure as failure:
        return checked("repos", "cannot be looked at", _problem(failure))
    return checked(row.name, row.detail, *row.findings, *hub.warnings)
