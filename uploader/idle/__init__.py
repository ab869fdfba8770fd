"""Notices GPUs that idle, and tells a person."""
