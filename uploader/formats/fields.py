"""Checks the fields of a stored JSON document, which is input from outside."""

# What reading a damaged document can raise.
MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)


def string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{type(value).__name__} stands where text belongs")
    return value
