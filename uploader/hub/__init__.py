"""Everything that talks to the Hub. It knows repos, files and commits, but no manifest and no round.

A call starts at `client.Hub`. `connection` retries it and picks the worker, `process` passes it to that
child process, and `worker/` makes the request. `failures` classes what goes wrong, and `retry` decides
how long to wait. `lookup`, `compare`, `counting` and `commit` are built on these calls.
"""
