"""The linear mixed model by REML or maximum likelihood, with Satterthwaite's degrees of freedom.

Here Λ is relative to σ, and the border is [X y]. The factor's last pivot is then the penalised residual r, and the
block before it is a root Lₓ of σ² Cov(β)⁻¹. With β and σ² = r² / ν profiled out (Bates and others 2015),

    −2 log-likelihood = log |ΛᵀZᵀZΛ + I| + log |Lₓ|² + ν (1 + log(2π r² / ν))

for ν = n − p. Maximum likelihood has ν = n and no Lₓ.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from study.errors import StudyError
from study.jit import kernel
from study.jit.lanes import LANES, load, store
from study.jit.special import log
from study.jit.vectors import Floats, Integers
from study.regression.families.family import EXACT_FIT
from study.regression.likelihood.rows import OFFSET, WEIGHT, X, Y
from study.regression.mixed.coordinates import Coordinates, orthonormalise
from study.regression.mixed.factor import cross_products, factorise, invert, log_determinant, root_gradient
from study.regression.mixed.maxima import Maxima, batches, covariance_roots, irregular, spreads_at
from study.regression.mixed.search import Peaks, Search
from study.regression.mixed.structure import Grouping, Structure
from study.regression.sample import Sample

_TRIALS = np.array([0.03, 0.1, 0.25, 0.5, 1, 2.5, 10, 100])
_HUGE = 1e4  # an SD over σ, from which rounding may hide the maximum

_NO_NOISE = (
    "the groups' effects fit the outcome exactly or to five digits, so sigma has no estimate; drop a slope, or get "
    "more rows in each group"
)


class _Problem(NamedTuple):
    structure: Structure
    products: Floats
    powers: Floats  # (m,): of the border's squared pivots, in −2 log-likelihood
    mixing: Floats  # T of the effects
    basis: Floats  # (m, m): T of the border, which is orthonormal too
    dropped: NDArray[np.bool_]  # (m,)


@kernel
def _objective(
    structure: Structure, products: Floats, powers: Floats, entries: Integers, points: Floats, is_rough: bool
) -> Floats:
    """The log-likelihood but for a constant, its gradient, and the border's factor by columns, at points (v, LANES)."""
    size, first = structure.columns.shape[1] - powers.size, structure.starts[structure.firsts[-2]]
    count, roots = points.shape[0], np.zeros((size, size, LANES))
    for j in range(count):
        store(roots, entries[0, j] * size + entries[1, j], load(points, j))
    factor = factorise(structure, products, roots)
    out = np.empty((1 if is_rough else 1 + count + factor.shape[0] - first, LANES))
    total = log_determinant(structure, factor).reshape(1, LANES)
    for j in range(powers.size):
        for lane in range(LANES):
            pivot = factor[structure.starts[structure.firsts[-2] + j], lane]
            total[0, lane] += 2 * powers[j] * log(pivot) if pivot > 0 else np.nan
    store(out, 0, load(total, 0) * -0.5)
    if is_rough:
        return out
    gradient = root_gradient(structure, products, roots, invert(structure, factor, powers))
    for j in range(count):
        store(out, 1 + j, load(gradient, entries[0, j] * size + entries[1, j]) * -0.5)
    for j in range(first, factor.shape[0]):
        store(out, 1 + count + j - first, load(factor, j))
    return out


def _problem(
    sample: Sample, grouping: Grouping, coordinates: Coordinates, aliased: NDArray[np.bool_], reml: bool, r: int
) -> _Problem:
    rows, slopes = sample.rows[:, grouping.starts[r] : grouping.starts[r + 1]], sample.model.parameters.slopes
    border, dropped = np.ones((slopes.stop + 1, rows.shape[1])), aliased[r, : slopes.stop + 1].copy()
    border[slopes], border[-1] = rows[X:], rows[Y] - rows[OFFSET]
    basis = orthonormalise(border, rows[WEIGHT], np.zeros(len(border), np.int64), dropped).T
    if dropped[-1]:
        raise StudyError(EXACT_FIT)
    structure, mixing = coordinates.structure(grouping, r, rows[WEIGHT], border)
    products, powers = cross_products(structure, rows[WEIGHT]), np.where(dropped, 0.0, float(reml))
    products[structure.starts[-1 - len(border) : -1][dropped]] = 1
    powers[-1] = sample.n_used[r] - powers[:-1].sum()
    return _Problem(structure, products, powers, mixing, basis, dropped)


