"""A response at each draw, averaged over a sample's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from study.data.table import Table
from study.estimands.estimate.bins import outermost, place_nodes
from study.estimands.estimate.fitted import FittedBlock
from study.estimands.estimate.rows import AveragedRows
from study.estimands.estimate.thinned import thinned_averages
from study.jit import kernel
from study.jit.sums import combinations, weighted_sums
from study.jit.vectors import Floats, Integers
from study.regression.response import Response

_ROW_VALUES = 2**16  # of rows × draws at once: a few such arrays stay in the cache
_BINS = (8, 64)
_FEW_ROWS = 48  # to evaluate so many at every draw is quicker than to set up bins and check them
_TOLERANCE = 0.03  # of the bins' error at the outermost draws, in posterior SDs
_STEP = 2.0**-23  # of a forward difference on the link's scale

Compare = Callable[[list[Floats]], Floats]  # an estimand's value from that of each side


class _Rows(NamedTuple):
    """Rows under one setting: their design, random slopes' columns, and weights (with a binomial's trials in them).

    At the centre of their fit they have `eta`, the values `central` (C, rows) and the average `centre` (C, R).
    """

    x: Floats
    effects: list[Floats]
    weights: Floats
    eta: Floats
    central: Floats
    centre: Floats
    starts: Integers

    def replicate(self, r: int) -> "_Rows":
        own = slice(self.starts[r], self.starts[r + 1])
        x, effects = np.ascontiguousarray(self.x[:, own]), [column[own] for column in self.effects]
        at_centre = self.eta[own], self.central[:, own], self.centre[:, r, None]
        return _Rows(x, effects, self.weights[own], *at_centre, self.starts[r : r + 2] - own.start)


@dataclass(frozen=True)
class Average:
    """Values (Q, total). If they rest on sampled rows: their value at the centre (Q, R), each sampled row's `influence`
    on them (Q, rows), the part of it that is `sampling` error, and in how many units the rows lie (Q, R). `truth` is
    a row's influence on a finite truth.
    """

    values: Floats
    centre: Floats | None = None
    influence: Floats | None = None
    sampling: Floats | None = None
    unit_counts: Floats | None = None
    truth: Floats | None = None

    @classmethod
    def join(cls, points: Sequence["Average"]) -> "Average":
        parts = {name: [vars(point)[name] for point in points] for name in vars(points[0])}
        return cls(**{name: np.concatenate(own) for name, own in parts.items() if own[0] is not None})

    def pick(self, quantities: Integers | slice) -> "Average":
        return Average(**{name: own[quantities] for name, own in vars(self).items() if own is not None})


def average(response: Response, settings: Sequence[tuple[AveragedRows, Table]], compare: Compare) -> list[Average]:
    """The mean over each replicate's rows, for each of the settings that are compared. It is NaN without rows."""
    block, sides = settings[0][0].block, [_at_centre(response, *each) for each in settings]
    if response.is_linear:
        values = [_at_average_row(response, side, block) for side in sides]
    elif block.is_bayesian or response.reads_columns:
        each = [_at_draws(response, sides, compare, block, r) for r in np.flatnonzero(np.diff(block.starts)).tolist()]
        values = [np.concatenate(own, axis=1) for own in zip(*each, strict=True)]
    else:
        values = [_to_first_order(response, side, block) for side in sides]
    triples = zip(values, sides, settings, strict=True)
    return [_with_influence(response, own, side, rows) for own, side, (rows, _) in triples]


def _at_centre(response: Response, rows: AveragedRows, table: Table) -> _Rows:
    block, fitted = rows.block, rows.block.sample.table
    x, effects = response.design(table, fitted), response.effects(table, fitted)
    weights = rows.shares if response.model.trials is None else rows.shares * response.model.trials_of(table)
    eta = combinations(x, block.central_slopes, table.starts)
    central = response.of_rows(eta, block.centre, table.starts, effects)
    return _Rows(x, effects, weights, eta, central, weighted_sums(central, weights, table.starts), table.starts)


