"""The cells of a study: its selection schemes, crossed with the entries of its grid."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from study import limits
from study.errors import Problems, StudyError, suggest
from study.spec.schema import Selection, Spec
from study.spec.values import as_text, is_number, shown


@dataclass(frozen=True)
class Cell:
    """`given` holds what the grid sets here, n included, as it is written in the spec."""

    index: int
    coords: Mapping[str, Any]
    given: Mapping[str, Any]

    @property
    def n(self) -> int:
        return self.given["n"]

    @property
    def selection(self) -> str:
        return self.coords["selection"]

    @property
    def label(self) -> str:
        return ", ".join(f"{dim} = {level}" for dim, level in self.coords.items())


def schemes(spec: Spec) -> dict[str, Selection]:
    return spec.selection or {"random": Selection()}


def places(spec: Spec) -> dict[str, str]:
    """Where in the spec each parameter gets its value."""
    found = {name: f"parameters.{name}" for name in spec.parameters}
    for dim, factor in spec.grid.items():
        found |= {name: f"grid.{dim}" + f".{name}" * (name != dim) for name in set_by(dim, factor)}
    return found


def varied(spec: Spec) -> set[str]:
    """The parameters that the grid sets."""
    return {name for dim, factor in spec.grid.items() for name in set_by(dim, factor)}


def set_by(dim: str, factor: Any) -> list[str]:
    """The parameters that an entry of the grid sets."""
    return list(dict.fromkeys(itertools.chain(*factor.values()))) if isinstance(factor, dict) else [dim]


def check_grid(spec: Spec, problems: Problems) -> None:
    setters: dict[str, str] = {}
    for dim, factor in spec.grid.items():
        for name in set_by(dim, factor):
            if setters.setdefault(name, dim) != dim:
                problems.add(f"grid.{dim}", f"{name} is set by grid.{setters[name]} too. Set it in one place.")
            if isinstance(factor, dict) and name not in spec.parameters:
                remedy = "Give it in each scenario" + ", or under [parameters]" * (name != "n")
                for label in [label for label, level in factor.items() if name not in level]:
                    problems.add(f"grid.{dim}.{label}", f"it does not set {name}, as another does. {remedy}.")
        for _, given in levels(dim, factor):
            with problems.at(places(spec)["n"] if "n" in given else ""):
                sample_size(given.get("n", 1))
    if "selection" in spec.grid:
        problems.add(
            "grid.selection", "every scheme is crossed with the grid already. Define each as [selection.NAME]."
        )
    if "n" in spec.parameters:
        problems.add("parameters.n", "n is the sample size, and belongs under [grid], as in n = [100, 1000].")
    elif "n" not in setters:
        problems.add("grid.n", "the sample size is needed, as in n = [100, 1000].")
    count = len(schemes(spec)) * math.prod(map(len, spec.grid.values()))
    if count > limits.CELLS:
        problems.add("grid", f"it has {count:,} cells; the limit is {limits.CELLS:,}. Use fewer levels, or scenarios.")


def sample_size(n: Any) -> int:
    if not (is_number(n) and n == int(n) and n >= 1):
        raise StudyError(f"a sample size must be a whole number from 1 up; it got {shown(n)}.")
    if n > limits.SAMPLE_ROWS:
        raise StudyError(f"{n:,.0f} is too large: the limit of a sample is {limits.SAMPLE_ROWS:,} rows.")
    return int(n)


def levels(dim: str, factor: Any) -> list[tuple[Any, dict[str, Any]]]:
    """Each level's coordinate, and what it sets."""
    if isinstance(factor, dict):
        return list(factor.items())
    if all(map(is_number, factor)):
        are_sizes = dim == "n" and all(level == int(level) for level in factor)
        exact = all(isinstance(level, int) and abs(level) < 2**63 for level in factor)
        return [(int(level) if are_sizes or exact else float(level), {dim: level}) for level in factor]
    texts = [level["draw"] if isinstance(level, dict) else as_text(level) for level in factor]
    labels = [text[1:-1] if text.count("'") == 2 and text[0] == text[-1] == "'" else text for text in texts]
    coords = labels if len(set(labels)) == len(texts) else texts
    return [(coord, {dim: level}) for coord, level in zip(coords, factor, strict=True)]


def lay_out(spec: Spec) -> tuple[dict[str, list[Any]], list[Cell]]:
    """The axes, and the cells in C order over them. There is no axis n where scenarios set it."""
    factors: dict[str, list[tuple[Any, dict[str, Any]]]] = {"selection": [(name, {}) for name in schemes(spec)]}
    factors |= {dim: levels(dim, spec.grid[dim]) for dim in sorted(spec.grid, key=lambda dim: dim != "n")}
    cells = []
    for index, chosen in enumerate(itertools.product(*factors.values())):
        given = {name: value for _, settings in chosen for name, value in settings.items()}
        coords = {dim: level for dim, (level, _) in zip(factors, chosen, strict=True)}
        cells.append(Cell(index, coords, given | {"n": int(given["n"])}))
    return {dim: [level for level, _ in pairs] for dim, pairs in factors.items()}, cells


def locate(axes: Mapping[str, list[Any]], wanted: Mapping[str, Any]) -> int:
    """The index of the cell at these levels, which may be given as text. An axis left out is at its first level."""
    if unknown := sorted(wanted.keys() - axes.keys()):
        raise StudyError(f"The grid has no {unknown[0]!r}. {suggest(unknown[0], axes)}")
    index = 0
    for dim, levels in axes.items():
        matches = [i for i, level in enumerate(levels) if dim not in wanted or is_level(wanted[dim], level)]
        if not matches:
            raise StudyError(
                f"{dim} has no level {shown(wanted[dim])}. Choose from {', '.join(map(str, levels[:20]))}."
            )
        index = index * len(levels) + matches[0]
    return index


def is_level(value: Any, level: Any) -> bool:
    return as_text(value) == level if isinstance(level, str) else bool(np.array_equal(as_number(value), level))


def as_number(value: Any) -> Any:
    """A number that came as text, as from the command line. Anything else stays as it is."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value
