"""Get a run's outputs onto the Hugging Face Hub, verified, before the machine is deleted.

Each command is a function that returns its result, or raises `UploaderError` with the result in it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from uploader.commands.apply import apply
    from uploader.commands.cache import CacheResult, cache
    from uploader.commands.check import CheckResult, check
    from uploader.commands.close import CloseResult, close
    from uploader.commands.consolidate import ConsolidateResult, consolidate
    from uploader.commands.doctor import DoctorResult, doctor
    from uploader.commands.fetch import FetchResult, fetch, fetch_dir, fetch_file, read_file
    from uploader.commands.gc import GcResult, gc
    from uploader.commands.init import InitResult, init
    from uploader.commands.locate import LocateResult, locate
    from uploader.commands.plan import PlanResult, plan
    from uploader.commands.preflight import PreflightResult, preflight
    from uploader.commands.remove import RemoveResult, remove
    from uploader.commands.report import ReportResult, report
    from uploader.commands.run import RunResult, run
    from uploader.commands.status import StatusResult, status
    from uploader.commands.unpack import UnpackResult, unpack
    from uploader.commands.verify import VerifyResult, verify
    from uploader.commands.watch import WatchResult, watch
    from uploader.upload.making import ApplyResult

from uploader.errors import Interrupted, Result, RoundWarning, UploaderError
from uploader.problems import ExitCode, Problem

__all__ = [
    "ApplyResult",
    "CacheResult",
    "CheckResult",
    "CloseResult",
    "ConsolidateResult",
    "DoctorResult",
    "ExitCode",
    "FetchResult",
    "GcResult",
    "InitResult",
    "Interrupted",
    "LocateResult",
    "PlanResult",
    "PreflightResult",
    "Problem",
    "RemoveResult",
    "ReportResult",
    "Result",
    "RoundWarning",
    "RunResult",
    "StatusResult",
    "UnpackResult",
    "UploaderError",
    "VerifyResult",
    "WatchResult",
    "apply",
    "cache",
    "check",
    "close",
    "consolidate",
    "doctor",
    "fetch",
    "fetch_dir",
    "fetch_file",
    "gc",
    "init",
    "locate",
    "plan",
    "preflight",
    "read_file",
    "remove",
    "report",
    "run",
    "status",
    "unpack",
    "verify",
    "watch",
]


def __getattr__(name: str) -> Any:
    """Commands load on first use, so that `check` pays for no other."""
    if name not in __all__:
        raise AttributeError(f"module 'uploader' has no attribute {name!r}")
    command = "fetch" if name.endswith(("_dir", "_file")) else name.removesuffix("Result").lower()
    return getattr(import_module(f"uploader.commands.{command}"), name)


def __dir__() -> list[str]:
    return __all__
