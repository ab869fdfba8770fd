"""Defaults that the functions and the command line share."""

# Long enough to outlast the Hub's hourly limit on commits.
RETRY_BUDGET = 3900.0
STALL_TIMEOUT = 300.0
COUNT_TIME_LIMIT = 60.0
# The fleet may share as few as 128.
COMMITS_PER_HOUR = 96
SETTLE = 30.0
EVERY = 300.0
# Kubernetes and Slurm both allow 30 s by default.
GRACE = 25.0
OLDER_THAN_DAYS = 14.0
