"""An estimand's value at each draw of a model's fits, and so its estimate and interval."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from study.estimands.estimand import Estimand
from study.estimands.estimate.averages import Average, average
from study.estimands.estimate.fitted import FittedBlock, one_fit
from study.estimands.estimate.own_groups import NamedGroups, OwnGroups, names_groups
from study.estimands.estimate.sampling_error import SamplingError
from study.estimands.estimate.sides import SetRows, Side
from study.inference.fits import STEP
from study.jit.sums import weighted_sums
from study.jit.vectors import Floats, Integers
from study.posterior.ranges import Range, range_of
from study.regression.model import Model
from study.regression.response import Response, response_of
from study.survey.design import SurveyDesign

VALUES_AT_ONCE = 2**18  # of quantities × draws, or × rows: a few such arrays stay in the cache
_LONG_CURVE = 64  # quantities, from which one fit at a time is quicker: its thresholds then serve many points

Means = Callable[[Estimand, Integers], Floats]  # the values of a mean or of probabilities, for some of its quantities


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
        self._estimands, self._model = list(estimands), model
        self._options: dict[str, Any] = {"level": level, "estimate": estimate, "interval": interval}
        self._responses: dict[Estimand, Response] = {}
        self._set_rows: dict[tuple[Estimand, int], SetRows] = {}
        self._ranges: dict[Estimand, Range] = {}
        for root in (root for estimand in estimands for root in estimand.means):
            response = self._responses[root] = response_of(
                model.about(root.target), root.kind == "probabilities", root.unit == "average"
            )
            for side, setting in enumerate(root.sides):
                if response.variables <= set(setting):
                    with np.errstate(all="ignore"):
                        self._set_rows[root, side] = SetRows(response, setting, root.points)

    def estimate(self, block: FittedBlock) -> dict[str, dict[str, Floats]]:
        """For each estimand, its estimate, sd, lower and upper (R, Q), with p and df where the fits have them."""
        answers, groups = {}, NamedGroups(block, self._estimands)
        for estimand in self._estimands:
            if names_groups(estimand, self._model):
                answers[estimand.name] = self._summary(estimand, block, groups)
            elif block.is_bayesian and estimand.size >= _LONG_CURVE and not self._reads_sample(estimand):
                alone = (replace(block, fits=one_fit(block.fits, r)) for r in range(block.sample.replicates))
                answers[estimand.name] = _joined([self._summary(estimand, own) for own in alone], axis=0)
            else:
                answers[estimand.name] = self._summary(estimand, block)
        return answers

    def _summary(self, estimand: Estimand, block: FittedBlock, groups: NamedGroups | None = None) -> dict[str, Floats]:
        options: dict[str, Any] = self._options | {"null": estimand.null, "alternative": estimand.alternative}
        summarise: Callable[..., dict[str, Floats]] = partial(block.fits.summarise, **options)
        if not block.starts[-1]:
            return summarise(np.empty((estimand.size, 0)))
        parts = []
        with np.errstate(all="ignore"):
            further = self._given_parameters(estimand, groups.at_errors) if groups and not block.is_bayesian else None
            for each in self._chunks(estimand, block, groups.at_draws if groups else None):
                if block.is_bayesian:
                    parts.append(summarise(each.draws()))
                else:
                    own, further = (None, None) if further is None else np.split(further, [len(each.values)])
                    found = summarise(each.values, bounds=self._range(estimand), error=each.wald_error(own))
                    parts.append(_unless_saturated(found, each))
        return _joined(parts, axis=1)

    def _given_parameters(self, estimand: Estimand, steps: OwnGroups) -> Floats:
        """The variance (Q, R) that groups' own effects give it when the parameters are known."""
        block = steps.block
        values = np.concatenate([each.values for each in self._chunks(estimand, block, steps)])
        return weighted_sums(((values - block.by_draw(block.middle(values))) / STEP) ** 2, block.weights, block.starts)

    def _range(self, estimand: Estimand) -> Range:
        if estimand not in self._ranges:
            self._ranges[estimand] = self._find_range(estimand)
        return self._ranges[estimand]

    def _find_range(self, estimand: Estimand) -> Range:
        ranges = self._model.ranges
        if len(estimand.sides) == 1:
            return self._responses[estimand].range
        if estimand.sides:
            low, high, _ = self._responses[estimand].range
            if estimand.contrast == "difference":
                return Range(low - high, high - low)
            return Range(0.0 if low >= 0 else -np.inf)
        if estimand.expression is None:
            return ranges[estimand.parameter_names[0]]
        means = estimand.means

        def value(inputs: list[Floats]) -> Floats:
            given, draws = dict(zip(means, inputs, strict=False)), np.array(inputs[len(means) :])
            return self._evaluate(estimand, np.zeros(1, np.int64), draws, lambda root, _: given[root][None])

        return range_of(value, [*map(self._range, means), *ranges.values()])

    def _given(self, estimand: Estimand) -> list[SetRows | None]:
        """For each side of each mean in it, its rows if `at` sets them in full."""
        return [self._set_rows.get((root, side)) for root in estimand.roots() for side in range(len(root.sides))]

    def _reads_sample(self, estimand: Estimand) -> bool:
        return self._is_finite(estimand) or any(each is None or each.follows_sample for each in self._given(estimand))

    def _is_finite(self, estimand: Estimand) -> bool:
        """Whether its truth is that of finite rows, which fix all that it averages over or that a method's value reads.

        Several group terms give no scores to correct by, and a group's own effect is no sum of scores.
        """
        model, fixed = self._model, estimand.finite_variables
        if fixed is None or not model.integrates_groups or names_groups(estimand, model):
            return False
        if estimand.is_census_fit:
            return fixed.issuperset(model.variables)
        return all(fixed.union(root.sides[0]) >= self._responses[root].variables for root in estimand.means)

    def _finite_design(self, estimand: Estimand, block: FittedBlock) -> SurveyDesign | None:
        design = block.sample.unit_design
        if not self._is_finite(estimand):
            return None
        if estimand.over == "sample":
            return replace(design, inclusion=np.ones(design.starts[-1]), population="fixed", weights_by_design=False)
        balanced = {each.variable for each in design.assignments}
        if any(root.reassigned - balanced for root in estimand.roots()):
            return None  # the sample's outcomes are then not the population's, and the model does not know why
        return None if design.population == "infinite" or design.inclusion is None else design

    def _chunks(self, estimand: Estimand, block: FittedBlock, groups: OwnGroups | None) -> Iterator[SamplingError]:
        """The estimand's values with their errors, a few quantities at a time."""
        finite, means = self._finite_design(estimand, block), estimand.means
        sides = {root: [Side(root, k, self._responses[root], block) for k in range(len(root.sides))] for root in means}
        has_rows = finite is not None or not all(self._given(estimand))
        length = max(block.starts[-1], block.sample.sampled.rows if has_rows else 0)
        width = max((root.width for root in estimand.roots()), default=1)
        step = max(VALUES_AT_ONCE // (length * width), 1) * width
        for first in range(0, estimand.size, step):
            yield self._chunk(
                estimand, np.arange(first, min(first + step, estimand.size)), block, sides, finite, groups
            )

    def _evaluate(self, estimand: Estimand, quantities: Integers, draws: Floats, means: Means) -> Floats:
        names = self._model.names
        if estimand.sides:
            return means(estimand, quantities)
        if estimand.expression is None:
            return draws[np.array([names.index(name) for name in estimand.parameter_names])[quantities]]

        def part(each: Estimand, own: Integers) -> Floats:
            return self._evaluate(each, own, draws, means)

        return estimand.combine(quantities, part, dict(zip(names, draws, strict=True)), estimand.identity["constants"])

    def _averages(self, root: Estimand, points: Integers, sides: list[Side], has_centre: bool) -> list[Average]:
        """Each side's average at these points. `versus` sets all that `at` does, so sides over rows come first."""
        given = [self._set_rows[root, k] for k in range(len(sides)) if (root, k) in self._set_rows]
        averaged, parts = sides[: len(sides) - len(given)], []
        for point in points if averaged else ():
            settings = [(side.rows(point), side.table(point)) for side in averaged]
            parts.append(average(self._responses[root], settings, root.compare))
        joined = [Average.join(side) for side in zip(*parts, strict=True)]
        block = sides[0].block
        return joined + [
            Average(each.values(points, block), each.values(points, block.at_centre) if has_centre else None)
            for each in given
        ]

    def _in_groups(self, side: Side, point: int, groups: OwnGroups) -> Average:
        """A side's average at one point, with the effects of the groups that it names."""
        block = groups.within(side.estimand, side.number, point)
        if given := self._set_rows.get((side.estimand, side.number)):
            return Average(given.values(np.array([point]), block))
        rows = replace(side.rows(point), block=block)
        return average(side.response, [(rows, side.table(point))], lambda values: values[0])[0]

    def _chunk(
        self,
        estimand: Estimand,
        quantities: Integers,
        block: FittedBlock,
        sides: dict[Estimand, list[Side]],
        finite: SurveyDesign | None,
        groups: OwnGroups | None,
    ) -> SamplingError:
        found, all_sides = list[tuple[Response, Average]](), [side for own in sides.values() for side in own]
        compares = finite is not None and len(all_sides) > 1 and any(side.intervenes for side in all_sides)

        def record(root: Estimand, own: Integers) -> Floats:
            points, picks = root.points_of(own)
            if groups is None:
                averages = self._averages(root, points, sides[root], finite is not None)
            else:
                averages = [Average.join([self._in_groups(side, k, groups) for k in points]) for side in sides[root]]
            if finite is not None:
                has_noise = not estimand.is_census_fit and root.target in (estimand.finite_variables or ())
                pairs = zip(averages, sides[root], strict=True)
                averages = [side.with_truth(each, points, finite, has_noise, compares) for each, side in pairs]
            averages = [each.pick(picks) for each in averages]
            found.extend((self._responses[root], each) for each in averages)
            return root.compare([each.values for each in averages])

        def combine(values: Sequence[Floats], draws: Floats) -> Floats:
            rest = iter(values)
            return self._evaluate(
                estimand, quantities, draws, lambda root, _: root.compare([next(rest) for _ in root.sides])
            )

        values = self._evaluate(estimand, quantities, block.draws, record)
        return SamplingError(block, values, found, combine, finite, estimand.is_census_fit)


def _unless_saturated(found: dict[str, Floats], quantities: SamplingError) -> dict[str, Floats]:
    """Blank the errors and tests where separation has put a mean on its bound, as if it were known exactly."""
    for response, side in quantities.sides:
        if (lost := quantities.block.fits.saturated(side.values, response.range)).any():
            found = {name: own if name == "estimate" else np.where(lost, np.nan, own) for name, own in found.items()}
    return found


def _joined(parts: list[dict[str, Floats]], axis: int) -> dict[str, Floats]:
    """Concatenate summaries. Degrees of freedom that a part leaves out are infinite."""
    if len(parts) == 1:
        return parts[0]
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: np.concatenate([part.get(name, part["sd"] + np.inf) for part in parts], axis) for name in names}
