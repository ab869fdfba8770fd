"""The child process that makes every request, and the only code that imports huggingface_hub.

It is a process because a frozen transfer can only be ended with its process, the client reads its settings
once at import, and a host program's own use of the client must stay as it is.
"""
