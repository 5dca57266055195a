"""What a run asked for: all that it takes to lay its stored pieces out as labelled arrays, with no spec at hand."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from study.digest import digest

# 2: in the netCDF files the methods' dimension is `analysis`, not `method`, and `bias_mcse` includes the truth's error.
#    A record has `editions` and a `design`, and a key may have tags.
FORMAT = 2

# The keys of what is stored only to check a user's function by: a fit, that fit a second time, and a trace of rows.
CHECK = "check-"
AGAIN = f"{CHECK}again-"
TRACE = f"{CHECK}trace-"


def tagged(key: str, tags: Sequence[str]) -> str:
    """A key in the store: that of the plan, and the edition of each function of the user's behind it."""
    return ".".join([key, *tags])


def untagged(stored: str) -> tuple[str, list[str]]:
    key, *tags = stored.split(".")
    return key, tags


@dataclass(frozen=True)
class Record:
    """What one run asked for. Cells are numbered in C order over `axes`.

    `estimands[name]` has the `coords` of its own dimensions and its `attrs`. `keys[cell][method][estimand]` and
    `truths[cell][estimand]` are keys in the store. `counts[cell]` is the number of replicates, which is only that
    of a pilot while `pilot` is set. `plan` is the name of the file that holds the packed plan.

    `editions` has the tag of each function of the user's, by its place in the spec. `design` is what a report says of
    the study, as JSON.
    """

    name: str
    axes: dict[str, list[Any]]
    methods: list[str]
    estimands: dict[str, dict[str, Any]]
    keys: list[dict[str, dict[str, str]]]
    truths: list[dict[str, str]]
    counts: list[int]
    timeout: float | None
    provenance: dict[str, Any]
    pilot: bool = False
    plan: str = ""
    editions: dict[str, str] = field(default_factory=dict)
    design: str = ""

    @cached_property
    def identity(self) -> str:
        """A hash that is equal for two runs of the same text that ask for the same numbers, wherever they ran."""
        order = [list(self.axes), [[name, *estimand["coords"]] for name, estimand in self.estimands.items()]]
        asked = {name: getattr(self, name) for name in ("axes", "methods", "estimands", "counts", "timeout", "pilot")}
        return digest(order, asked, self.numbers, self.provenance["spec"])

    @cached_property
    def numbers(self) -> str:
        """A hash that is equal for two runs whose replicates are alike, however many each has."""
        return digest(repr((self.keys, self.truths)))

    @cached_property
    def study(self) -> str:
        """A hash that is equal for two runs of one spec, code and data, however the user's functions behaved."""
        plain = repr((self.keys, self.truths))
        for tag in self.editions.values():
            plain = plain.replace(f".{tag}", "")
        return digest(plain)

    @property
    def method_dim(self) -> str:
        """What the netCDF files call the methods' dimension: `analysis`, with underscores if the study has that name.

        Under the name `method`, plain xarray's `.sel(method=...)` would return every method in silence.
        """
        taken = {*self.axes, *(dim for estimand in self.estimands.values() for dim in estimand["coords"])}
        name = "analysis"
        while name in taken:
            name += "_"
        return name

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(levels) for levels in self.axes.values())

    def own_shape(self, estimand: str) -> tuple[int, ...]:
        return tuple(len(levels) for levels in self.estimands[estimand]["coords"].values())

    def size(self, estimand: str) -> int:
        return math.prod(self.own_shape(estimand))

    @cached_property
    def all_keys(self) -> set[str]:
        answers = {key for cell in self.keys for method in cell.values() for key in method.values()}
        return answers | {key for cell in self.truths for key in cell.values()}

    def rests_on(self, stored: str) -> bool:
        """Whether the run asks for a key, or a function of the user's in it is checked by that key."""
        if stored.startswith(CHECK):
            return set(untagged(stored)[1]) <= set(self.editions.values())
        return stored in self.all_keys
