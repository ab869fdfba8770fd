"""The command line: parse, print and exit."""

import time

STARTED_AT = time.monotonic()
