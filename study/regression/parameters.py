"""A model's parameters: their names, their order, and the step between the centred and the original scale."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from study import limits
from study.errors import StudyError
from study.jit import kernel
from study.jit.vectors import TILE, Floats, Integers, add_combination, add_multiple, fill
from study.regression.design import Design
from study.regression.families.links import FAR


@dataclass(frozen=True)
class Group:
    """A group term, whose effects are an intercept (if its design has one) and its design's columns."""

    label: str
    by: tuple[str, ...]
    design: Design
    correlated: bool

    @property
    def effects(self) -> list[str]:
        return ["Intercept"] * self.design.has_intercept + self.design.names

    @property
    def sd_names(self) -> list[str]:
        return [f"sd[{self.label}]" if name == "Intercept" else f"sd[{name}|{self.label}]" for name in self.effects]

    @property
    def correlation_names(self) -> list[str]:
        return [f"cor[{a},{b}|{self.label}]" for a, b in itertools.combinations(self.effects, 2) if self.correlated]


class Parameters:
    """In order: Intercept, slopes, cuts, the auxiliary parameter, the unknowns of a compiled model, the groups' SDs
    and their correlations; a slice each."""

    def __init__(
        self,
        design: Design,
        cut_count: int,
        auxiliary: str | None,
        groups: Sequence[Group],
        unknowns: Sequence[str] = (),
        intercepts: Sequence[str] | None = None,
    ) -> None:
        parts = [
            ["Intercept"] * (design.has_intercept and not cut_count) if intercepts is None else list(intercepts),
            design.names,
            [f"cut[{k + 1}]" for k in range(cut_count)],
            [auxiliary] if auxiliary else [],
            list(unknowns),
            [name for group in groups for name in group.sd_names],
            [name for group in groups for name in group.correlation_names],
        ]
        self.design, self.names = design, [name for part in parts for name in part]
        ends = [0, *itertools.accumulate(map(len, parts))]
        spans = map(slice, ends, ends[1:])
        self.intercept, self.slopes, self.cuts, self.auxiliary, self.unknowns, self.sds, self.correlations = spans
        self.coefficients = self.slopes.stop + len(unknowns)  # how many cost a degree of freedom
        self.ordered = self.cuts
        self.locations = self.cuts if cut_count else self.intercept
        self._shift = (self.slopes.start, self.locations.start, self.locations.stop, 1.0 if cut_count else -1.0)
        if not self.names:
            raise StudyError("this model has no parameters; give it an intercept or a predictor.")
        if len(self.names) > limits.MODEL_PARAMETERS:
            raise StudyError(
                f"a model has at most {limits.MODEL_PARAMETERS} parameters; merge categories or drop terms."
            )
        if repeated := [name for name in self.names if self.names.count(name) > 1]:
            raise StudyError(f"two parameters would be called {repeated[0]}; rename the variable or drop one term.")

    def slots(self, extra_slopes: int = 0) -> tuple[Integers, Floats]:
        """The `slots` and `fixed` of `likelihood.sums`, with room for more slopes after the model's own."""
        cuts = [k + extra_slopes for k in range(self.cuts.start, self.cuts.stop)]
        if cuts:
            return np.array(list(zip([*cuts, -1], [-1, *cuts], strict=True))), np.tile([FAR, -FAR], (len(cuts) + 1, 1))
        auxiliary = self.auxiliary.start + extra_slopes if self.auxiliary.stop > self.auxiliary.start else -1
        return np.array([[self.intercept.stop - 1, auxiliary]]), np.zeros((1, 2))

    def uncentre(self, draws: Floats, means: Floats, starts: Integers | None = None) -> Floats:
        """Move draws (d, N) to the original scale in place, given the predictors' means (fits, p); -means undoes it."""
        shift_locations(draws, means, np.array([0, draws.shape[1]]) if starts is None else starts, *self._shift)
        return draws


@kernel
def shift_locations(
    draws: Floats, means: Floats, starts: Integers, slope: int, first: int, last: int, sign: float
) -> None:
    """Add sign × meansᵀβ to the parameters from `first` to `last`: the intercept, or the thresholds."""
    for r in range(starts.size - 1):
        shift = np.zeros(starts[r + 1] - starts[r])
        add_combination(shift, means[r], draws, slope, starts[r])
        for k in range(first, last):
            add_multiple(draws[k, starts[r] : starts[r + 1]], sign, shift)


@kernel
def linear_predictor(x: Floats, offset: Floats, draws: Floats, slope: int) -> Floats:
    """offset + Intercept + xᵀβ as (rows, N), for x (p, rows). An intercept is the draws' row 0 where `slope` is 1."""
    eta, factors = np.empty((offset.size, draws.shape[1])), np.ones(slope + x.shape[0])
    for first in range(0, draws.shape[1], 4 * TILE):
        for i in range(offset.size):
            part = eta[i, first : first + 4 * TILE]
            fill(part, offset[i])
            for j in range(x.shape[0]):
                factors[slope + j] = x[j, i]
            add_combination(part, factors, draws, 0, first)
    return eta
