"""The job that `run` holds: its processes, and restoring its files before it starts."""
