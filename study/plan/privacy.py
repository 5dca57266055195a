"""Which columns of a population file the spec names, and how the others are kept out of a run's results."""

import inspect
import re
from bisect import bisect_left
from functools import cached_property

from study.paths import without_paths
from study.plan import names_used
from study.plan.inputs import Inputs

_BLANK = "…"
_WORD = re.compile(r"[^\W_]+")
_SHORTEST = 3  # letters, from which the start of a word gives it away
_SOURCE = re.compile(r'(^  File ".*", line \d+.*\n(?:    .*\n)*)', re.MULTILINE)  # a traceback's frame, with its code
_BLANKS = re.compile(rf"{_BLANK}(?:[ .,+_-]*{_BLANK})+")


def named(inputs: Inputs) -> set[str]:
    """The names in the spec's expressions, formulas and estimands, and those that its variables' functions ask for."""
    names = names_used.variables(inputs.spec) | inputs.spec.population.categories.keys()
    for place, function in inputs.functions.items():
        if not place.startswith("methods."):
            names.update(inspect.signature(function).parameters)
    return names


class Censor:
    """Takes absolute paths, and a file's columns that the spec does not name, out of a fit's messages.

    A user's method is given every column, so its exceptions and warnings may quote any, rounded or cut short. So they
    lose every number, and every word that begins a word of those columns or of their names.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def __call__(self, text: str, method: str) -> str:
        text = without_paths(text)
        if not (text and self._inputs.spec.methods[method].has_code and self._words):
            return text
        pieces = _SOURCE.split(text)
        pieces[::2] = [_BLANKS.sub(_BLANK, _WORD.sub(self._word, piece)) for piece in pieces[::2]]
        return "".join(pieces)

    @cached_property
    def _words(self) -> list[str]:
        if (file := self._inputs.file) is None:
            return []
        unnamed = file.columns.keys() - named(self._inputs)
        texts = (str(text) for name in unnamed for text in (name, *file.levels.get(name, ())))
        return sorted({word for text in texts for word in _WORD.findall(text.casefold())})

    def _word(self, match: re.Match[str]) -> str:
        word = match[0].casefold()
        nearest = self._words[min(bisect_left(self._words, word), len(self._words) - 1)]
        may_be_cut = len(word) >= _SHORTEST or match.string.startswith("..", match.end())
        is_held = nearest.startswith(word) if may_be_cut else nearest == word
        return _BLANK if is_held or word[0].isdigit() else match[0]
