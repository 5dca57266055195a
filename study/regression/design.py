"""From a formula's terms to the columns of a design matrix.

formulaic decides once, on an empty frame, which columns there are. The columns of each block of replicates are then
plain products of arrays, since a call of formulaic takes ten times as long as a fit.
"""

import ast
import itertools
import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from study import limits
from study.data.table import LOGICAL, Levels, Table, is_labelled, is_logical
from study.data.vectors import vector_advice
from study.errors import StudyError, suggest
from study.expressions.evaluate import check, evaluate
from study.jit.vectors import Floats, Integers
from study.regression.bases import BASES, Basis
from study.regression.formula import SIZE_NAMES, Factor, Terms

Column = tuple[tuple[int, int | None], ...]  # a product of (factor, its level or its curve's column, if any)


def level_name(level: str | float) -> str:
    return level if isinstance(level, str) else f"{level:.15g}"


@dataclass(frozen=True)
class Context:
    """What names mean: the variables, their categories, the parameters, and the column of frequencies if any."""

    variables: Collection[str]
    levels: Mapping[str, Levels]
    parameters: Mapping[str, Any]
    frequencies: str | None = None

    def require(self, name: str) -> None:
        if name not in self.variables:
            hint = "Methods never see a variable whose name starts with _." if name.startswith("_") else ""
            hint = hint or vector_advice(name, self.variables) or suggest(name, self.variables)
            raise StudyError(f"unknown variable {name!r}. {hint}")

    def check(self, factor: Factor) -> None:
        if factor.expression is None:
            self.require(factor.label)
            if factor.as_categories and factor.label not in self.levels:
                raise StudyError(f"C({factor.label}) needs a variable with a fixed set of categories; it has none.")
            return
        known = [*self.variables, *(step.name for step in factor.steps)]
        for expression in (*(step.expression for step in factor.steps), factor.expression):
            check(expression, self.parameters, self.levels, known)
        self.width(factor)

    def width(self, factor: Factor) -> int:
        """The number of a curve's columns; 1 for any other factor."""
        if factor.curve is None:
            return 1
        size = factor.curve.size
        rule = f"in {factor.label}, {SIZE_NAMES[factor.curve.kind]} must be a whole number"
        if variables := size.names.intersection(self.variables):
            raise StudyError(f"{rule} or a parameter, and {min(variables)} is a variable.")
        if unknown := size.names.difference(self.parameters):
            raise StudyError(f"{rule} or a parameter, and there is no parameter {min(unknown)!r}.")
        value = np.asarray(evaluate(size, self.parameters))
        if value.shape or value.dtype.kind not in "iuf" or not 1 <= value <= limits.MODEL_PARAMETERS or value % 1:
            raise StudyError(f"{rule} from 1 to {limits.MODEL_PARAMETERS}; got {value}.")
        return int(value)

    def basis(self, factor: Factor, fitted: Table) -> Basis:
        """A curve's basis in each replicate of the fitted rows."""
        assert factor.curve is not None
        frequencies = fitted.numbers(self.frequencies) if self.frequencies else None
        return BASES[factor.curve.kind](self.width(factor), self.values(factor, fitted), fitted.starts, frequencies)

    def is_logical(self, factor: Factor) -> bool:
        """Whether it is true or false: a column of that kind, or a condition such as I(x > 0)."""
        match factor.expression.tree if factor.expression else ast.Name(factor.label):
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()) | ast.Call(func=ast.Name(id="missing")):
                return True
            case ast.Name(id=name):
                return is_logical(self.levels.get(name))
        return False

    def values(self, factor: Factor, table: Table, reference: Table | None = None) -> Floats:
        """A factor's column, or that of which its curve is a function.

        `center` and `scale` take their mean and SD from the same replicate of `reference`.
        """
        if factor.expression is None:
            return table.columns[factor.label]
        reference = table if reference is None else reference
        for step in factor.steps:
            own, source = (self._evaluate(step.expression, rows) for rows in (table, reference))
            means, sds = self._standards(source, reference, step.kind)
            table = _with_column(table, step.name, own, means, sds)
            reference = _with_column(reference, step.name, source, means, sds)
        return self._evaluate(factor.expression, table)

    def _evaluate(self, expression: Any, table: Table) -> Floats:
        value = np.asarray(evaluate(expression, self.parameters, table), np.float64)
        if value.shape not in ((), (table.rows,)):
            raise StudyError(f"{expression.text} must give one number for each row, not a list.")
        return np.full(table.rows, value) if value.ndim == 0 else value

    def _standards(self, values: Floats, table: Table, kind: str) -> tuple[Floats, Floats]:
        """Each replicate's mean (R,) and, for `scale`, its SD with the divisor n - 1, counting frequencies."""
        owner, count = table.owners(), table.replicates
        weights = table.numbers(self.frequencies) if self.frequencies else np.ones(table.rows)
        with np.errstate(divide="ignore", invalid="ignore"):
            total = np.bincount(owner, weights, count)
            means = np.bincount(owner, weights * values, count) / total
            sds = np.sqrt(np.bincount(owner, weights * (values - means[owner]) ** 2, count) / (total - 1))
        return means, sds if kind == "scale" else np.ones(count)


