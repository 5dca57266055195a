"""What is asked of a method: one or more quantities, laid out along named dimensions."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from study.data.table import Table
from study.estimands.reach import Reach
from study.expressions.evaluate import evaluate
from study.expressions.parse import Expression
from study.jit.vectors import Floats, Integers

Setting = Mapping[str, Floats]  # what each variable is set to, at each point of the `at` grid


@dataclass(frozen=True, eq=False)
class Estimand:
    """`kind` is mean, probabilities, parameter, expression, or stated where there is only a truth or a null.

    Quantities are numbered in C order over `coords`. `sides` holds the setting `at`, then `versus` if there is one.
    An expression reads the estimands in `parts`. `identity` holds all that the estimates depend on.
    `true_outcomes` gives, for each visible variable that only records a hidden one's category, that hidden one.
    `per` is "row" or "unit", where the spec says. `lacks_outcomes` says that a derived truth leaves out some rows of a
    file, which have no value. If the truth is that of finite rows, `finite_variables` are those whose values they fix;
    but a sample assigns anew the causes of the outcome in `reassigned`.
    """

    name: str
    kind: str
    target: str
    identity: Mapping[str, Any]
    coords: Mapping[str, list[Any]] = field(default_factory=dict)
    sides: tuple[Setting, ...] = ()
    reaches: tuple[Reach, ...] = ()
    contrast: str = "difference"
    hold: tuple[str, ...] = ()
    true_outcomes: Mapping[str, str] = field(default_factory=dict)
    over: str = "process"
    unit: str = "average"
    per: str | None = None
    lacks_outcomes: bool = False
    finite_variables: frozenset[str] | None = None
    reassigned: frozenset[str] = frozenset()
    expression: Expression | None = None
    parts: Mapping[str, "Estimand"] = field(default_factory=dict)
    truth: Expression | None = None
    truth_method: str | None = None
    has_truth: bool = True
    null: float | None = None
    alternative: str = "two_sided"

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(self.coords)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.coords.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """How many quantities each point of the `at` grid has."""
        return self.shape[-1] if self.kind == "probabilities" else 1

    @property
    def points(self) -> int:
        """How many points the `at` grid has."""
        return self.size // self.width

    @property
    def parameter_names(self) -> list[str]:
        """The model's names for the quantities of a parameter."""
        return [f"{self.target}[{k}]" for k in self.coords["element"]] if self.dims else [self.target]

    @cached_property
    def terms(self) -> int:
        """How many estimands its expression reads, counting each path to one."""
        return sum(1 + part.terms for part in self.parts.values())

    @cached_property
    def is_census_fit(self) -> bool:
        """Whether a finite truth would be a model's value in all the rows, and not the mean of their outcomes."""
        if self.truth is None and self.truth_method is None:
            return bool(self.parts) and all(part.is_census_fit for part in self.parts.values())
        return self.truth_method is not None or not self.sides

    def roots(self) -> Iterator["Estimand"]:
        """The estimands at the bottom of this one's expression, or else itself."""
        if self.kind != "expression":
            yield self
        yield from {root: None for part in self.parts.values() for root in part.roots()}

    def quantities_of(self, part: "Estimand", quantities: Integers) -> Integers:
        """Which of a part's quantities each of these reads."""
        if not part.dims:
            return np.zeros_like(quantities)
        places = dict(zip(self.dims, np.unravel_index(quantities, self.shape), strict=True))
        return np.ravel_multi_index([places[dim] for dim in part.dims], part.shape)

    def points_of(self, quantities: Integers) -> tuple[Integers, Integers | slice]:
        """The points of the `at` grid that these quantities need, and where each stands among those points' own."""
        first, width = quantities[0], self.width
        if first % width == 0 == quantities.size % width and (np.diff(quantities) == 1).all():
            return quantities[::width] // width, slice(None)
        points, places = np.unique(quantities // width, return_inverse=True)
        return points, places * width + quantities % width

    def compare(self, sides: list[Floats]) -> Floats:
        """The value from that of each side."""
        if len(sides) == 1:
            return sides[0]
        with np.errstate(all="ignore"):
            return sides[0] - sides[1] if self.contrast == "difference" else sides[0] / sides[1]

    def combine(
        self,
        quantities: Integers,
        part: Callable[["Estimand", Integers], Floats],
        varying: Mapping[str, Floats],
        constants: Mapping[str, Any],
    ) -> Floats:
        """The expression (Q, N), from `part(estimand, its quantities)` and other values (N,) by name."""
        assert self.expression is not None
        named = {name: part(each, self.quantities_of(each, quantities)) for name, each in self.parts.items()}
        named |= {name: varying[name][None] for name in self.expression.names if name in varying and name not in named}
        shape = np.broadcast_shapes((quantities.size, 1), *(values.shape for values in named.values()))
        columns = {name: np.broadcast_to(values, shape).ravel() for name, values in named.items()}
        rest = {name: value for name, value in constants.items() if name not in named}
        with np.errstate(all="ignore"):
            value = evaluate(self.expression, rest, Table(columns, {}, np.array([0, math.prod(shape)])))
        return np.broadcast_to(np.asarray(value, np.float64), math.prod(shape)).reshape(shape)
