"""Cox's partial likelihood, with Efron's correction for ties.

A replicate's rows are sorted from the latest time to the earliest, and at one time the censored come first. Each risk
set is then a prefix: the rows 0 to i, whose total risk is S[i] = Σ w exp(η). A *tie* is the rows `first` to `last` that
have an event at one time; most hold one row. With d events of total weight W, it adds

    Σ w η − (W / d) Σⱼ log((1 − j/d) S[first − 1] + (j/d) S[last]),    j = 1 … d.

So each of Efron's risk sets is a mixture of two prefixes. Their means and covariances are built row by row from
differences, as in Welford's method. Nothing overflows or cancels, even as a coefficient runs to infinity.
"""

import itertools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.inference.likelihood import Derivatives, Likelihood
from study.jit import inline, kernel
from study.jit.special import exp, log
from study.jit.vectors import Floats, Integers, add_combination, add_dots
from study.regression.likelihood.rows import OFFSET, TRIALS, WEIGHT, X, Y

EVENTS = TRIALS  # the place in `rows` of how many events a row stands for: 0 if it is censored

_SAME_TIME = 1 - 1e-10  # the ratio from which two times differ only by rounding, as 0.1 + 0.2 and 0.3 do
_NO_SCORES = np.empty((0, 0))


class _Prefixes(NamedTuple):
    """One replicate's risk sets at one β. Each array has a value for each row i."""

    log_risks: Floats  # log S[i]
    kept: Floats  # S[i − 1] / S[i]
    added: Floats  # 1 − kept, to full precision
    leads: NDArray[np.bool_]  # whether its η is above that of every row before it


class _Events(NamedTuple):
    """How the events' weight is shared among the prefixes. π is the later prefix's part in one of Efron's risk sets."""

    value: float  # the partial log-likelihood
    weights: Floats  # by row: its weight if it has an event, else 0
    shares: Floats  # by row: the weight a[i] that is compared with prefix i
    expected: Floats  # by row: Σ a[k] S[i] / S[k] over k ≥ i, the events expected of prefix i
    surplus: Floats  # by row: the events' weight less the shares, over the rows from i on. It is 0 outside a tie
    later: Floats  # by tie: the mean of π
    mixing: Floats  # by tie: (W / d) Σ π (1 − π)


@kernel
def _arrange(
    rows: Floats, events: Floats, starts: Integers, by_time: Integers
) -> tuple[Floats, Integers, Integers, Integers]:
    """Sorted rows, the source of each, the ties' first and last rows in their replicate (T, 2), and their starts.

    `by_time` puts each replicate's rows in order of rising time, counted from its own first row.
    """
    order = np.empty(events.size, np.int64)
    ties = np.empty((events.size, 2), np.int64)
    tie_starts = np.zeros(starts.size, np.int64)
    count = 0
    for r in range(starts.size - 1):
        start = starts[r]
        place = start
        top = starts[r + 1] - 1
        while top >= start:
            least = rows[Y, start + by_time[top]] * _SAME_TIME
            below = top - 1
            while below >= start and rows[Y, start + by_time[below]] >= least:
                below -= 1
            end = place + top - below
            first = end
            for k in range(top, below, -1):
                source = start + by_time[k]
                if events[source] > 0:
                    first -= 1
                    order[first] = source
                else:
                    order[place] = source
                    place += 1
            if first < end:
                ties[count, 0] = first - start
                ties[count, 1] = end - 1 - start
                count += 1
            place = end
            top = below
        tie_starts[r + 1] = count
    arranged = np.empty_like(rows)
    for j in range(rows.shape[0]):
        column = events if j == EVENTS else rows[j]
        for i in range(order.size):
            arranged[j, i] = column[np.uint64(order[i])]
    return arranged, order, ties[:count], tie_starts


@inline
def _prefixes(eta: Floats, weights: Floats) -> _Prefixes:
    """Each S[i] is held in units of the greatest exp(η) among its rows."""
    n = eta.size
    tops = np.empty(n + 1)
    tops[0] = top = eta[0]
    for i in range(n):
        top = eta[i] if eta[i] > top else top
        tops[i + 1] = top
    kept = np.empty(n)
    added = np.empty(n)
    for i in range(n):
        kept[i] = exp(tops[i] - tops[i + 1])
        added[i] = weights[i] * exp(eta[i] - tops[i + 1])
    totals = np.empty(n + 1)
    totals[0] = total = 0.0
    for i in range(n):
        total = total * kept[i] + added[i]
        totals[i + 1] = total
    log_risks = np.empty(n)
    leads = np.empty(n, np.bool_)
    for i in range(n):
        inverse = 1 / totals[i + 1]
        kept[i] *= totals[i] * inverse
        added[i] *= inverse
        log_risks[i] = tops[i + 1] + log(totals[i + 1])
        leads[i] = tops[i + 1] > tops[i]
    return _Prefixes(log_risks, kept, added, leads)


