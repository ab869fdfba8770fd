"""Everything that talks to the Hub. It knows repos, files and commits, but no manifest and no round.

`destination` says what a kind of storage has to do, and `repo` does it for a git repo. Its calls go through
`connection`, which retries them and picks the worker; `process` passes them to that child process, and
`worker/` makes the request. `failures` classes what goes wrong, and `retry` decides how long to wait.
`lookup`, `compare`, `publishing` and `history` work on any destination.
"""
