"""What a record keeps of a file besides its bytes and its time, so that a job finds it as it left it."""

from typing import Any, NamedTuple

from uploader.formats.fields import count, string

EXECUTABLE_BITS = 0o111


class Link(NamedTuple):
    """A symbolic link within a round. Both are paths of the round."""

    path: str
    target: str

    def leads_to(self, path: str) -> str:
        """For the link's own path, or one below it."""
        return self.target + path.removeprefix(self.path)


class Traits(NamedTuple):
    """`link` is the first on the way to the file. `names` are the checkpoints that it calls best or last."""

    executable_bits: int = 0
    link: Link | None = None
    names: tuple[str, ...] = ()

    @classmethod
    def from_columns(cls, columns: list[Any]) -> "Traits":
        bits, link, names = columns
        if link is not None:
            path, target = link
            link = Link(string(path), string(target))
        return cls(count(bits) & EXECUTABLE_BITS, link, tuple(map(string, names)))


PLAIN = Traits()
