"""What is asked of a method: quantities laid out along named dimensions, and what their interventions reach."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from study.data.table import Table
from study.expressions.evaluate import evaluate
from study.expressions.parse import Expression
from study.jit.vectors import Floats, Integers
from study.process.graph import reach, reverse
from study.process.process import Process

Intervention = Mapping[str, Floats]  # what each variable is set to, at each point of the `at` grid
_TRIAL_UNITS = 2**14
_NEAR_CENTRE = 0.05  # in SDs


@dataclass(frozen=True)
class Reach:
    """What one side's intervention reaches in the process, as far as an estimate needs to know it.

    Each mapping has an entry for each variable that is set, but for the visit.
    `recodings` are the columns that follow from it by a formula of visible variables, and `inputs` what else those
    formulas read. `origins` are the variables that it recodes itself. `descendants` respond to it. `causes` are the set
    variables that act on the outcome, and `central` those of them that are hidden and set to their mean or median, as
    in a model's typical unit. `visit` is the units' index, if the setting picks rows by it. `fixed` are the
    variables that it leaves one value in a sample. Among them, `enclosing` has each unit that a named unit lies within.
    """

    recodings: Mapping[str, frozenset[str]] = field(default_factory=dict)
    inputs: frozenset[str] = frozenset()
    origins: Mapping[str, frozenset[str]] = field(default_factory=dict)
    descendants: Mapping[str, frozenset[str]] = field(default_factory=dict)
    causes: frozenset[str] = frozenset()
    central: frozenset[str] = frozenset()
    visit: str | None = None
    fixed: frozenset[str] = frozenset()
    enclosing: Mapping[str, str] = field(default_factory=dict)

    @property
    def recoded(self) -> frozenset[str]:
        return frozenset().union(*self.recodings.values())


def find_reach(process: Process, target: str, setting: Mapping[str, Floats], hold: Collection[str]) -> Reach:
    names = [name for name in setting if name != process.index]
    blocked = {*setting, *hold}
    children = reverse({name: parents for name, parents in process.parents.items() if name not in blocked})
    children = {name: own for name, own in children.items() if name not in process.units.tiers}  # they form blocks
    formulas = _formulas(process, blocked | {target})
    recoders = {name: [child for child in own if child in formulas] for name, own in children.items()}
    for unit in process.units.tiers.keys() & setting.keys():  # its number brings its variables with it
        children[unit] = [name for name in process.variables_of([unit]) if name not in setting]
        recoders[unit] = [name for name in children[unit] if name in process.visible]
    recodings = {name: frozenset(reach(recoders, [name]) - {name}) for name in names}
    recoded = frozenset().union(*recodings.values())
    inputs = (
        {parent for name in recoded for parent in process.parents[name]} - recoded - {*setting, *process.units.tiers}
    )
    origins = {name: frozenset(process.ancestors([name], process.sources([name])) - {*setting}) for name in names}
    descendants = {name: frozenset(reach(children, [name]) - {name}) for name in names}
    is_given = target in process.given  # then nothing is known of its causes
    causes = frozenset(name for name in names if is_given or target in descendants[name])
    central = frozenset(name for name in causes - set(process.visible) if _is_central(process, name, setting[name]))
    visit = process.index if process.index in setting else None
    units = [unit for unit in process.units.tiers if unit in setting]
    enclosing = {outer: unit for unit in units for outer in process.units.tiers[unit] if outer != unit}
    fixed = {*setting, *enclosing, *(name for unit in units for name in children[unit])}
    while more := {name for name in recoded - fixed if fixed.issuperset(process.parents[name])}:
        fixed |= more
    return Reach(
        recodings, frozenset(inputs), origins, descendants, causes, central, visit, frozenset(fixed), enclosing
    )


def _formulas(process: Process, blocked: Collection[str]) -> set[str]:
    """The variables that have no noise of their own, and read only what a method sees, what is set, or each other."""
    found = {name for name, own in process.variables.items() if not (own.is_random or name in blocked)}
    while True:
        known = found.union(process.visible, blocked)
        if not (hidden := {name for name in found if not known.issuperset(process.parents[name])}):
            return found
        found -= hidden


def _is_central(process: Process, name: str, values: Floats) -> bool:
    own = process.generate(process.units_for(_TRIAL_UNITS // 64, name), 0, np.arange(64)).own(name)
    return any((abs(values - centre) <= _NEAR_CENTRE * own.std()).all() for centre in (own.mean(), np.median(own)))


@dataclass(frozen=True, eq=False)
class Estimand:
    """`kind` is mean, probabilities, parameter, expression, or stated where there is only a truth or a null.

    Quantities are numbered in C order over `coords`. `sides` holds the setting `at`, then `versus` if there is one.
    An expression reads the estimands in `parts`. `identity` holds all that the estimates depend on.
    `true_outcomes` gives, for each visible variable that only records a hidden one's category, that hidden one.
    `per` is "row" or "unit", where the spec says, and `per_unit` names that unit. `lacks_outcomes` says that a derived
    truth leaves out some rows of a file, which have no value.
    If the truth is that of finite rows, `finite_variables` are those whose values they fix;
    but a sample assigns anew the causes of the outcome in `reassigned`.
    """

    name: str
    kind: str
    target: str
    identity: Mapping[str, Any]
    coords: Mapping[str, list[Any]] = field(default_factory=dict)
    sides: tuple[Intervention, ...] = ()
    reaches: tuple[Reach, ...] = ()
    contrast: str = "difference"
    hold: tuple[str, ...] = ()
    true_outcomes: Mapping[str, str] = field(default_factory=dict)
    over: str = "process"
    unit: str = "average"
    per: str | None = None
    per_unit: str | None = None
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

    @cached_property
    def means(self) -> list["Estimand"]:
        """The roots that are means or probabilities."""
        return [root for root in self.roots() if root.sides]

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
        """The estimand's value: that of its one side, or the difference or ratio of its two."""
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
