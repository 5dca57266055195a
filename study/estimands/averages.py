"""A response at each draw: for rows that `at` sets in full, or averaged over a sample's rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from study.data.table import Table
from study.estimands.bins import combinations, outermost, place_nodes, weighted_sums
from study.estimands.estimand import Setting
from study.estimands.response import Response
from study.estimands.rows import Block, Rows
from study.models.rows import Floats, Integers

VALUES_AT_ONCE = 2**18  # of rows × draws, or of quantities × draws: a few such arrays stay in the cache

_BINS = (8, 64)
_FEW_VALUES = 8000  # of rows × draws: to evaluate them all is quicker than to set up the bins
_TOLERANCE = 0.03  # of the bins' error at the outermost draws, in posterior SDs
_DELTA_TOLERANCE = 0.002  # the same, in the SD of the delta method's points

Compare = Callable[[list[Floats]], Floats]  # an estimand's value from that of each side


class _Design(NamedTuple):
    """A block's rows under one setting: the columns that `Block.slopes` multiply, and those of random slopes."""

    x: Floats
    trials: Floats
    effects: list[Floats]


class _Side(NamedTuple):
    """One replicate's rows under one setting. `weights` are (rows,), or each draw's own (rows, N). `eta` and the
    average `exact` (C,) are at the posterior's centre."""

    x: Floats
    effects: list[Floats]
    eta: Floats
    weights: Floats
    exact: Floats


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


class SetRows:
    """The design at each point of a setting that leaves nothing to the sample but what `center` and `scale` mean."""

    def __init__(self, response: Response, setting: Setting, points: int) -> None:
        self._response, self._model = response, response.model
        self._table = Table(setting, self._model.context.levels, np.array([0, points]))
        designs = [self._model.design, *(group.design for group in self._model.groups if response.has_random_slopes)]
        self._follows_sample = any(design.is_standardised for design in designs)
        self._trials = None if self._model.trials is None else self._model.trials_of(self._table)
        if not self._follows_sample:
            self._x, self._offset = self._model.design.matrix(self._table)
            self._effects = response.effects(self._table, None)

    def _standardised(self, points: Integers, block: Block) -> tuple[Floats, list[Floats]]:
        count, reference = block.sample.replicates, block.sample.table
        columns = {name: np.tile(column[points], count) for name, column in self._table.columns.items()}
        table = Table(columns, self._table.levels, np.arange(count + 1) * points.size)
        x, offset = self._model.design.matrix(table, reference)
        x = _with_constants(self._response, x, offset).reshape(-1, count, points.size)
        eta = [combinations(block.slopes, np.ascontiguousarray(x[..., i]), block.starts) for i in range(points.size)]
        effects = [block.by_draw(column.reshape(count, -1).T) for column in self._response.effects(table, reference)]
        return np.array(eta), effects

    def values(self, points: Integers, block: Block) -> Floats:
        """(points × C, total)."""
        if self._follows_sample:
            eta, effects = self._standardised(points, block)
        else:
            eta = self._model.predictor(self._x[:, points], self._offset[points], block.draws)
            effects = [column[points, None] for column in self._effects]
        values = self._response.at(eta, block.draws, effects)
        values = values if self._trials is None else values * self._trials[points, None, None]
        return values.reshape(-1, eta.shape[1])


def _with_constants(response: Response, x: Floats, offset: Floats) -> Floats:
    """The columns that `Block.slopes` multiply: the intercept's if there is one, the design's, the offset."""
    return np.concatenate([np.ones((response.model.parameters.slopes.start, offset.size)), x, offset[None]])


