"""A response at each draw: for rows that `at` sets in full, or averaged over a sample's rows."""

from dataclasses import dataclass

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


@dataclass(frozen=True)
class Average:
    """Values (Q, total); if they rest on sampled rows, their value at the centre (Q, R) and each unit's influence."""

    values: Floats
    centre: Floats | None = None
    influence: Floats | None = None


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


def _every_row(response: Response, x: Floats, weights: Floats, effects: list[Floats], draws: Floats) -> Floats:
    """The weighted sum (C, N), for weights (rows,) or for each draw's own (rows, N)."""
    first, step, total = response.model.parameters.slopes.start, max(VALUES_AT_ONCE // 4 // draws.shape[1], 1), 0.0
    for start in range(0, len(weights), step):
        own = slice(start, start + step)
        eta = response.model.predictor(x[first:-1, own], x[-1, own], draws)
        values = response.at(eta, draws, [column[own, None] for column in effects])
        total = total + np.einsum("i,ics->cs" if weights.ndim == 1 else "is,ics->cs", weights[own], values)
    return np.asarray(total)


def _by_bins(
    response: Response, x: Floats, eta: Floats, weights: Floats, exact: Floats, block: Block, r: int
) -> Floats | None:
    """The average (C, N) from bins that prove themselves, given its `exact` value at the centre; else None."""
    own = slice(block.starts[r], block.starts[r + 1])
    draws = np.concatenate([block.draws[:, own], block.centre[:, r, None]], axis=1)
    slopes = np.concatenate([block.slopes[:, own], block.central_slopes[:, r, None]], axis=1)
    for count in _BINS if block.is_bayesian else _BINS[-1:]:  # the delta method's few points make fine bins cheap
        if 3 * count > weights.size:
            break
        nodes, masses = place_nodes(x, eta, weights, slopes, count)
        if not masses.size:
            break
        values = (masses @ response.at(nodes, draws, []).reshape(masses.size, -1)).reshape(-1, draws.shape[1])
        values = values[:, :-1] * np.divide(exact, values[:, -1], np.ones_like(exact), where=values[:, -1] > 0)[:, None]
        chosen = outermost(nodes, masses, block.weights[own])
        errors = response.along_rows(slopes[:, chosen].T @ x, draws[:, chosen], []) @ weights - values[:, chosen]
        variance = (values - exact[:, None]) ** 2 @ block.weights[own]
        if (errors**2 <= variance[:, None] * (_TOLERANCE if block.is_bayesian else _DELTA_TOLERANCE) ** 2).all():
            return values
    return None


def _each_replicate(
    response: Response, x: Floats, trials: Floats, effects: list[Floats], rows: Rows
) -> tuple[Floats, Floats]:
    """The average at each draw (C, total), and each row's value at the centre (C, rows)."""
    block, starts, weights = rows.block, rows.block.sample.table.starts, rows.shares * trials
    eta, values, central = combinations(x, block.central_slopes, starts), [], None
    for r in np.flatnonzero(np.diff(block.starts)).tolist():
        own, draws = slice(starts[r], starts[r + 1]), block.draws[:, block.starts[r] : block.starts[r + 1]]
        columns, others = np.ascontiguousarray(x[:, own]), [column[own] for column in effects]
        here = response.along_rows(eta[None, own], block.centre[:, r, None], others)[:, 0]
        central = np.zeros((here.shape[0], eta.size)) if central is None else central
        central[:, own], found = here, None
        if r in rows.dirichlet:
            found = _every_row(response, columns, rows.dirichlet[r] * trials[own, None], others, draws)
        elif not effects and here.shape[1] * draws.shape[1] > _FEW_VALUES:
            found = _by_bins(response, columns, eta[own], weights[own], here @ weights[own], block, r)
        values.append(_every_row(response, columns, weights[own], others, draws) if found is None else found)
    assert central is not None
    return np.concatenate(values, axis=1), central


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


def average(response: Response, setting: dict[str, float], rows: Rows) -> Average:
    """The mean over each replicate's rows, with the variables in `setting` set."""
    block, model, natural = rows.block, response.model, rows.block.sample.table
    columns = {name: np.full(natural.rows, value) for name, value in setting.items() if name in natural.columns}
    table = Table({**natural.columns, **columns}, natural.levels, natural.starts)
    x, trials = _with_constants(response, *model.design.matrix(table, natural)), model.trials_of(table)
    if response.is_linear:
        values, central = _linear(response, x, trials, rows)
    else:
        values, central = _each_replicate(response, x, trials, response.effects(table, natural), rows)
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
    trials = response.model.trials is not None
    room = np.asarray(response.room(centre, trials))
    inverse = np.divide(1, room, np.zeros_like(room), where=room > 1e-300)
    return values + shifts * response.room(values, trials) * block.by_draw(inverse)
