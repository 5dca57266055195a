"""Draws among K categories, as positions 0 to K − 1. A list of cuts or shares has shape (K,) or (K, rows)."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import scipy
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray

from study.distributions.normal import normal
from study.distributions.rowwise import Array, Value, at, over_rows
from study.jit import kernel
from study.jit.special import log

SHARE_TOLERANCE = 1e-6
_CUTS_A_PASS = 6
_FEW_CUTS = 48  # up to here, comparing with every cut is faster than bisection


@kernel
def _logistic(out: Array, u: Array, eta: Value) -> None:
    """The latent logistic variate: η + log(u / (1 - u))."""
    for i in range(u.size):
        out[i] = at(eta, i) + log(u[i] / (1 - u[i]))


@dataclass(frozen=True)
class Link:
    cdf: Callable[[Array], Array]
    latent: Callable[[Array, Value], Array]  # (u, η): η + F⁻¹(u)


LINKS = {
    "logit": Link(lambda x: 1 / (1 + np.exp(-x)), lambda u, eta: over_rows(_logistic, u, eta)),
    "probit": Link(lambda x: scipy.special.ndtr(x), lambda u, eta: normal(u, eta, 1.0)),
    "cloglog": Link(lambda x: -np.expm1(-np.exp(x)), lambda u, eta: eta + np.log(-np.log1p(-u))),
}


@kernel
def _count_below(z: Array, cuts: Array, first: float) -> Array:
    """first + the number of cuts below each z."""
    out, padded = np.empty(z.size), np.full(cuts.size + _CUTS_A_PASS, np.inf)
    for k in range(cuts.size):
        padded[k] = cuts[k]
    for start in range(0, max(cuts.size, 1), _CUTS_A_PASS):
        some = to_fixed_tuple(padded[start:], _CUTS_A_PASS)
        for i in range(z.size):
            count = out[i] if start else first if z[i] == z[i] else np.nan
            for k in range(_CUTS_A_PASS):
                count = count + 1 if z[i] > some[k] else count
            out[i] = count
    return out


def _classify(z: Array, cuts: Array, first: float) -> Array:
    if cuts.ndim == 2:
        return np.where(np.isnan(z), np.nan, first + (z > cuts).sum(axis=0))
    if cuts.size > _FEW_CUTS:
        return np.where(np.isnan(z), np.nan, first + np.searchsorted(cuts, z))
    return _count_below(z, cuts, first)


def are_ordered(cuts: Array) -> Value:
    return (cuts[1:] >= cuts[:-1]).all(axis=0) & ~np.isnan(cuts[0])


def are_shares(shares: Array) -> Value:
    return (shares >= 0).all(axis=0) & (np.abs(shares.sum(axis=0) - 1) <= SHARE_TOLERANCE)


def draw_ordinal(u: Array, eta: Value, cuts: Array, scale: Value = None, *, link: str, first: float = 0.0) -> Array:
    """Positions from `first`, by cutting the latent η + exp(scale) F⁻¹(u). NaN where a row's own cuts cross."""
    latent = LINKS[link].latent
    out = _classify(latent(u, eta) if scale is None else eta + np.exp(scale) * latent(u, 0.0), cuts, first)
    return np.where(are_ordered(cuts), out, np.nan) if cuts.ndim == 2 else out


def ordinal_shares(eta: Value, cuts: Array, scale: Value = 0.0, *, link: str) -> Array:
    """Each category's probability, (K, rows) or (K, 1), where P(y ≤ k) = F((cuts[k] − η) / exp(scale))."""
    cuts = cuts.reshape(len(cuts), -1)
    shares = np.diff(LINKS[link].cdf((cuts - eta) / np.exp(scale)), axis=0, prepend=0.0, append=1.0)
    return np.where(are_ordered(cuts), shares, np.nan)


def adjacent_shares(eta: Value, cuts: Array) -> Array:
    """Each category's probability, (K, rows) or (K, 1), where log P(k + 1) / P(k) = η − cuts[k]."""
    steps = eta - cuts.reshape(len(cuts), -1)
    return softmax(np.array(list(accumulate(steps, initial=np.zeros(steps.shape[1])))))


def sequential_shares(eta: Value, cuts: Array, *, link: str) -> Array:
    """Each category's probability, (K, rows) or (K, 1), where P(y = k | y ≥ k) = F(cuts[k] − η)."""
    stops = LINKS[link].cdf(cuts.reshape(len(cuts), -1) - eta)
    shares = np.ones((len(stops) + 1, stops.shape[1]))
    for k, stop in enumerate(stops):
        shares[k + 1] = shares[k] * (1 - stop)
        shares[k] *= stop
    return shares


def softmax(predictors: Array) -> Array:
    """exp(x[k]) / Σ exp(x), for x (K,) or (K, rows). NumPy's own sum would round a lone row differently."""
    weights = np.exp(predictors - predictors.max(axis=0))
    return weights / sum(weights)


@kernel
def _pick_by_row(u: Array, shares: Array, first: float) -> Array:
    """first + the least k at which a row's shares (K, N) add up to u; NaN if they are not chances that sum to 1."""
    out, total, running = np.full(u.size, first), np.zeros(u.size), np.zeros(u.size)
    for k in range(shares.shape[0]):
        share = shares[k]
        for i in range(u.size):
            total[i] += share[i] if share[i] >= 0 else np.nan
    for k in range(shares.shape[0] - 1):
        share = shares[k]
        for i in range(u.size):
            running[i] += share[i]
            out[i] += 1.0 if u[i] * total[i] > running[i] else 0.0
    for i in range(u.size):
        out[i] = out[i] if abs(total[i] - 1) <= SHARE_TOLERANCE else np.nan
    return out


def draw_category(u: Array, shares: Array, first: float = 0.0) -> Array:
    """Positions from `first`. NaN where a row's own shares do not add up to 1."""
    if shares.ndim == 2:
        return _pick_by_row(u, np.ascontiguousarray(np.broadcast_to(shares, (len(shares), u.size))), first)
    total = shares.cumsum()
    return _classify(u, total[:-1] / total[-1], first)


@kernel
def stratify(u: Array, starts: NDArray[np.int64]) -> Array:
    """Uniforms (rank + offset) / size, with the ranks of each block of rows in random order.

    Cutting them at cumulative shares gives groups of fixed size. Where a size is not whole, the block's random offset
    rounds it so that each row's chances stay exact. The shuffle leaves a block's first uniform over for that offset.
    """
    out = np.empty(u.size)
    for block in range(starts.size - 1):
        first, size = starts[block], starts[block + 1] - starts[block]
        for rank in range(size):
            other = first + int(u[first + rank] * (rank + 1))
            out[first + rank] = out[other]
            out[other] = (rank + (int(u[first] * 2**20) + 0.5) / 2**20) / size
    return out
