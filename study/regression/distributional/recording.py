"""`recorded` as terms: it may read variables, and unknowns that have priors."""

import ast
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from study.errors import StudyError
from study.expressions.evaluate import check
from study.expressions.parse import Expression, parse
from study.regression.design import Context
from study.regression.written.densities import pick
from study.regression.written.translate import Translation
from study.symbolic.operations import evaluate
from study.symbolic.terms import ZERO, Term, log, ordered

_TRIALS = 16  # random values of the leaves, at which a sum that is the same in every row of the matrix shows as such


@dataclass(frozen=True)
class Recording:
    """`matrix[k][j]` is the chance, up to a common factor, that a true category k is recorded as j."""

    matrix: tuple[tuple[Term, ...], ...]
    columns: Mapping[Term, Expression]
    constants: Mapping[Term, float]

    @property
    def variables(self) -> set[str]:
        return {name for each in self.columns.values() for name in each.names}

    @cached_property
    def entries(self) -> list[Term]:
        return [entry for row in self.matrix for entry in row]

    @cached_property
    def totals(self) -> list[Term]:
        """Each true category's chance of being recorded at all."""
        return [reduce(Term.__add__, row) for row in self.matrix]

    @cached_property
    def misclassifies(self) -> bool:
        off = (entry for k, row in enumerate(self.matrix) for j, entry in enumerate(row) if j != k)
        return any(entry is not ZERO and self.constants.get(entry) != 0 for entry in off)

    @cached_property
    def selects(self) -> bool:
        """Whether the totals differ."""
        rng = np.random.default_rng(0)
        free = [node for node in ordered(self.totals) if node.varies and not node.arguments]
        leaves = {**self.constants, **{node: rng.random(_TRIALS) for node in free}}
        totals = np.array([np.broadcast_to(each, _TRIALS) for each in evaluate(self.totals, leaves)])
        return not (np.ptp(totals, axis=0) <= 1e-12 * abs(totals).max(axis=0)).all()

    def chance(self, shares: Sequence[Term]) -> Term:
        """A row's chance of being recorded: Σₖ pₖ Σⱼ Mₖⱼ."""
        return reduce(Term.__add__, (share * total for share, total in zip(shares, self.totals, strict=True)))

    def recorded_shares(self, shares: Sequence[Term]) -> list[Term]:
        """Σₖ pₖ Mₖⱼ for each j, which add up to `chance`."""
        columns = zip(*self.matrix, strict=True)
        return [reduce(Term.__add__, map(Term.__mul__, shares, column)) for column in columns]

    def density(self, position: Term, true_density: Term, shares: Sequence[Term]) -> Term:
        """The log chance of the recorded category, given that the row is recorded."""
        if self.misclassifies:
            own = reduce(Term.__add__, (p * pick(position, row) for p, row in zip(shares, self.matrix, strict=True)))
            return log(own) - log(self.chance(shares))
        diagonal = [log(row[k]) for k, row in enumerate(self.matrix)]
        return true_density + pick(position, diagonal) - log(self.chance(shares))


def free_names(recorded: Any, priors: Collection[str], context: Context) -> tuple[list[str], list[str]]:
    """The names in `recorded` that have one of these priors, and the variables that it reads."""
    with suppress(StudyError):  # Defining the model reports it.
        if isinstance(recorded, str):
            names = parse(recorded).names
            unknowns = [name for name in priors if name in names]
            return unknowns, sorted(names.intersection(context.variables).difference(context.parameters, unknowns))
    return [], []


def define_recording(recorded: Any, size: int, context: Context, names: Sequence[str]) -> Recording:
    """`names` has each parameter of the model that `recorded` may read, and "" in the place of the others."""
    whole = parse(recorded if isinstance(recorded, str) else str(np.asarray(recorded).tolist()))
    context = replace(context, variables=[name for name in context.variables if name not in context.parameters])
    for name in set(names).intersection(context.variables):
        raise StudyError(f"{name} is a variable, and has a prior too. Give the unknown another name.")
    if whole.is_random:
        raise StudyError("cannot draw random numbers; make this a variable of its own.")
    known = {name: value for name, value in context.parameters.items() if name not in names}
    shape = check(whole, known, context.levels, [*context.variables, *filter(None, names)]).shape
    if shape not in ((size,), (size, size)):
        raise StudyError(f"needs {size} numbers, one for each category, or {size} lists of {size} (true by recorded).")
    translation = Translation(replace(context, parameters=known), names)
    rows: Any
    if len(shape) == 1:
        diagonal: Any = translation.term(whole, whole.tree)
        rows = [[entry if j == k else ZERO for j in range(size)] for k, entry in enumerate(diagonal)]
    elif isinstance(whole.tree, ast.List):
        rows = [translation.term(whole, row) for row in whole.tree.elts]
    else:
        raise StudyError("write this matrix out, as in [[spec, 1 - spec], [1 - sens, sens]].")
    columns: Any = translation.columns
    return Recording(tuple(map(tuple, rows)), columns, translation.constants)
