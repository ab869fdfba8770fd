"""The index: a round's files, in tables that are sorted by path and do not grow in memory.

It only arranges what the disk, the records and the resolved manifest say, so it can always be rebuilt.
"""
