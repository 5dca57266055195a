"""A response at each draw, averaged over a sample's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from study.data.table import Table
from study.estimands.bins import outermost, place_nodes
from study.estimands.fitted import FittedBlock
from study.estimands.response import Response
from study.estimands.rows import AveragedRows
from study.estimands.spread import shifted_within
from study.estimands.sums import combinations, weighted_sums
from study.jit.vectors import Floats, Integers

_ROW_VALUES = 2**16  # of rows × draws at once: a few such arrays stay in the cache
_BINS = (8, 64)
_FEW_ROWS = 48  # to evaluate so many at every draw is quicker than to set up bins and prove them
_TOLERANCE = 0.03  # of the bins' error at the outermost draws, in posterior SDs
_STEP = 2.0**-23  # of a forward difference on the link's scale

Compare = Callable[[list[Floats]], Floats]  # an estimand's value from that of each side


class _Side(NamedTuple):
    """Rows under one setting: their design, random slopes' columns, and weights (with a binomial's trials in them).

    At the centre of their fit they have `eta`, the values `central` (C, rows) and the average `centre` (C, R).
    """

    x: Floats
    effects: list[Floats]
    weights: Floats
    eta: Floats
    central: Floats
    centre: Floats

    def replicate(self, r: int, starts: Integers) -> "_Side":
        own = slice(starts[r], starts[r + 1])
        x, effects = np.ascontiguousarray(self.x[:, own]), [column[own] for column in self.effects]
        return _Side(x, effects, self.weights[own], self.eta[own], self.central[:, own], self.centre[:, r, None])


@dataclass(frozen=True)
class Average:
    """Values (Q, total); if they rest on sampled rows, their value at the centre (Q, R) and each unit's influence."""

    values: Floats
    centre: Floats | None = None
    influence: Floats | None = None

    @classmethod
    def join(cls, points: Sequence["Average"], picks: Integers | slice) -> "Average":
        """Some of the quantities of several points."""
        values, *rest = zip(*((each.values, each.centre, each.influence) for each in points), strict=True)
        return cls(*(np.concatenate(each)[picks] for each in (values, *rest) if each[0] is not None))


def average(
    response: Response, settings: list[dict[str, float]], compare: Compare, rows: AveragedRows
) -> list[Average]:
    """The mean over each replicate's rows under each of the settings that are compared."""
    block, sides = rows.block, [_side(response, setting, rows) for setting in settings]
    if response.is_linear:
        values = [_at_average_row(response, side, block) for side in sides]
    elif block.is_bayesian:
        each = [_at_draws(response, sides, compare, block, r) for r in np.flatnonzero(np.diff(block.starts)).tolist()]
        values = [np.concatenate(own, axis=1) for own in zip(*each, strict=True)]
    else:
        values = [_to_first_order(response, side, block) for side in sides]
    if not rows.are_sampled:
        return [Average(own) for own in values]
    return [_with_influence(response, own, side, rows) for own, side in zip(values, sides, strict=True)]


def _side(response: Response, setting: dict[str, float], rows: AveragedRows) -> _Side:
    block, natural = rows.block, rows.block.sample.table
    columns = {name: np.full(natural.rows, value) for name, value in setting.items() if name in natural.columns}
    table = Table({**natural.columns, **columns}, natural.levels, natural.starts)
    x, effects = response.design(table, natural), response.effects(table, natural)
    weights = rows.shares if response.model.trials is None else rows.shares * response.model.trials_of(table)
    eta = combinations(x, block.central_slopes, table.starts)
    central = response.of_rows(eta, block.centre, table.starts, effects)
    return _Side(x, effects, weights, eta, central, weighted_sums(central, weights, table.starts))


def _at_average_row(response: Response, side: _Side, block: FittedBlock) -> Floats:
    """Under the identity link, the average of the means is the mean at the average row."""
    values = combinations(block.slopes, weighted_sums(side.x, side.weights, block.sample.table.starts), block.starts)
    return np.array([1 - values, values]) if response.by_category else values[None]


def _to_first_order(response: Response, side: _Side, block: FittedBlock) -> Floats:
    """The delta method needs only the average at the estimate and its gradient."""
    starts = block.sample.table.starts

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


def _at_draws(response: Response, sides: list[_Side], compare: Compare, block: FittedBlock, r: int) -> list[Floats]:
    """Each side's average (C, N) in one replicate."""
    sides = [side.replicate(r, block.sample.table.starts) for side in sides]
    draws = block.draws[:, block.starts[r] : block.starts[r + 1]]
    is_large = sides[0].weights.size > _FEW_ROWS
    if is_large and not response.has_random_slopes and (found := _by_bins(response, sides, compare, block, r)):
        return found
    return [_every_row(response, side, np.ascontiguousarray(draws)) for side in sides]


def _every_row(response: Response, side: _Side, draws: Floats) -> Floats:
    first, step = response.model.parameters.slopes.start, max(_ROW_VALUES // draws.shape[1], 1)
    total = np.zeros(response.width * draws.shape[1])
    for start in range(0, side.weights.size, step):
        own = slice(start, start + step)
        eta = response.model.predictor(side.x[first:-1, own], side.x[-1, own], draws)
        values = response.at(eta, draws, [column[own, None] for column in side.effects])
        total += side.weights[own] @ values.reshape(len(values), -1)
    return total.reshape(response.width, -1)


def _binned(
    response: Response, side: _Side, draws: Floats, slopes: Floats, count: int
) -> tuple[Floats, Floats, Floats]:
    """The average (C, N) by bins, made exact at the centre, which is the last draw; the nodes; and their masses."""
    nodes, masses = place_nodes(side.x, side.eta, side.weights, slopes, count)
    values = (masses @ response.at(nodes, draws, []).reshape(masses.size, -1)).reshape(-1, draws.shape[1])
    room = response.room(values)
    scale = np.divide(side.centre - values[:, -1:], room[:, -1:], np.zeros((len(room), 1)), where=room[:, -1:] > 1e-300)
    return values[:, :-1] + scale * room[:, :-1], nodes, masses


def _exactly(response: Response, side: _Side, draws: Floats, slopes: Floats) -> Floats:
    """The average (C, M) over every row, at a few draws."""
    count, rows = draws.shape[1], side.weights.size
    values = response.of_rows((slopes.T @ side.x).ravel(), draws, np.arange(count + 1) * rows, [])
    return values.reshape(-1, count, rows) @ side.weights


def _by_bins(
    response: Response, sides: list[_Side], compare: Compare, block: FittedBlock, r: int
) -> list[Floats] | None:
    """Each side's average (C, N) from bins that prove themselves; else None.

    The proof is of the contrast, whose SD may be far below either side's.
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


def _with_influence(response: Response, values: Floats, side: _Side, rows: AveragedRows) -> Average:
    sizes = np.diff(rows.block.sample.table.starts)
    shifts, influence = rows.split(side.central * side.weights - np.repeat(side.centre, sizes, axis=1) * rows.shares)
    values = values if shifts is None else nudge(response, values, side.centre, shifts, rows.block)
    return Average(values, side.centre, influence)


def nudge(response: Response, values: Floats, centre: Floats, shifts: Floats, block: FittedBlock) -> Floats:
    """Add shifts that were sized at the centre, each scaled to the room that its own draw has within the bounds."""
    if response.is_linear:
        return values + shifts
    room = response.room(centre)
    inverse = np.divide(1, room, np.zeros_like(room), where=room > 1e-300)
    scaled = shifts * response.room(values) * block.by_draw(inverse)
    return shifted_within(np.ascontiguousarray(values), scaled, block.starts, *response.bounds)
