"""Finds the values with which a template gives a text: a round's name, or the folders of a `strip`."""

from collections.abc import Callable, Iterator, Mapping, Sequence

# Only a template that repeats several names gets near this.
MOST_STEPS = 200_000

Values = dict[str, str]


class TooManyWays(Exception):
    pass


class Template:
    """`pieces` are fixed texts and names in turn. A name takes one of its `choices`, or any text without a /.

    A regular expression would take exponential time. Here no dead end is entered twice.
    """

    def __init__(self, pieces: Sequence[str], choices: Mapping[str, Sequence[str]]) -> None:
        self._texts, self._names, self._choices = pieces[::2], pieces[1::2], choices

    def ways(self, text: str, is_value: Callable[[str], bool] = bool) -> Iterator[Values]:
        """Those come first in which the earlier names take the most."""
        dead_ends: set[tuple[object, ...]] = set()
        steps = 0

        def from_here(number: int, start: int, chosen: Values) -> Iterator[Values]:
            nonlocal steps
            if number == len(self._names):
                if start == len(text):
                    yield chosen
                return
            situation = (number, start, *(chosen.get(name) for name in self._names[number:]))
            if situation in dead_ends:
                return
            name, following, has_way = self._names[number], self._texts[number + 1], False
            for value in self._values(name, chosen, text, start, following):
                if (steps := steps + 1) > MOST_STEPS:
                    raise TooManyWays
                if text.startswith(value + following, start) and is_value(value):
                    for way in from_here(number + 1, start + len(value + following), chosen | {name: value}):
                        has_way = True
                        yield way
            if not has_way:
                dead_ends.add(situation)

        if text.startswith(self._texts[0]) and text.endswith(self._texts[-1]):
            yield from from_here(0, len(self._texts[0]), {})

    def _values(self, name: str, chosen: Values, text: str, start: int, following: str) -> Sequence[str]:
        if name in chosen:
            return [chosen[name]]
        if choices := self._choices.get(name):
            return choices
        longest = text[start:].partition("/")[0]
        lengths = range(len(longest), 0, -1)
        return [longest[:length] for length in lengths if text.startswith(following, start + length)]
