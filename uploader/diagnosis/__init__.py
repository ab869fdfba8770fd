"""Checks whether uploads can work from this machine, for `doctor` and `preflight`."""
