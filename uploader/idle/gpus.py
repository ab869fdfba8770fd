"""Asks nvidia-smi how busy the GPUs are."""

import re
import shutil
import threading
import time

from uploader.programs import BoundedProgram, ProgramFailed

# Without persistence mode, nvidia-smi takes seconds for each GPU.
TIMEOUT_SECONDS = 20.0

_QUERY = ("nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits")
_READING = re.compile(r"(\d+(?:\.\d+)?)(?: ?%)?|N/A|\[.*\]")


def has_nvidia_smi() -> bool:
    return shutil.which(_QUERY[0]) is not None


def parse_utilization(output: str) -> list[float]:
    """Percent for each GPU. Other lines, such as the driver's warnings, are no readings."""
    readings = [found for line in output.splitlines() if (found := _READING.fullmatch(line.strip()))]
    for reading in readings:
        if reading[1] is None:
            raise ProgramFailed(f"gives {reading[0]} as a GPU's utilization")
    if not readings:
        raise ProgramFailed("lists no GPU")
    return [float(reading[1]) for reading in readings]


class GpuSampler:
    """Reads the GPUs' utilization. Setting `cancel` ends a sample that is under way."""

    def __init__(self, cancel: threading.Event) -> None:
        self._cancel = cancel
        self._program = BoundedProgram(_QUERY)

    def sample(self) -> list[float]:
        """Percent for each GPU, or `ProgramFailed` where that cannot be told for all of them."""
        limit = time.monotonic() + TIMEOUT_SECONDS
        return parse_utilization(self._program.run(lambda: self._cancel.is_set() or time.monotonic() > limit))
