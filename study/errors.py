"""The one root exception, and the collector that reports every fault of an input together."""

import difflib
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

_SOURCE_WIDTH = 100
_IN_ASCII = {"←": "<-", "→": "->", "−": "-", "×": "x", "÷": "/", "…": "..."}


def printable(text: str) -> str:
    """A user's text without line breaks and the control characters that a terminal obeys."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def encodable(text: str) -> str:
    """Text that `print` can write. Redirected output has a narrow encoding on Windows, such as cp1252."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return "".join(c if c.isascii() or c.encode(encoding, "ignore") else _IN_ASCII.get(c, "?") for c in text)


class StudyError(Exception):
    """A fault that the user can mend. Its message names the place, the cause and the remedy."""


@dataclass(frozen=True)
class Problem:
    """One fault. `span` marks the characters of `source` that are to blame."""

    message: str
    place: str = ""
    source: str = ""
    span: tuple[int, int] | None = None

    def __str__(self) -> str:
        lines = [f"{self.place}: {self.message}" if self.place else self.message]
        if self.source:
            first, last = self.span or (0, 0)
            start = max(0, first - _SOURCE_WIDTH // 2) if last > _SOURCE_WIDTH else 0
            shown = self.source[start : start + _SOURCE_WIDTH]
            lines.append("    " + printable(shown))
            if self.span:
                indent, end = first - start, min(last - start, len(shown))
                lines.append("    " + " " * indent + "^" * max(1, end - indent))
        return "\n".join(lines)


class InputError(StudyError):
    """One or more faults in a spec, a formula or a call's arguments."""

    def __init__(self, problems: Sequence[Problem], subject: str = "") -> None:
        super().__init__(problems, subject)
        self.problems, self.subject = tuple(problems), subject

    def __str__(self) -> str:
        count = len(self.problems)
        if count == 1 and not self.subject:
            return str(self.problems[0])
        lines = [f"  {line}" for problem in self.problems for line in str(problem).splitlines()]
        return "\n".join([f"{self.subject or 'The input'} has {counted(count, 'problem')}:", *lines])


class Problems:
    """Collects faults, each once, so that they are reported together."""

    def __init__(self) -> None:
        self._found: dict[Problem, None] = {}

    def __len__(self) -> int:
        return len(self._found)

    def __iter__(self) -> Iterator[Problem]:
        return iter(self._found)

    def extend(self, problems: Iterable[Problem]) -> None:
        self._found |= dict.fromkeys(problems)

    def add(self, place: str, message: str) -> None:
        self._found[Problem(message, place)] = None

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Record a StudyError raised in the block, with `place` before its own place, and go on after the block."""
        try:
            yield
        except InputError as error:
            self.extend(replace(each, place=".".join(filter(None, (place, each.place)))) for each in error.problems)
        except StudyError as error:
            self.add(place, str(error))

    def raise_any(self, subject: str = "") -> None:
        if self._found:
            raise InputError(list(self._found), subject)


def counted(count: int, noun: str) -> str:
    """As in "1 fit" and "2,000 fits"."""
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def suggest(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown name 'x'.": the nearest known name, or else a list of them."""
    options = list(known)
    folded = {option.casefold(): option for option in options}
    near = difflib.get_close_matches(name.casefold(), folded, n=1, cutoff=0.7)
    near = near or sorted((key for key in folded if name.casefold().startswith(key)), key=len, reverse=True)
    if near:
        return f"Did you mean {folded[near[0]]!r}?"
    if not options:
        return "None is defined."
    return f"Choose from {', '.join(options[:20])}{', ...' if len(options) > 20 else '.'}"
