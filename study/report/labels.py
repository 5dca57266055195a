"""The words shown for a study's names and levels, from `[labels]`."""

import itertools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from study.errors import StudyError
from study.measures.definitions import MEASURES

_TIGHT_LETTERS = 24
_OTHER_NAMES = {
    "method": "Method",
    "selection": "Selection",
    "truth": "Truth",
    "n_ok": "Good fits",
    "n_failed": "Failed fits",
}


def level_text(value: Any) -> str:
    """A level as a spec would write it."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def point_names(coords: Mapping[str, Sequence[Any]]) -> list[str]:
    """Each point of an estimand's own dimensions in C order, as in "T = 16, category = 3"."""
    settings = ([f"{dim} = {level_text(level)}" for level in levels] for dim, levels in coords.items())
    return [", ".join(point) for point in itertools.product(*settings)]


def inert(value: object) -> str:
    """A value as a cell's text, with an apostrophe before any that a spreadsheet would run as a formula."""
    text = level_text(value)
    if not isinstance(value, str):
        return text
    text = text.replace("\r", " ")
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


@dataclass(frozen=True)
class Labels:
    """`names` gives the words for a variable, estimand, method or scheme; `levels` those for each level of a name."""

    names: Mapping[str, str] = field(default_factory=dict)
    levels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def read(cls, labels: Mapping[str, Any], categories: Mapping[Any, Sequence[Any]]) -> "Labels":
        """A text names a thing; a list names its `categories` in order; a table names levels, and itself by its key."""
        names, levels = {}, {}
        for key, label in labels.items():
            if isinstance(label, str):
                names[key] = label
            elif isinstance(label, Mapping):
                levels[key] = {level_text(level): str(text) for level, text in label.items()}
                names[key] = str(label.get(key, key))
            elif not isinstance(label, Sequence):
                raise StudyError(f"labels.{key} must be a text, or a list or table with a text for each level.")
            elif len(label) == len(categories.get(key, ())):
                levels[key] = dict(zip(map(level_text, categories[key]), map(str, label), strict=True))
        return cls(names, levels)

    def alias(self, key: str, other: str) -> "Labels":
        """These labels with `key` worded as `other` is, unless it has words of its own."""
        levels = {key: self.levels[other]} if other in self.levels else {}
        return Labels({key: self.name(other), **self.names}, {**levels, **self.levels})

    def name(self, key: Hashable) -> str:
        name = str(key)
        return self.names.get(name, MEASURES[name].label if name in MEASURES else _OTHER_NAMES.get(name, name))

    def level(self, dim: Hashable, value: Any) -> str:
        text = level_text(value)
        if text in self.levels.get(str(dim), {}):
            return self.levels[str(dim)][text]
        if isinstance(value, str):
            return self.names.get(value, value)
        if isinstance(value, float | int) and not isinstance(value, bool):
            return f"{value:,.13g}" if abs(value) >= 10_000 or dim == "n" else f"{value:.6g}"
        return text

    def setting(self, dim: Hashable, value: Any, tight: bool = False) -> str:
        """A level so that it can stand alone: "extremes", but "n = 1,000".

        Where room is `tight`, a long label gives way to the spec's name, lest the level itself be cut off.
        """
        text, name = self.level(dim, value), self.name(dim)
        name = min(name, str(dim), key=len) if tight and len(name) > _TIGHT_LETTERS else name
        labelled = level_text(value) in self.levels.get(str(dim), {}) or value in self.names
        is_word = isinstance(value, str) and (dim == "method" or (len(text) > 1 and text[0].isalpha()))
        return text if labelled or (is_word and text not in ("True", "False")) else f"{name} = {text}"
