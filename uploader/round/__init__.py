"""A round as a whole: its attempts, the fate of each file, what leaves it, and whether it is safe."""