def _at_average_row(response: Response, side: _Rows, block: FittedBlock) -> Floats:
    """Under the identity link, the average of the means is the mean at the average row."""
    values = combinations(block.slopes, weighted_sums(side.x, side.weights, side.starts), block.starts)
    return np.array([1 - values, values]) if response.by_category else values[None]


def _to_first_order(response: Response, side: _Rows, block: FittedBlock) -> Floats:
    """The delta method needs only the average at the estimate and its gradient."""
    starts = side.starts

    def slope(eta: Floats, parameters: Floats) -> Floats:
        return (response.of_rows(eta, parameters, starts, side.effects) - side.central) / _STEP

    gradient = np.zeros((response.width, *block.centre.shape))
    for c, by_eta in enumerate(slope(side.eta + _STEP, block.centre)):
        gradient[c, : len(side.x) - 1] = weighted_sums(side.x[:-1], by_eta * side.weights, starts)
    for j in response.others:
        moved = block.centre.copy()
        moved[j] += _STEP
        gradient[:, j] = weighted_sums(slope(side.eta, moved), side.weights, starts)
    return block.by_draw(side.centre) + [combinations(block.deviations, each, block.starts) for each in gradient]


def _at_draws(response: Response, sides: list[_Rows], compare: Compare, block: FittedBlock, r: int) -> list[Floats]:
    """Each side's average (C, N) in one replicate."""
    sides = [side.replicate(r) for side in sides]
    draws = block.draws[:, block.starts[r] : block.starts[r + 1]]
    is_large = sides[0].weights.size > _FEW_ROWS
    response = replace(response, is_compiled=True) if is_large and response.reads_columns else response
    if is_large and not response.reads_columns and (found := _by_bins(response, sides, compare, block, r)):
        return found
    if is_large and response.reads_columns and block.is_bayesian:
        each = [(partial(_some_rows, response, side), side.weights, side.central) for side in sides]
        weights = block.weights[block.starts[r] : block.starts[r + 1]]
        allowed = response.range
        if found := thinned_averages(each, compare, draws, weights, (allowed.low, allowed.high)):
            return found
    return [_every_row(response, side, np.ascontiguousarray(draws)) for side in sides]


