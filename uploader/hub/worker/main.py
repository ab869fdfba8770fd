"""Serves calls from the parent: pickles on standard input and output, a thread for each call."""

import gc
import os
import pickle
import sys
import threading
import traceback
from collections.abc import Callable
from importlib import import_module

from uploader.hub.failures import HubFailure, Kind
from uploader.hub.messages import Call, Frame, Moved, Ready, Reply
from uploader.hub.worker import calls, transport
from uploader.hub.worker.activity import report_activity


def _find(name: str) -> Callable[..., object]:
    """Commits need the rest of the client, which a run that only reads never waits for."""
    call: Callable[..., object] = getattr(calls, name, None) or getattr(
        import_module("uploader.hub.worker.commits"), name
    )
    return call


def serve() -> None:
    # Whatever a library prints must not end up among the replies.
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    lock = threading.Lock()

    def tell(message: Frame) -> None:
        frame = pickle.dumps(message)
        with lock:
            try:
                replies.write(frame)
                replies.flush()
            except BrokenPipeError:
                os._exit(0)

    def answer(call: Call) -> None:
        try:
            tell(Reply(call.number, _find(call.name)(*call.arguments)))
        except BaseException as error:  # noqa: BLE001 - the parent raises it; a Rust panic is no Exception
            failure = transport.as_failure(error) or HubFailure(Kind.BUG, traceback.format_exc())
            failure.text = transport.without_secrets(failure.text)
            tell(Reply(call.number, failure))

    transport.install(tell)
    threading.Thread(target=report_activity, args=(lambda size: tell(Moved(size)),), daemon=True).start()
    # Collection was off for the imports, which it would only have slowed.
    gc.freeze()
    gc.enable()
    tell(Ready(transport.CLIENT_VERSION))
    while True:
        try:
            call = pickle.load(sys.stdin.buffer)
        except (EOFError, pickle.UnpicklingError):
            os._exit(0)  # The parent is gone, and a transfer must not outlive it.
        threading.Thread(target=answer, args=(call,), daemon=True).start()
        del call
