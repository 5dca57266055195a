"""A shortcut to the cumulative logit's log-likelihood, after which a draw costs nothing per row.

With s the softplus, a row between the thresholds b and a has

    log P = -s(η - a) - s(η - b) + (η - b) + log(1 - exp(b - a)).

The last term needs only each category's weight. The others are smooth in one linear form each, so their sum is
expanded once, to the third order: for each threshold, a cubic in its own offset and the slopes'.
"""

import math
from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from study.jit import inline, kernel
from study.jit.special import exp
from study.jit.vectors import TILE, Floats, Integers, add_combination, add_dots, copy, fill
from study.regression.families.links import gap_terms
from study.regression.likelihood.logistic import add_gap_terms, padded
from study.regression.likelihood.rows import WEIGHT, X
from study.regression.likelihood.sums import Layout, predictor_over_rows

ORDER = 3


class Monomials(NamedTuple):
    """Those of p variables by rising degree; the first ends[q] have a degree of q at most.

    Monomial m is monomial parents[m] times variable columns[m]; factors[m] is 1 over its exponents' factorials.
    """

    parents: Integers
    columns: Integers
    degrees: Integers
    ends: Integers
    factors: Floats


@cache
def _monomials(p: int) -> tuple[Integers, Integers, Integers, Integers, Floats]:
    """As a plain tuple, which numba takes faster."""
    terms = [term for degree in range(ORDER + 1) for term in combinations_with_replacement(range(p), degree)]
    places = {term: m for m, term in enumerate(terms)}
    return (
        np.array([places[term[:-1]] for term in terms]),
        np.array([term[-1] if term else 0 for term in terms]),
        np.array([len(term) for term in terms]),
        np.array([math.comb(p + degree, p) for degree in range(ORDER + 1)]),
        np.array([1 / math.prod(math.factorial(term.count(j)) for j in set(term)) for term in terms]),
    )


@inline
def _raise(powers: Floats, size: int, table: Monomials) -> None:
    """Fill in the monomials of higher degree from those of the first."""
    for m in range(table.ends[1], table.parents.size):
        power, parent, column = powers[m], powers[table.parents[m]], powers[1 + table.columns[m]]
        for i in range(size):
            power[i] = parent[i] * column[i]


@inline
def _sum_derivatives(rows: Floats, bounds: Integers, layout: Layout, centre: Floats, table: Monomials) -> Floats:
    """For each threshold, order and monomial: the rows' derivatives of that order times that monomial of their x."""
    slope, slots, _, _ = layout
    sums, powers = np.zeros((bounds.size - 2, ORDER + 1, table.parents.size)), np.ones((table.parents.size, TILE))
    eta, slopes = np.empty(TILE), np.empty((ORDER + 1, TILE))
    flat = slopes.reshape(-1)
    for stratum in range(bounds.size - 1):
        for first in range(bounds[stratum], bounds[stratum + 1], TILE):
            size = min(TILE, bounds[stratum + 1] - first)
            whole = padded(size)
            predictor_over_rows(eta[:size], rows, first, centre, slope)
            copy(flat[:size], rows[WEIGHT, first:])
            flat[size:whole], eta[size:whole] = 0, 0
            for j in range(rows.shape[0] - X):
                copy(powers[1 + j, :size], rows[X + j, first:])
            _raise(powers, whole, table)
            for k in range(max(stratum - 1, 0), min(stratum + 1, sums.shape[0])):
                cut, above = centre[slots[k, 0]], 1.0 * (k < stratum)
                for i in range(whole):
                    p, weight = 1 / (1 + exp(cut - eta[i])), flat[i]
                    flat[TILE + i], flat[2 * TILE + i] = weight * (above - p), -weight * p * (1 - p)
                    flat[3 * TILE + i] = -weight * p * (1 - p) * (1 - 2 * p)
                for order in range(1, ORDER + 1):
                    add_dots(sums[k, order, : table.ends[order]], slopes[order, :whole], powers, 0, 0)
    return sums


@inline
def _add_cubic(total: Floats, cut: Floats, middle: float, terms: Floats, powers: Floats, ends: Integers) -> None:
    """Add the terms in one threshold's offset, by Horner's rule. The last row of `powers` is scratch."""
    inner = powers[-1, : total.size]
    fill(inner, terms[ORDER, 0])
    for power in range(ORDER - 1, 0, -1):
        constant = terms[power, 0]
        for i in range(total.size):
            inner[i] = inner[i] * (cut[i] - middle) + constant
        add_combination(inner, terms[power, 1 : ends[ORDER - power]], powers, 1, 0)
    for i in range(total.size):
        total[i] += inner[i] * (cut[i] - middle)


@kernel
def _series(
    rows: Floats, bounds: Integers, layout: Layout, centre: Floats, level: float, monomials: tuple, draws: Floats
) -> Floats:
    """`level` plus the cubics in the offsets of draws (d, N) from `centre`, plus the exact terms of the gaps: (N,)."""
    (slope, slots, _, _), table = layout, Monomials(*monomials)
    sums, out = _sum_derivatives(rows, bounds, layout, centre, table), np.zeros(draws.shape[1])
    terms, powers = np.zeros_like(sums), np.empty((table.parents.size + 1, TILE))
    for k in range(sums.shape[0]):
        factor, weight = 1.0, rows[WEIGHT, bounds[k] : bounds[k + 1]].sum()
        for power in range(ORDER + 1):  # of the threshold's offset. Terms without it all go to the first threshold.
            for m in range(table.ends[ORDER - power]):
                terms[k if power else 0, power, m] += factor * table.factors[m] * sums[k, power + table.degrees[m], m]
            factor /= -(power + 1)
        if k and weight:
            level -= weight * gap_terms(centre[slots[k, 0]] - centre[slots[k, 1]])[1]
            add_gap_terms(out, weight, draws[slots[k, 0]], draws[slots[k, 1]])
    for first in range(0, out.size, TILE):
        total = out[first : first + TILE]
        for i in range(total.size):
            total[i] += level
        for j in range(rows.shape[0] - X):
            offset, source, middle = powers[1 + j], draws[slope + j, first:], centre[slope + j]
            for i in range(total.size):
                offset[i] = source[i] - middle
        _raise(powers, total.size, table)
        add_combination(total, terms[0, 0, 1:], powers, 1, 0)
        for k in range(terms.shape[0]):
            _add_cubic(total, draws[slots[k, 0], first:], centre[slots[k, 0]], terms[k], powers, table.ends)
    return out


def logistic_series(
    rows: Floats, bounds: Integers, layout: Layout, centre: Floats, level: float, draws: Floats
) -> Floats:
    """As `Sums.over_draws`, given the value `level` at `centre`."""
    return _series(rows, bounds, layout, centre, level, _monomials(rows.shape[0] - X), draws)