@inline
def _efron(count: float, before: float) -> tuple[float, float, float]:
    """Means over the `count` risk sets of a tie, where S[first − 1] / S[last] is `before`.

    They are those of log(the set's risk / S[last]), of π and of π (1 − π).
    """
    logs = later = mixing = 0.0
    for j in range(1, int(count) + 1):
        part = j / count
        rest = (count - j) / count * before
        inverse = 1 / (part + rest)
        logs += log(part + rest)
        later += part * inverse
        mixing += part * rest * inverse * inverse
    return logs / count, later / count, mixing / count


@inline
def _share_events(eta: Floats, weights: Floats, counts: Floats, ties: Integers, prefixes: _Prefixes) -> _Events:
    shares = np.zeros(eta.size)
    surplus = np.zeros(eta.size)
    later = np.ones(len(ties))
    mixing = np.zeros(len(ties))
    value = 0.0
    for t in range(len(ties)):
        first = ties[t, 0]
        last = ties[t, 1]
        if first == last and counts[last] == 1:
            value += weights[last] * (eta[last] - prefixes.log_risks[last])
            shares[last] = weights[last]
            continue
        total = count = 0.0
        before = 1.0
        for i in range(last, first - 1, -1):
            value += weights[i] * (eta[i] - prefixes.log_risks[last])
            total += weights[i]
            count += counts[i]
            before *= prefixes.kept[i]
            surplus[i] = total
        logs, later[t], spread = _efron(count, before)
        value -= total * logs
        mixing[t] = total * spread
        shares[last] = total * later[t]
        for i in range(first, last + 1):
            surplus[i] -= shares[last]
        if first > 0:
            shares[first - 1] += surplus[first]
    expected = np.empty(eta.size)
    own = np.empty(eta.size)
    carried = 0.0
    for i in range(eta.size - 1, -1, -1):
        expected[i] = shares[i] + carried
        carried = expected[i] * prefixes.kept[i]
        own[i] = weights[i] if counts[i] > 0 else 0.0
    return _Events(value, own, shares, expected, surplus, later, mixing)


@inline
def _deviations(x: Floats, prefixes: _Prefixes, events: _Events, deviations: Floats) -> float:
    """Write δ[i] = x[i] − m[i − 1], where m[i] is prefix i's mean of one column. Returns Σ w x − Σ a m, its gradient.

    x and m are measured from the row of greatest risk so far. Where that row's group takes nearly all the risk, what
    is left of the gradient is then not lost to rounding.
    """
    origin = x[0]
    gradient = mean = 0.0
    for i in range(x.size):
        gap = x[i] - origin
        deviations[i] = gap - mean
        if prefixes.leads[i]:
            origin = x[i]
            mean = -prefixes.kept[i] * deviations[i]
            gradient += events.surplus[i] * gap - events.shares[i] * mean
        else:
            mean = prefixes.kept[i] * mean + prefixes.added[i] * gap
            gradient += events.weights[i] * gap - events.shares[i] * mean
    return gradient


@inline
def _shifts(deviations: Floats, ties: Integers, prefixes: _Prefixes, events: _Events) -> Floats:
    """m[last] − m[first − 1] as (p, T), for the ties that mix two prefixes; 0 for the others."""
    shifts = np.zeros((len(deviations), len(ties)))
    for t in range(len(ties)):
        if events.mixing[t] > 0:
            for i in range(ties[t, 0], ties[t, 1] + 1):
                for j in range(len(deviations)):
                    shifts[j, t] += prefixes.added[i] * deviations[j, i]
    return shifts


@inline
def _subtract_squares(hessian: Floats, columns: Floats, weights: Floats) -> None:
    """Take Σᵢ weights[i] cᵢ cᵢᵀ from the lower triangle, for columns (p, n)."""
    weighted = np.empty(weights.size)
    for j in range(len(columns)):
        for i in range(weights.size):
            weighted[i] = -weights[i] * columns[j, i]
        add_dots(hessian[j, : j + 1], weighted, columns, 0, 0)


