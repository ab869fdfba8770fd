"""A stand-in for the Hugging Face Hub on this machine, for rehearsals, tests and benchmarks.

The real client talks to it over HTTP. `server` reads a request, `Sandbox` logs it and lets a test step in, a
handler in `api` answers it, and `store` keeps the repos. Nothing here shares code with the uploader that it
checks.
"""

from uploader.sandbox import refusals
from uploader.sandbox.link import Link
from uploader.sandbox.messages import Reply, Request
from uploader.sandbox.sandbox import Sandbox
from uploader.sandbox.settings import Access

__all__ = ["Access", "Link", "Reply", "Request", "Sandbox", "refusals"]
