"""The files of this machine: walking, classifying, hashing, the secret scan, local state and deletion."""
