"""Reads a round's files by their original paths, through a cache that all processes of a user share."""
