"""A manifest: how it is read, which of its rules takes a path, and where in a repo that path goes."""
