"""An estimand's value at each draw of a model's fits, and so its estimate and interval."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from study.estimands.averages import Average, average, nudge
from study.estimands.estimand import Estimand
from study.estimands.fitted import Fits, FittedBlock, one_fit
from study.estimands.points import SetRows
from study.estimands.response import Response
from study.estimands.rows import AveragedRows, FixedGroups
from study.jit.vectors import Floats, Integers
from study.models.model import Model
from study.models.sample import Sample

VALUES_AT_ONCE = 2**18  # of quantities × draws, or × rows: a few such arrays stay in the cache
_LONG_CURVE = 64  # quantities, from which one fit at a time is quicker: its thresholds then serve many points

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
        self, sample: Sample, fits: Fits, key: int, replicates: Integers, fixed: FixedGroups | None = None
    ) -> dict[str, dict[str, Floats]]:
        """For each estimand, its estimate, sd, lower and upper (R, Q), with p and df where the fits have them."""
        answers, rows = {}, _rows_of(FittedBlock(sample, fits, key, replicates), fixed)
        for estimand in self._estimands:
            if fits.is_bayesian and estimand.size >= _LONG_CURVE and not self._reads_sample(estimand):
                alone = [one_fit(fits, r) for r in range(sample.replicates)]
                blocks = [_rows_of(FittedBlock(sample, own, key, replicates)) for own in alone]
                parts = [self._summary(estimand, *pair) for pair in zip(alone, blocks, strict=True)]
                answers[estimand.name] = _joined(parts, axis=0)
            else:
                answers[estimand.name] = self._summary(estimand, fits, rows)
        return answers

    def _summary(self, estimand: Estimand, fits: Fits, rows: dict[bool, AveragedRows]) -> dict[str, Floats]:
        test = {"null": estimand.null, "alternative": estimand.alternative}
        chunks = self._chunks(estimand, rows)
        return _joined([fits.summarise(x, *self._options, extra_variance=extra, **test) for x, extra in chunks], axis=1)

    def _given(self, estimand: Estimand) -> list[SetRows | None]:
        """For each side of each mean in it, its rows if `at` sets them in full."""
        return [self._set_rows.get((root, side)) for root in estimand.roots() for side in range(len(root.sides))]

    def _reads_sample(self, estimand: Estimand) -> bool:
        return any(each is None or each.follows_sample for each in self._given(estimand))

    def _chunks(self, estimand: Estimand, rows: dict[bool, AveragedRows]) -> Iterator[tuple[Floats, Floats | None]]:
        """Values (Q, total) of a few quantities at a time and, for the delta method, the rows' variance (R, Q)."""
        block = rows[True].block
        if not block.starts[-1]:
            yield np.empty((estimand.size, 0)), None
            return
        length = max(block.starts[-1], 0 if all(self._given(estimand)) else block.sample.table.rows)
        width = max((root.width for root in estimand.roots()), default=1)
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


def _rows_of(block: FittedBlock, fixed: FixedGroups | None = None) -> dict[bool, AveragedRows]:
    """By whether they stand for a population."""
    return {sampled: AveragedRows(block, sampled, fixed) for sampled in (False, True)}


def _joined(parts: list[dict[str, Floats]], axis: int) -> dict[str, Floats]:
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part[name] for part in parts], axis) for name in parts[0]}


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