def _with_column(table: Table, name: str, values: Floats, means: Floats, sds: Floats) -> Table:
    owner = table.owners()
    with np.errstate(divide="ignore", invalid="ignore"):
        return Table({**table.columns, name: (values - means[owner]) / sds[owner]}, table.levels, table.starts)


@lru_cache(maxsize=256)
def _structure(products: tuple[tuple[int, ...], ...], sizes: tuple[int, ...], intercept: bool) -> tuple[Column, ...]:
    """The full-rank columns for products of factors that have these numbers of levels (0 for a number)."""
    if all(len(product) == 1 for product in products) and intercept:
        return tuple(((f, level),) for (f,) in products for level in (range(1, sizes[f]) if sizes[f] else [None]))
    import pandas as pd
    from formulaic import model_matrix

    frame = pd.DataFrame({f"f{f}": pd.Categorical([0], range(size)) if size else [0.0] for f, size in enumerate(sizes)})
    text = " + ".join([str(int(intercept)), *(":".join(f"f{f}" for f in product) for product in products)])
    names = model_matrix(text, frame, context={}).columns[int(intercept) :] if products else []
    parts = [re.findall(r"f(\d+)(?:\[(?:T\.)?(\d+)\])?", name) for name in names]
    return tuple(tuple((int(f), int(level) if level else None) for f, level in part) for part in parts)