@inline
def _score_residuals(
    x: Floats, weights: Floats, deviations: Floats, shifts: Floats, ties: Integers, prefixes: _Prefixes,
    events: _Events, scores: Floats,
) -> None:  # fmt: skip
    """Write one column's w ∫ (x − m(t)) dM(t), where M is a row's events less those expected (Lin and Wei 1989)."""
    means = np.empty(x.size)
    pulls = np.empty(x.size)  # by prefix: its part in each risk set times that set's mean, summed over the events
    for i in range(x.size):
        means[i] = x[i] - prefixes.kept[i] * deviations[i]
        pulls[i] = events.shares[i] * means[i]
    for t in range(len(ties)):
        first = ties[t, 0]
        last = ties[t, 1]
        for i in range(first, last + 1):
            scores[i] = weights[i] * (x[i] - means[last] + (1 - events.later[t]) * shifts[t])
        if first > 0:
            pulls[first - 1] += events.mixing[t] * shifts[t]
            pulls[last] -= events.mixing[t] * shifts[t]
    carried = 0.0
    for i in range(x.size - 1, -1, -1):
        carried += pulls[i]
        scores[i] -= prefixes.added[i] * (events.expected[i] * x[i] - carried)
        carried *= prefixes.kept[i]


@kernel
def _derivatives(
    rows: Floats, starts: Integers, ties: Integers, tie_starts: Integers, which: Integers, theta: Floats, scores: Floats
) -> Derivatives:
    """At β (M, p) for the replicates `which`. Also writes the sorted rows' scores (p, total), if there is room.

    The information is Σᵢ expected[i] kept[i] added[i] δ[i] δ[i]ᵀ + Σₜ mixing[t] shift[t] shift[t]ᵀ.
    """
    p = theta.shape[1]
    values = np.zeros(which.size)
    gradients = np.zeros((which.size, p))
    hessians = np.zeros((which.size, p, p))
    for m, r in enumerate(which):
        own_ties = ties[tie_starts[r] : tie_starts[r + 1]]
        if not len(own_ties):
            continue
        start = starts[r]
        stop = start + own_ties[-1, 1] + 1  # the rest were censored before any event
        weights = rows[WEIGHT, start:stop]
        eta = rows[OFFSET, start:stop].copy()
        add_combination(eta, theta[m], rows, X, start)
        prefixes = _prefixes(eta, weights)
        events = _share_events(eta, weights, rows[EVENTS, start:stop], own_ties, prefixes)
        values[m] = events.value
        deviations = np.empty((p, eta.size))
        for j in range(p):
            gradients[m, j] = _deviations(rows[X + j, start:stop], prefixes, events, deviations[j])
        shifts = _shifts(deviations, own_ties, prefixes, events)
        spreads = np.empty(eta.size)
        for i in range(eta.size):
            spreads[i] = events.expected[i] * prefixes.kept[i] * prefixes.added[i]
        _subtract_squares(hessians[m], deviations, spreads)
        _subtract_squares(hessians[m], shifts, events.mixing)
        for j in range(p):
            for k in range(j):
                hessians[m, k, j] = hessians[m, j, k]
        for j in range(len(scores)):
            x = rows[X + j, start:stop]
            _score_residuals(x, weights, deviations[j], shifts[j], own_ties, prefixes, events, scores[j, start:stop])
    return values, gradients, hessians


@dataclass(frozen=True)
class PartialLikelihood(Likelihood):
    """Made by `partial_likelihood`. Its sorted row i is the sample's row order[i]."""

    starts: Integers
    rows: Floats
    order: Integers
    ties: Integers
    tie_starts: Integers

    def derivatives(self, which: Integers, theta: Floats, rough: bool = False) -> Derivatives:
        return _derivatives(self.rows, self.starts, self.ties, self.tie_starts, which, theta, _NO_SCORES)

    def at(self, r: int, draws: Floats) -> Floats:
        return self.derivatives(np.full(draws.shape[1], r), np.ascontiguousarray(draws.T))[0]

    def scores(self, which: Integers, theta: Floats) -> Floats:
        """The weighted score residual of each of the sample's rows (p, total); 0 outside the replicates `which`."""
        in_order = np.zeros((theta.shape[1], self.order.size))
        _derivatives(self.rows, self.starts, self.ties, self.tie_starts, which, theta, in_order)
        scores = np.empty_like(in_order)
        scores[:, self.order] = in_order
        return scores


def partial_likelihood(rows: Floats, starts: Integers, events: Floats) -> PartialLikelihood:
    """For `rows` as in `likelihood.rows`, whose outcome is the time. Each stands for so many `events`."""
    by_time = np.empty(events.size, np.int64)
    for start, stop in itertools.pairwise(starts.tolist()):  # NumPy sorts several times as fast as numba
        by_time[start:stop] = rows[Y, start:stop].argsort()
    return PartialLikelihood(starts, *_arrange(rows, events, starts, by_time))
