"""An estimand's value at each draw of a model's fits, and so its estimate and interval."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from study.data.table import Table
from study.estimands.averages import Average, average, nudge
from study.estimands.estimand import Estimand
from study.estimands.fitted import Fits, FittedBlock
from study.estimands.points import SetRows
from study.estimands.response import Response
from study.estimands.rows import AveragedRows
from study.models.model import Model
from study.models.rows import Floats, Integers
from study.models.sample import Sample

VALUES_AT_ONCE = 2**18  # of quantities × draws, or × rows: a few such arrays stay in the cache

Sides = Callable[[Estimand, Integers], list[Floats]]  # the values of each side of a mean, for some of its quantities


class Estimator:
    """Answers estimands from one model's fits. None of them may have an `obstacle`."""

    def __init__(
        self,
        estimands: Sequence[Estimand],
        model: Model,
        level: float = 0.95,
        estimate: str = "median",
        interval: str = "equal_tailed",
    ) -> None:
        self._estimands, self._model, self._options = list(estimands), model, (level, estimate, interval)
        self._responses: dict[Estimand, Response] = {}
        self._set_rows: dict[tuple[Estimand, int], SetRows] = {}
        for root in (root for estimand in estimands for root in estimand.roots() if root.sides):
            response = self._responses[root] = Response(model, root.kind == "probabilities", root.unit == "average")
            for side, setting in enumerate(root.sides):
                if response.variables <= set(setting):
                    with np.errstate(all="ignore"):
                        self._set_rows[root, side] = SetRows(response, setting, root.points)

    def estimate(
        self, sample: Sample, fits: Fits, key: int, replicates: Integers, fixed: Table | None = None
    ) -> dict[str, dict[str, Floats]]:
        """For each estimand, its estimate, sd, lower and upper (R, Q), with p and df where the fits have them.

        `fixed` holds the groups whose sizes the design fixes, as `AveragedRows` reads them.
        """
        answers, block = {}, FittedBlock(sample, fits, key, replicates)
        rows = {sampled: AveragedRows(block, sampled, fixed) for sampled in (False, True)}
        for estimand in self._estimands:
            test = {"null": estimand.null, "alternative": estimand.alternative}
            first, *rest = (
                fits.summarise(values, *self._options, extra_variance=extra, **test)
                for values, extra in self._chunks(estimand, rows)
            )
            answers[estimand.name] = {k: np.hstack([first[k], *(p[k] for p in rest)]) for k in first} if rest else first
        return answers

    def _chunks(self, estimand: Estimand, rows: dict[bool, AveragedRows]) -> Iterator[tuple[Floats, Floats | None]]:
        """Values (Q, total) of a few quantities at a time and, for the delta method, the rows' variance (R, Q)."""
        block = rows[True].block
        if not block.starts[-1]:
            yield np.empty((estimand.size, 0)), None
            return
        roots = list(estimand.roots())
        averages = any((root, side) not in self._set_rows for root in roots for side in range(len(root.sides)))
        length = max(block.starts[-1], block.sample.table.rows if averages else 0)
        width = max((root.width for root in roots), default=1)
        step = max(VALUES_AT_ONCE // (length * width), 1) * width
        for first in range(0, estimand.size, step):
            with np.errstate(all="ignore"):
                chunk = self._values(estimand, np.arange(first, min(first + step, estimand.size)), rows)
            yield chunk

    def _evaluate(self, estimand: Estimand, quantities: Integers, draws: Floats, sides: Sides) -> Floats:
        names = self._model.names
        if estimand.sides:
            return estimand.compare(sides(estimand, quantities))
        if estimand.expression is None:
            return draws[np.array([names.index(name) for name in estimand.parameter_names])[quantities]]

        def part(each: Estimand, own: Integers) -> Floats:
            return self._evaluate(each, own, draws, sides)

        return estimand.combine(quantities, part, dict(zip(names, draws, strict=True)), estimand.identity["constants"])

    def _sides(self, root: Estimand, quantities: Integers, rows: dict[bool, AveragedRows]) -> list[Average]:
        """`versus` sets all that `at` does, so any sides that average over rows come first."""
        (points, picks), own = root.points_of(quantities), rows[root.over != "sample"]
        given = [self._set_rows[root, k] for k in range(len(root.sides)) if (root, k) in self._set_rows]
        averaged, parts = root.sides[: len(root.sides) - len(given)], []
        for point in points if averaged else ():
            settings = [{name: values[point] for name, values in side.items()} for side in averaged]
            parts.append(average(self._responses[root], settings, root.compare, own))
        joined = [Average.join(side, picks) for side in zip(*parts, strict=True)]
        return joined + [Average(each.values(points, own.block)[picks]) for each in given]

    def _values(
        self, estimand: Estimand, quantities: Integers, rows: dict[bool, AveragedRows]
    ) -> tuple[Floats, Floats | None]:
        sampled, found = rows[True], list[tuple[Response, Average]]()

        def record(root: Estimand, own: Integers) -> list[Floats]:
            sides = self._sides(root, own, rows)
            found.extend((self._responses[root], side) for side in sides)
            return [side.values for side in sides]

        def again(sides: Sequence[Floats], draws: Floats) -> Floats:
            remaining = iter(sides)
            return self._evaluate(estimand, quantities, draws, lambda root, _: [next(remaining) for _ in root.sides])

        block, values = sampled.block, self._evaluate(estimand, quantities, sampled.block.draws, record)
        if all(each.influence is None for _, each in found):
            return values, None
        influence = _influence([each for _, each in found], lambda sides: again(sides, block.centre), sampled)
        squares = sampled.moment(influence**2, 2)
        if not block.is_bayesian:
            return values, (squares * sampled.count / sampled.df).T
        noise, sides = sampled.errors(influence, squares), []
        for response, each in found:  # each moves as far as it does on average when the whole moves by `noise`
            if each.influence is None or each.centre is None:
                sides.append(each.values)
                continue
            loading = np.where(squares > 0, sampled.moment(each.influence * influence, 2) / np.sqrt(squares), 0)
            sides.append(nudge(response, each.values, each.centre, block.by_draw(loading) * noise, block))
        return again(sides, block.draws), None


def _influence(sides: list[Average], function: Callable[[list[Floats]], Floats], rows: AveragedRows) -> Floats:
    """Each unit's influence on a function of several averages (Q, units), by the chain rule at the centre."""
    centres = [rows.block.middle(side.values) if side.centre is None else side.centre for side in sides]
    total: Any = 0.0
    for k, side in enumerate(sides):
        if side.influence is not None:
            step = 1e-4 * np.sqrt(rows.moment(side.influence**2, 2)) + 1e-9 * abs(centres[k])
            up, down = (function([*centres[:k], centres[k] + move, *centres[k + 1 :]]) for move in (step, -step))
            slope = np.where(step > 0, (up - down) / (2 * step), 0)
            total = total + np.repeat(slope, np.diff(rows.starts), axis=1) * side.influence
    return total
