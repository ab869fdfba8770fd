"""A round's inputs: which files they are, their pins, and their staging on the disk."""
