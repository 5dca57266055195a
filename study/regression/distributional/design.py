"""Several linear predictors side by side: their columns, and where their coefficients stand among the parameters."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.data.table import Table
from study.jit.vectors import Floats, Integers
from study.regression.design import Design
from study.regression.parameters import Group, Parameters, shift_locations


@dataclass(frozen=True)
class Predictor:
    """The one that is called "" is η. `threshold` is the cut, counting from 0, whose own effects it holds, if any."""

    name: str
    design: Design
    has_intercept: bool
    threshold: int | None = None

    @property
    def prefix(self) -> str:
        return f"{self.name}_" if self.name else ""

    @property
    def slope_names(self) -> list[str]:
        if self.threshold is None:
            return [self.prefix + name for name in self.design.names]
        return [f"{self.name}[{name},{self.threshold + 1}]" for name in self.design.names]


class StackedDesign(Design):
    """A column for each slope of each predictor. The offset is that of the first."""

    def __init__(self, predictors: Sequence[Predictor], variables: Sequence[str]) -> None:
        self._predictors = predictors
        self._designs = [each.design for each in predictors]
        self.names = [name for each in predictors for name in each.slope_names]
        self.has_intercept = any(design.has_intercept for design in self._designs)
        self.has_offset = self._designs[0].has_offset
        self.cells = []
        self.variables = [name for name in variables if any(name in design.variables for design in self._designs)]
        self.is_standardised = any(design.is_standardised for design in self._designs)

    @cached_property
    def blocks(self) -> list[tuple[Integers, Design]]:
        """A threshold's own columns share a predictor with η's. They come first, so that of two collinear columns the
        dependent one is η's, whose effect they can take over."""
        ends = np.cumsum([len(design.names) for design in self._designs])
        owned = list(zip(self._predictors, np.split(np.arange(len(self.names)), ends[:-1]), strict=True))
        specific = [(np.r_[own, owned[0][1]], self._designs[0]) for each, own in owned if each.threshold is not None]
        return specific + [(own, each.design) for each, own in owned[bool(specific) :] if each.threshold is None]

    def columns(self, table: Table, reference: Table | None = None) -> list[Floats]:
        found = {design: design.columns(table, reference) for design in dict.fromkeys(self._designs)}
        return [column for design in self._designs for column in found[design]]

    def faults(self, table: Table) -> dict[int, str]:
        return {r: why for design in dict.fromkeys(self._designs) for r, why in design.faults(table).items()}

    def at_first_knot(self) -> list[str]:
        """The cuts go with `Intercept`. A scale has no intercept, so its first knot sets the unit of all."""
        found = []
        for each in self._predictors:
            names = dict(zip(each.design.names, each.slope_names, strict=True))
            names["Intercept"] = f"{each.prefix}Intercept" if each.has_intercept else "Intercept"
            own = [names[name] for name in each.design.at_first_knot()]
            found += own + self.names * bool(each.name and each.threshold is None and "Intercept" in own)
        return found

    def offset(self, table: Table, reference: Table | None = None) -> Floats | None:
        return self._designs[0].offset(table, reference)


@dataclass(frozen=True)
class Place:
    """A predictor's `columns` of the design, its `slopes`, and the `locations` that its columns' means move by `sign`:
    its intercept, or thresholds. Without locations its columns are not centred."""

    predictor: Predictor
    columns: slice
    slopes: slice
    locations: slice
    sign: float


class StackedParameters(Parameters):
    """All the intercepts come first, as in brms, and then all the slopes. The `unknowns` are the constants after the
    family's first, and then those of `recorded`."""

    def __init__(
        self,
        predictors: Sequence[Predictor],
        design: StackedDesign,
        cut_count: int,
        are_ordered: bool,
        auxiliary: str | None,
        unknowns: Sequence[str],
        groups: Sequence[Group] = (),
    ) -> None:
        intercepts = [f"{each.prefix}Intercept" for each in predictors if each.has_intercept]
        super().__init__(design, cut_count, auxiliary, groups, unknowns, intercepts)
        self.coefficients = self.slopes.stop
        self.ordered = self.cuts if are_ordered else slice(0, 0)
        self.places: list[Place] = []
        column = intercept = 0
        for each in predictors:
            columns = slice(column, column + len(each.design.names))
            slopes = slice(self.slopes.start + columns.start, self.slopes.start + columns.stop)
            locations = slice(intercept, intercept + each.has_intercept)
            if each.threshold is not None:
                locations = slice(self.cuts.start + each.threshold, self.cuts.start + each.threshold + 1)
            elif cut_count and not each.name:
                locations = self.cuts
            self.places.append(Place(each, columns, slopes, locations, -1.0 if each.has_intercept else 1.0))
            column = columns.stop
            intercept += each.has_intercept

    def without_groups(self) -> "StackedParameters":
        shorter, end = copy(self), self.sds.start
        shorter.names, shorter.sds, shorter.correlations = self.names[:end], slice(end, end), slice(end, end)
        return shorter

    @property
    def uncentred(self) -> list[int]:
        spans = [place.columns for place in self.places if place.locations.start == place.locations.stop]
        return [j for span in spans for j in range(span.start, span.stop)]

    def uncentre(self, draws: Floats, means: Floats, starts: Integers | None = None) -> Floats:
        starts = np.array([0, draws.shape[1]]) if starts is None else starts
        for place in self.places:
            own, moved = np.ascontiguousarray(means[:, place.columns]), place.locations
            shift_locations(draws, own, starts, place.slopes.start, moved.start, moved.stop, place.sign)
        return draws
