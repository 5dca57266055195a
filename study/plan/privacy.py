"""Which columns of a population file the spec names, and how the others are kept out of a run's results."""

import inspect
import re
from collections import defaultdict
from functools import cached_property

import numpy as np

from study.paths import without_paths
from study.plan import mentions
from study.plan.inputs import Inputs

_BLANK = "…"
_SHORTEST = 3  # letters of a label that is looked for
_UNMISTAKABLE = 8  # letters, from which a label counts even within a longer word
_LONG_NUMBER = re.compile(r"\d[\d.]{3,}\d(?:e[+-]?\d+)?")


def named(inputs: Inputs) -> set[str]:
    """The names in the spec's expressions, formulas and estimands, and those that its variables' functions ask for."""
    names = mentions.variables(inputs.spec) | inputs.spec.population.categories.keys()
    for place, function in inputs.functions.items():
        if not place.startswith("methods."):
            names.update(inspect.signature(function).parameters)
    return names


class Censor:
    """Takes absolute paths, and the values of a file's columns that the spec does not name, out of a fit's messages.

    A user's method is given every column, so its exceptions and warnings may quote any.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def __call__(self, text: str) -> str:
        text = without_paths(text)
        if not (text and self._unnamed):
            return text
        return _LONG_NUMBER.sub(self._number, self._without_labels(text))

    @cached_property
    def _unnamed(self) -> list[str]:
        file = self._inputs.file
        return [] if file is None else sorted(file.columns.keys() - named(self._inputs))

    @cached_property
    def _labels(self) -> dict[str, dict[int, set[str]]]:
        """By their first letters and their length, since a column of names has as many labels as rows."""
        assert self._inputs.file is not None
        found: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for label in (label for name in self._unnamed for label in self._inputs.file.levels.get(name, ())):
            if isinstance(label, str) and len(label) >= _SHORTEST:
                found[label[:_SHORTEST]][len(label)].add(label)
        return dict(found)

    @cached_property
    def _numbers(self) -> np.ndarray:
        file = self._inputs.file
        assert file is not None
        return np.unique(
            np.concatenate([[np.inf], *(abs(file.columns[k]) for k in self._unnamed if k not in file.levels)])
        )

    def _without_labels(self, text: str) -> str:
        kept = []
        at = 0
        while at < len(text):
            labels = self._labels.get(text[at : at + _SHORTEST], {})
            lengths = [size for size in labels if text[at : at + size] in labels[size] and _stands_out(text, at, size)]
            kept.append(_BLANK if lengths else text[at])
            at += max(lengths, default=1)
        return "".join(kept)

    def _number(self, match: re.Match[str]) -> str:
        value = float(match[0]) if match[0].count(".") < 2 else np.nan
        return _BLANK if value < np.inf and self._numbers[np.searchsorted(self._numbers, value)] == value else match[0]


def _stands_out(text: str, start: int, size: int) -> bool:
    return size >= _UNMISTAKABLE or not (
        text[start - 1 : start].isalnum() or text[start + size : start + size + 1].isalnum()
    )
