"""Serves the parent's calls, each on a thread of its own. Whatever happens, every call gets a reply."""

import os
import pickle
import socket
import threading
import traceback
import warnings
from collections.abc import Callable
from importlib import import_module
from types import ModuleType

from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Call, Frame, Moved, Ready, Reply, Unusable
from uploader.hub.worker import machine
from uploader.hub.worker.activity import report_activity
from uploader.text import redact


def serve(calls_descriptor: int, frames_descriptor: int) -> None:
    """Both are pipes of pickles. Unlike standard output, nothing else in the process knows of them."""
    calls, frames = os.fdopen(calls_descriptor, "rb"), os.fdopen(frames_descriptor, "wb")
    lock = threading.Lock()

    def tell(frame: Frame) -> None:
        encoded = pickle.dumps(frame)
        with lock:
            try:
                frames.write(encoded)
                frames.flush()
            except BrokenPipeError:
                os._exit(0)

    def answer(call: Call) -> None:
        try:
            tell(Reply(call.number, _find(call.name)(*call.arguments)))
        except BaseException as error:  # noqa: BLE001 - the parent raises it; a Rust panic is no Exception
            failure = transport.as_failure(error) or HubFailure(Kind.BUG, traceback.format_exc())
            failure.text = transport.without_tokens(failure.text)
            tell(Reply(call.number, failure))

    # What a host's sitecustomize may have set: warnings as errors, and a timeout for every socket.
    warnings.simplefilter("ignore")
    socket.setdefaulttimeout(None)
    try:
        machine.check_endpoint()
        transport = _load("transport")
        transport.install(tell)
    except HubFailure as failure:
        tell(Unusable(redact(failure.text)))
        os._exit(1)
    threading.Thread(target=report_activity, args=(lambda size: tell(Moved(size)),), daemon=True).start()
    tell(Ready(transport.CLIENT_VERSION))
    try:
        while True:
            threading.Thread(target=answer, args=(pickle.load(calls),), daemon=True).start()
    except (EOFError, pickle.UnpicklingError):
        os._exit(0)  # The parent is gone, and a transfer must not outlive it.
    except BaseException:  # noqa: BLE001 - the end of the process fails every call, with this as its text
        traceback.print_exc()
        os._exit(1)


def _find(name: str) -> Callable[..., object]:
    """Commits need the rest of the client, which a run that only reads never waits for."""
    modules = map(_load, ("calls", "quota", "buckets", "commits"))
    call: Callable[..., object] = next(getattr(module, name) for module in modules if hasattr(module, name))
    return call


def _load(name: str) -> ModuleType:
    try:
        return import_module(f"uploader.hub.worker.{name}")
    except Exception as error:
        raise machine.unloadable_client(error) from error