def _every_row(response: Response, side: _Rows, draws: Floats) -> Floats:
    """Σᵢ weightᵢ × response(row i, draw): (C, N)."""
    first, step = response.model.parameters.slopes.start, max(_ROW_VALUES // draws.shape[1], 1)
    total = np.zeros(response.width * draws.shape[1])
    for start in range(0, side.weights.size, step):
        own = slice(start, start + step)
        eta = response.model.predictor(side.x[first:-1, own], side.x[-1, own], draws)
        values = response.at(eta, draws, [column[own, None] for column in side.effects])
        total += side.weights[own] @ values.reshape(len(values), -1)
    return total.reshape(response.width, -1)


def _some_rows(response: Response, side: _Rows, places: Integers | None, weights: Floats, draws: Floats) -> Floats:
    if places is not None:
        side = side._replace(x=side.x[:, places], effects=[column[places] for column in side.effects], weights=weights)
    return _every_row(response, side, np.ascontiguousarray(draws))


def _binned(
    response: Response, side: _Rows, draws: Floats, slopes: Floats, count: int
) -> tuple[Floats, Floats, Floats]:
    """The average (C, N) by bins, made exact at the centre, which is the last draw; the nodes; and their masses."""
    nodes, masses = place_nodes(side.x, side.eta, side.weights, slopes, count)
    values = (masses @ response.at(nodes, draws, []).reshape(masses.size, -1)).reshape(-1, draws.shape[1])
    room = response.room(values)
    scale = np.divide(side.centre - values[:, -1:], room[:, -1:], np.zeros((len(room), 1)), where=room[:, -1:] > 1e-300)
    return values[:, :-1] + scale * room[:, :-1], nodes, masses


def _exactly(response: Response, side: _Rows, draws: Floats, slopes: Floats) -> Floats:
    """The average (C, M) over every row, at a few draws."""
    count, rows = draws.shape[1], side.weights.size
    values = response.of_rows((slopes.T @ side.x).ravel(), draws, np.arange(count + 1) * rows, [])
    return values.reshape(-1, count, rows) @ side.weights


def _by_bins(
    response: Response, sides: list[_Rows], compare: Compare, block: FittedBlock, r: int
) -> list[Floats] | None:
    """Each side's average (C, N) from bins that pass their check; else None.

    The check is of the contrast, whose SD may be far below either side's.
    """
    own = slice(block.starts[r], block.starts[r + 1])
    draws, weights = np.concatenate([block.draws[:, own], block.centre[:, r, None]], axis=1), block.weights[own]
    slopes, centre = block.slopes_of(draws), compare([side.centre for side in sides])
    for count in _BINS:
        if 3 * count > sides[0].weights.size or not all(side.weights.any() for side in sides):
            break
        values, nodes, masses = zip(*(_binned(response, side, draws, slopes, count) for side in sides), strict=True)
        found = compare(list(values))
        chosen = outermost(np.concatenate(nodes), np.concatenate(masses), weights)
        if len(sides) > 1:  # each quantity's own extremes, since one may vary far less than the others
            ends = [outermost(each[None], np.ones(1), weights) for each in np.concatenate([found, centre], axis=1)]
            chosen = np.unique(np.concatenate([chosen, *ends]))
        exact = compare([_exactly(response, side, draws[:, chosen], slopes[:, chosen]) for side in sides])
        variance = (found - centre) ** 2 @ weights
        if ((exact - found[:, chosen]) ** 2 <= _TOLERANCE**2 * variance[:, None]).all():
            return list(values)
    return None


def _with_influence(response: Response, values: Floats, side: _Rows, rows: AveragedRows) -> Average:
    """The average with each row's influence on it, weightᵢ × responseᵢ - shareᵢ × average: (C, rows)."""
    block, sizes = rows.block, np.diff(side.starts)
    influence = side.central * side.weights - np.repeat(side.centre, sizes, axis=1) * rows.shares
    if (shifts := rows.shifts(influence)) is not None:
        values = nudge(response, values, side.centre, shifts, block)
    if not sizes.all():
        values = np.where(block.by_draw(sizes) > 0, values, np.nan)
    influence = rows.among_sampled(influence)
    return Average(
        values, side.centre, influence, rows.sampling_part(influence), np.ones_like(side.centre) * rows.unit_counts
    )


def nudge(response: Response, values: Floats, centre: Floats, shifts: Floats, block: FittedBlock) -> Floats:
    """Add shifts that were sized at the centre, each scaled to the room that its own draw has within the bounds."""
    if response.is_linear or response.range.is_free:
        return values + shifts
    room = response.room(centre)
    inverse = np.divide(1, room, np.zeros_like(room), where=room > 1e-300)
    scaled = shifts * response.room(values) * block.by_draw(inverse)
    return _shifted_within(np.ascontiguousarray(values), scaled, block.starts, *response.bounds)


@kernel
def _shifted_within(values: Floats, shifts: Floats, starts: Integers, low: float, high: float) -> Floats:
    """values + shifts, as far as halfway to a bound. A longer shift s leaves d² / (4 s) of the distance d."""
    out = np.empty_like(values)
    for q in range(values.shape[0]):
        for r in range(starts.size - 1):
            own, value, shift = out[q, starts[r] : starts[r + 1]], values[q, starts[r] :], shifts[q, starts[r] :]
            for s in range(own.size):
                bound = high if shift[s] > 0 else low
                distance = bound - value[s]
                is_far = 2 * abs(shift[s]) > abs(distance)
                own[s] = bound - distance * distance / (4 * shift[s]) if is_far else value[s] + shift[s]
    return out