class Design:
    """The columns that terms stand for, without the intercept: `names`, and the `variables` that they read.

    What is true or false is coded as two categories, as in R. Where only true has a column, that is called `t`;
    where both have, as in `0 + t` and `t:x`, they are `t[False]` and `t[True]`.

    A curve counts as a number, and each column that holds it is repeated for `ns(x, 3)[1]`, `ns(x, 3)[2]` and so on.

    Without an intercept, the columns `cells` stand in for one: those of the first categorical term, if there is any.
    """

    def __init__(self, terms: Terms, context: Context) -> None:
        self.has_intercept, self.has_offset = terms.intercept, bool(terms.offsets)
        self._offsets, self._context, self._factors = terms.offsets, context, terms.factors
        self._levels = [self._levels_of(factor, terms.logicals) for factor in self._factors]
        codings = [(factor.label, levels) for factor, levels in zip(self._factors, self._levels, strict=True)]
        place = {factor.key: codings.index(own) for factor, own in zip(self._factors, codings, strict=True)}
        products = tuple(dict.fromkeys(tuple(place[factor.key] for factor in product) for product in terms.products))
        sizes = tuple(len(levels or ()) for levels in self._levels)
        widths = [max(size - 1, context.width(factor)) for size, factor in zip(sizes, self._factors, strict=True)]
        if sum(math.prod(widths[f] for f in product) for product in products) > limits.MODEL_PARAMETERS:
            raise StudyError(
                f"this formula has more than {limits.MODEL_PARAMETERS} columns. Use fewer interactions, or make a "
                "variable with many categories a group term, as in (1 | person)."
            )
        self._columns = tuple(
            each for column in _structure(products, sizes, terms.intercept) for each in self._repeated(column, widths)
        )
        self.names = [":".join(self._name(column, k) for k in range(len(column))) for column in self._columns]
        owners = [[f for f, _ in column] for column in self._columns]
        first = next((own for own in owners if all(sizes[f] for f in own)), None)
        self.cells = [] if terms.intercept else [j for j, own in enumerate(owners) if own == first]
        read = {name for factor in (*self._factors, *self._offsets) for name in factor.names}
        self.variables = [name for name in context.variables if name in read]
        self.is_standardised = any(factor.steps or factor.curve for factor in (*self._factors, *self._offsets))

    @property
    def blocks(self) -> list[tuple[Integers, "Design"]]:
        """For each linear predictor, the places of its columns, and the design that gives its intercept and offset."""
        return [(np.arange(len(self.names)), self)]

    def _repeated(self, column: Column, widths: list[int]) -> list[Column]:
        """The column for each combination of its curves' columns. The first curve's vary fastest, as in R."""
        choices = [[(f, k) for k in range(widths[f])] if self._factors[f].curve else [(f, own)] for f, own in column]
        return [each[::-1] for each in itertools.product(*reversed(choices))]

    def _levels_of(self, factor: Factor, logicals: bool) -> Levels | None:
        if factor.curve:
            return None
        levels = self._context.levels.get(factor.label) if factor.expression is None else None
        if is_labelled(levels):
            return levels
        if factor.as_categories:
            return tuple(map(float, levels or ()))
        return LOGICAL if logicals and self._context.is_logical(factor) else None

    def _name(self, column: Column, k: int) -> str:
        """That of the column's k-th factor."""
        f, level = column[k]
        label, levels = self._factors[f].label, self._levels[f]
        if level is None:
            return label
        if levels is None:
            return f"{label}[{level + 1}]"
        if levels is not LOGICAL:
            return f"{label}[{level_name(levels[level])}]"
        return f"{label}[{levels[level]}]" if self._has_every_level(column, k) else label

    def _has_every_level(self, column: Column, k: int) -> bool:
        """Whether the column's k-th factor is categorical, and coded there without a reference."""
        f = column[k][0]
        return self._levels[f] is not None and (*column[:k], (f, 0), *column[k + 1 :]) in self._columns

    def at_first_knot(self) -> list[str]:
        """The coefficients that hold only where a spline is 0, which is at the sample's least x.

        In `z * ns(x, 3)` they are `Intercept` and `z`.
        """
        splines = {f for f, factor in enumerate(self._factors) if factor.curve and factor.curve.kind == "ns"}
        terms = {frozenset(f for f, _ in column) for column in self._columns}
        partners = [term - splines for term in terms if term & splines]
        found = []
        for name, column in zip(["Intercept", *self.names], [(), *self._columns], strict=True):
            own = {f for k, (f, _) in enumerate(column) if not self._has_every_level(column, k)}
            if any(own <= others and all(self._levels[f] for f in others - own) for others in partners):
                found.append(name)
        return found

    def faults(self, table: Table) -> dict[int, str]:
        """By replicate, why these rows give some curve no columns."""
        return {
            r: f"{factor.label} {reason}"
            for factor in reversed(self._factors)
            if factor.curve
            for r, reason in self._context.basis(factor, table).faults().items()
        }

    def _values(self, factor: Factor, table: Table, reference: Table | None) -> Floats:
        """(rows,), or (columns, rows) for a curve."""
        if factor.curve is None:
            return self._context.values(factor, table, reference)
        basis = self._context.basis(factor, table if reference is None else reference)
        is_fitted = reference is None or reference is table
        return basis.at(basis.x if is_fitted else self._context.values(factor, table, reference), table.starts)

    def columns(self, table: Table, reference: Table | None = None) -> list[Floats]:
        """The columns, which may be the table's own arrays."""
        values = [self._values(factor, table, reference) for factor in self._factors]

        def part(f: int, level: int | None) -> Floats:
            levels = self._levels[f]
            if self._factors[f].curve:
                return values[f][level]
            if levels is LOGICAL:
                return values[f] if level else 1 - values[f]
            if levels is None or level is None or (is_labelled(levels) and (len(levels), level) == (2, 1)):
                return values[f]
            return np.where(np.isnan(values[f]), np.nan, values[f] == (level if is_labelled(levels) else levels[level]))

        return [reduce(np.multiply, (part(*each) for each in column)) for column in self._columns]

    def offset(self, table: Table, reference: Table | None = None) -> Floats | None:
        parts = [self._context.values(factor, table, reference) for factor in self._offsets]
        return reduce(np.add, parts) if parts else None

    def matrix(self, table: Table, reference: Table | None = None) -> tuple[Floats, Floats]:
        """The matrix (p, rows) and the offset (rows,). `reference` is the sample that fixes means, SDs and knots."""
        offset = self.offset(table, reference)
        x = np.array(self.columns(table, reference), np.float64).reshape(len(self.names), table.rows)
        return x, np.zeros(table.rows) if offset is None else offset