def _every_row(response: Response, side: _Side, draws: Floats) -> Floats:
    """The weighted sum (C, N)."""
    x, weights, effects = side.x, side.weights, side.effects
    first, step, total = response.model.parameters.slopes.start, max(VALUES_AT_ONCE // 4 // draws.shape[1], 1), 0.0
    for start in range(0, len(weights), step):
        own = slice(start, start + step)
        eta = response.model.predictor(x[first:-1, own], x[-1, own], draws)
        values = response.at(eta, draws, [column[own, None] for column in effects])
        total = total + np.einsum("i,ics->cs" if weights.ndim == 1 else "is,ics->cs", weights[own], values)
    return np.asarray(total)


def _binned(
    response: Response, side: _Side, draws: Floats, slopes: Floats, count: int
) -> tuple[Floats, Floats, Floats]:
    """The average (C, N) by bins, made exact at the centre, which is the last draw; the nodes; and their masses."""
    nodes, masses = place_nodes(side.x, side.eta, side.weights, slopes, count)
    values = (masses @ response.at(nodes, draws, []).reshape(masses.size, -1)).reshape(-1, draws.shape[1])
    room = response.room(values)
    scale = np.divide(side.exact - values[:, -1], room[:, -1], np.zeros(len(values)), where=room[:, -1] > 1e-300)
    return values[:, :-1] + scale[:, None] * room[:, :-1], nodes, masses


def _by_bins(response: Response, sides: list[_Side], compare: Compare, block: Block, r: int) -> list[Floats] | None:
    """Each side's average (C, N) from bins that prove themselves; else None.

    The proof is of the contrast, whose SD may be far below either side's.
    """
    own = slice(block.starts[r], block.starts[r + 1])
    draws = np.concatenate([block.draws[:, own], block.centre[:, r, None]], axis=1)
    slopes = np.concatenate([block.slopes[:, own], block.central_slopes[:, r, None]], axis=1)
    for count in _BINS if block.is_bayesian else _BINS[-1:]:  # the delta method's few points make fine bins cheap
        if 3 * count > sides[0].weights.size or not all(side.weights.any() for side in sides):
            break
        values, nodes, masses = zip(*(_binned(response, side, draws, slopes, count) for side in sides), strict=True)
        found, centre = compare(list(values)), compare([side.exact[:, None] for side in sides])
        chosen = outermost(np.concatenate(nodes), np.concatenate(masses), block.weights[own])
        if len(sides) > 1:
            furthest = outermost(np.concatenate([found, centre], axis=1), np.ones(len(found)), block.weights[own])
            chosen = np.concatenate([chosen, furthest])
        exact = [response.along_rows(slopes[:, chosen].T @ s.x, draws[:, chosen], []) @ s.weights for s in sides]
        variance = (found - centre) ** 2 @ block.weights[own]
        allowed = variance[:, None] * (_TOLERANCE if block.is_bayesian else _DELTA_TOLERANCE) ** 2
        if ((compare(exact) - found[:, chosen]) ** 2 <= allowed).all():
            return list(values)
    return None


def _each_replicate(
    response: Response, designs: list[_Design], compare: Compare, rows: Rows
) -> list[tuple[Floats, Floats]]:
    """For each side, the average at each draw (C, total), and each row's value at the centre (C, rows)."""
    block, starts, values = rows.block, rows.block.sample.table.starts, []
    etas = [combinations(design.x, block.central_slopes, starts) for design in designs]
    central = np.zeros((len(designs), response.width, starts[-1]))
    for r in np.flatnonzero(np.diff(block.starts)).tolist():
        own, draws = slice(starts[r], starts[r + 1]), block.draws[:, block.starts[r] : block.starts[r + 1]]
        sides, found = [], None
        for k, (x, trials, effects) in enumerate(designs):
            others, weights = [column[own] for column in effects], rows.shares[own] * trials[own]
            here = central[k, :, own] = response.along_rows(etas[k][None, own], block.centre[:, r, None], others)[:, 0]
            exact = here @ weights
            weights = rows.dirichlet[r] * trials[own, None] if r in rows.dirichlet else weights
            sides.append(_Side(np.ascontiguousarray(x[:, own]), others, etas[k][own], weights, exact))
        is_large = (own.stop - own.start) * draws.shape[1] > _FEW_VALUES
        if is_large and r not in rows.dirichlet and not response.has_random_slopes:
            found = _by_bins(response, sides, compare, block, r)
        values.append(found or [_every_row(response, side, draws) for side in sides])
    return [(np.concatenate(each, axis=1), central[k]) for k, each in enumerate(zip(*values, strict=True))]


def _linear(response: Response, x: Floats, trials: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """As `_each_replicate`, where the average of the means is the mean at the average row."""
    block, starts = rows.block, rows.block.sample.table.starts
    values = combinations(block.slopes, weighted_sums(x, rows.shares * trials, starts), block.starts)
    for r, weights in rows.dirichlet.items():
        own, draws = slice(*starts[r : r + 2]), slice(*block.starts[r : r + 2])
        values[draws] = (((x[:, own] * trials[own]) @ weights) * block.slopes[:, draws]).sum(axis=0)
    central = combinations(x, block.central_slopes, starts)
    if response.by_category:
        return np.array([1 - values, values]), np.array([1 - central, central])
    return values[None], central[None]


def _design(response: Response, setting: dict[str, float], natural: Table) -> _Design:
    columns = {name: np.full(natural.rows, value) for name, value in setting.items() if name in natural.columns}
    table = Table({**natural.columns, **columns}, natural.levels, natural.starts)
    x = _with_constants(response, *response.model.design.matrix(table, natural))
    return _Design(x, response.model.trials_of(table), response.effects(table, natural))


def average(response: Response, settings: list[dict[str, float]], compare: Compare, rows: Rows) -> list[Average]:
    """The mean over each replicate's rows under each of the settings that are compared."""
    designs = [_design(response, setting, rows.block.sample.table) for setting in settings]
    if response.is_linear:
        sides = [_linear(response, design.x, design.trials, rows) for design in designs]
    else:
        sides = _each_replicate(response, designs, compare, rows)
    return [_with_influence(response, *side, design.trials, rows) for side, design in zip(sides, designs, strict=True)]


def _with_influence(response: Response, values: Floats, central: Floats, trials: Floats, rows: Rows) -> Average:
    block, table = rows.block, rows.block.sample.table
    if not rows.are_sampled:
        return Average(values)
    centre = weighted_sums(central, rows.shares * trials, table.starts)
    influence = (central * trials - np.repeat(centre, np.diff(table.starts), axis=1)) * rows.shares
    for r in rows.dirichlet:  # their error is in the values already
        influence[:, table.starts[r] : table.starts[r + 1]] = 0
    shifts, influence = rows.split(influence)
    return Average(values if shifts is None else nudge(response, values, centre, shifts, block), centre, influence)


def nudge(response: Response, values: Floats, centre: Floats, shifts: Floats, block: Block) -> Floats:
    """Add shifts that were sized at the centre, each scaled to the room that its own draw has within the bounds."""
    if response.is_linear:
        return values + shifts
    room = response.room(centre)
    inverse = np.divide(1, room, np.zeros_like(room), where=room > 1e-300)
    return values + shifts * response.room(values) * block.by_draw(inverse)
