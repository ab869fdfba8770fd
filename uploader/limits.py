"""The Hub's limits, and those that uploader keeps to so as to stay inside them."""

DIRECTORY_ENTRIES = 10_000
PATH_CHARACTERS = 1_000
LFS_FROM_BYTES = 10_000_000
REGULAR_FILE_BYTES = 10 * 2**20

COMMIT_OPERATIONS = 1_000
COMMIT_REGULAR_BYTES = 256_000_000
# Batches aim lower, because the worker holds the content of two commits in memory.
BATCH_REGULAR_BYTES = 200_000_000
# Bounds what a crash leaves transferred but not committed.
BATCH_LFS_BYTES = 20_000_000_000
RECORD_BYTES = 8_000_000

# For any option. Some 30 years, which every timer takes.
LONGEST_SECONDS = 10**9

PACK_MEMBER_BYTES = 1_000_000
SHARD_BYTES = 9_000_000
SPLIT_ABOVE_BYTES = 9_500_000
PART_BYTES = 9_000_000
PACK_ADVISED_ABOVE = 2_000