def _estimates(search: Search, ok: Integers, peaks: Peaks, problems: list[_Problem]) -> Maxima:
    """The errors of the SDs come from independent sources: each coordinate, and log σ given those, whose variance is
    1 / 2ν. Cov(β) changes with each, which gives Satterthwaite's degrees of freedom as in Kuznetsova and others (2017).

    An SD's own variance is taken to have the degrees of freedom of its term's groups, less one.
    """
    powers, mixing, basis, dropped = map(np.array, list(zip(*problems, strict=True))[2:])
    (count, v, width), p, nu = peaks.stencil.shape, powers.shape[1] - 1, powers[:, -1]
    factors, (columns, rows) = np.zeros((count, width, p + 1, p + 1)), np.triu_indices(p + 1)
    factors[..., rows, columns] = peaks.outputs[:, 1 + v :].transpose(0, 2, 1)
    residuals, unit = factors[..., p, p], basis[:, p, p]
    sigmas = residuals / (np.sqrt(nu) * unit)[:, None]
    inverses = np.linalg.inv(factors[..., :p, :p])
    roots = covariance_roots(peaks)
    spreads = spreads_at(search, ok, peaks, roots, mixing, sigmas)

    d = p + 1 + v
    directions = np.zeros((count, d, d))
    whitening = basis[:, :p, :p] @ inverses[:, 0].transpose(0, 2, 1)
    beta = ((whitening @ factors[:, 0, p, :p, None])[..., 0] - basis[:, :p, p]) / unit[:, None]
    theta = np.hstack([beta, sigmas[:, :1], spreads.estimates])
    by_coordinates = np.concatenate([peaks.derivatives(sigmas[:, None]) @ roots, spreads.roots], axis=1)
    by_sigma = theta[:, p:] * np.r_[1, search.coordinates.identity] / np.sqrt(2 * nu)[:, None]
    directions[:, :p, :p] = whitening * sigmas[:, 0, None, None]
    directions[:, p:, p:] = np.concatenate([by_sigma[..., None], by_coordinates], axis=2)
    is_regular = np.c_[~dropped[:, :p], np.ones(count), ~spreads.reaches.any(axis=1)]
    covariance = is_regular[:, None] * np.eye(d)

    terms = search.coordinates.terms[search.coordinates.entries[0]]
    groups = search.groups[ok]
    changes = np.zeros((count, v + 1 + groups.shape[1], d, d))
    relative = inverses @ factors[:, :1, :p, :p] * (residuals / residuals[:, :1])[..., None, None]
    relative = (relative.transpose(0, 1, 3, 2) @ relative).reshape(count, width, p * p).transpose(0, 2, 1)
    slopes = np.ascontiguousarray(peaks.derivatives(relative)) @ roots
    changes[:, :v, :p, :p] = slopes.transpose(0, 2, 1).reshape(count, v, p, p)
    changes[:, v] = covariance * np.sqrt(2 / nu)[:, None, None]
    for t in range(groups.shape[1]):
        own = covariance[:, p:, p:] * np.r_[False, terms == t]
        changes[:, v + 1 + t, p:, p:] = own * np.sqrt(2 / (groups[:, t, None, None] - 1))

    constant = (powers * np.log(np.einsum("rjj->rj", basis))).sum(axis=1) - nu / 2 * (1 + np.log(2 * np.pi / nu))
    flat, reaches, least = np.zeros((count, d), bool), np.zeros((count, d, d)), np.zeros((count, d))
    flat[:, :p], reaches[:, p + 1 :, p + 1 :], least[:, p + 1 :] = dropped[:, :p], spreads.reaches, spreads.least_errors
    values = peaks.outputs[:, 0, 0] + constant
    return Maxima(ok, theta, values, directions, covariance, flat, reaches, least, spreads.is_singular, changes)


def linear_maxima(
    sample: Sample, grouping: Grouping, which: Integers, aliased: NDArray[np.bool_], reml: bool, reasons: dict[int, str]
) -> Iterator[Maxima]:
    """For the replicates `which`, a batch at a time, less the `aliased` (R, d) columns. Failures join `reasons`."""
    coordinates, groups = Coordinates(sample.model.groups), grouping.counts.T
    for some, problems in batches(which, partial(_problem, sample, grouping, coordinates, aliased, reml), reasons):
        objectives = [partial(_objective, *problem[:3], coordinates.entries) for problem in problems]
        search = Search(objectives, coordinates, np.zeros((some.size, 0), bool), _TRIALS, groups[some])
        peaks = search.peaks()
        failures = irregular(search, peaks)
        is_huge = abs(peaks.stencil[..., 0]).max(axis=1) > _HUGE
        reasons |= {int(some[m]): _NO_NOISE if is_huge[m] else why for m, why in failures.items()}
        if (ok := np.delete(np.arange(some.size), list(failures))).size:
            found = _estimates(search, ok, peaks.only(ok), [problems[m] for m in ok])
            yield found._replace(which=some[ok])
