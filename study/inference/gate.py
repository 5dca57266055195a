"""The gate: what a set of weighted draws must show before it counts as an answer. NaN fails every test."""

import math
from typing import NamedTuple

import numpy as np

from study.jit import kernel
from study.jit.special import exp, expm1, log1p
from study.jit.vectors import Floats, dot
from study.posterior.summary import GROUPS, limit_reach, quantile_errors

LARGEST_PARETO_K = 0.7
LEAST_ESS_SHARE = 0.4  # of `draws`: it guards functions of the parameters, which the errors of their limits do not
LIMIT_ERROR = 2.67  # of a 95% limit from one draw of a normal, in its SDs
_FLAT = 5.0  # below this multiple of the mean weight there is no tail to fit, and rounding noise would give any k
_ALLOWANCE = 1.35  # for one parameter's error, which has 14 degrees of freedom, so is itself uncertain by 19%


class Weighed(NamedTuple):
    """Draws (d, N) on the original scale, with the results of `normalise` and the error found in a shortcut."""

    draws: Floats
    weights: Floats
    ess: float
    peak: float
    shortcut_error: float = 0.0


@kernel
def normalise(log_priors: Floats, log_likelihoods: Floats) -> tuple[Floats, float, float]:
    """Weights that sum to 1, their effective number, and the largest as a multiple of their mean."""
    top, weights = -np.inf, np.empty(log_priors.size)
    for i in range(weights.size):
        weights[i] = -np.inf if log_priors[i] == -np.inf else log_priors[i] + log_likelihoods[i]
    for value in weights:
        top = value if value > top else top
    for i in range(weights.size):
        weights[i] = 0.0 if weights[i] - top < -300 else exp(weights[i] - top)
    total = weights.sum()
    for i in range(weights.size):
        weights[i] /= total
    return weights, 1 / dot(weights, weights), weights.size / total


@kernel
def replace_zero_weight_points(weights: Floats, points: Floats) -> Floats:
    """Overwrite each point of weight 0 with a possible one, so that functions of the points stay finite."""
    possible = 0
    while possible < weights.size - 1 and weights[possible] == 0:
        possible += 1
    for i in range(weights.size):
        if weights[i] == 0:
            for j in range(points.shape[0]):
                points[j, i] = points[j, possible]
    return points


@kernel
def _pareto_shape(excess: Floats) -> float:
    """The shape of a generalised Pareto for ascending excesses (Zhang and Stephens 2009), shrunk towards 0.5 by
    ten pseudo-observations as in Vehtari, Simpson, Gelman, Yao and Gabry (2024).
    """
    n = excess.size
    candidates = 30 + int(math.sqrt(n))
    rates, profile = np.empty(candidates), np.empty(candidates)
    for j in range(candidates):
        rate = rates[j] = 1 / excess[-1] + (1 - math.sqrt(candidates / (j + 0.5))) / (3 * excess[int(n / 4 + 0.5) - 1])
        shape = 0.0
        for i in range(n):
            shape += log1p(-rate * excess[i]) / n
        profile[j] = n * (math.log(-rate / shape) - shape - 1)
    top, total, rate, shape = profile.max(), 0.0, 0.0, 0.0
    for j in range(candidates):
        weight = 1 + expm1(profile[j] - top)
        total, rate = total + weight, rate + weight * rates[j]
    for i in range(n):
        shape += log1p(-rate / total * excess[i])
    return (shape + 5) / (n + 10) if abs(rate) < np.inf else np.nan


def pareto_k(weights: Floats) -> float:
    """The Pareto shape of the largest min(N / 5, 3 √N) of the weights (N,)."""
    size = math.ceil(min(0.2 * weights.size, 3 * math.sqrt(weights.size)))
    tail = np.sort(weights)[-size - 1 :]
    return _pareto_shape((tail[1:] - tail[0]) * weights.size)


@kernel
def _worst(errors: Floats) -> float:
    """The greatest of the limits' root mean square error and each parameter's own, from errors (d, 3) of lower, median
    and upper."""
    overall, worst = 0.0, 0.0
    for j in range(errors.shape[0]):
        limits = (errors[j, 0] ** 2 + errors[j, 2] ** 2) / 2
        overall += limits / errors.shape[0]
        worst = max(worst, limits / _ALLOWANCE**2, errors[j, 1] ** 2 / (1.2 * _ALLOWANCE) ** 2)
    return math.sqrt(max(overall, worst)) if errors.sum() < np.inf else np.nan


def limit_error(draws: Floats, weights: Floats, wanted: int, level: float, doubt: float = -np.inf) -> float:
    """The Monte Carlo error of the parameters' limits and medians, where 1 is that of `wanted` independent draws.

    It is the root mean square over all the limits, or any one parameter's (less the allowance) if that is larger.
    """
    return _worst(quantile_errors(draws, weights, level, doubt)) * math.sqrt(wanted)


def judge(weighed: Weighed, wanted: int, level: float) -> tuple[bool, dict[str, float]]:
    """Whether importance-weighted draws pass, and their diagnostics, of which the dearer come only as needed."""
    record = {"ess": weighed.ess, "shortcut_error": weighed.shortcut_error}
    if not weighed.ess >= LEAST_ESS_SHARE * wanted:
        return False, record
    if not weighed.peak < _FLAT:
        record["pareto_k"] = pareto_k(weighed.weights)
        if not record["pareto_k"] < LARGEST_PARETO_K:
            return False, record
    doubt = float(record.get("pareto_k", 0) > 0.5)  # the weights' variance may be infinite
    error = limit_error(weighed.draws, weighed.weights, wanted, level, doubt)
    record["error"] = math.hypot(error, shortcut_share(weighed.shortcut_error, wanted))
    return record["error"] <= 1, record


def has_firm_limits(weighed: Weighed, wanted: int, level: float) -> bool:
    """Whether three standard errors in a limit's share would move it by under four times the error allowed."""
    return limit_reach(weighed.draws, weighed.weights, level, 3.0) * math.sqrt(wanted) < 4 * LIMIT_ERROR


def shortcut_share(error: float, wanted: int) -> float:
    """How much of the allowed error a shortcut takes up, given its largest error at the outermost points.

    Limits move by about 0.13 posterior SDs for each unit of that error, and may be off by 2.67 / √draws.
    """
    return 0.13 * error * math.sqrt(wanted) / LIMIT_ERROR


@kernel
def outermost(weights: Floats, radii: Floats, theta: Floats, values: Floats) -> tuple[Floats, Floats, Floats]:
    """The points where a shortcut's error would count most, its values there, and their weights beside the mean
    (at most 1). Its error grows as the cube of the distance. One is taken from each group, which needs no sort.
    """
    points, found, relevance = np.empty((theta.shape[0], GROUPS)), np.empty(GROUPS), np.empty(GROUPS)
    size = weights.size // GROUPS
    for g in range(GROUPS):
        best, chosen = -1.0, g * size
        for i in range(g * size, (g + 1) * size):
            reach = min(weights[i] * weights.size, 1.0) ** 2 * radii[i] ** 3
            if reach > best:
                best, chosen = reach, i
        for j in range(theta.shape[0]):
            points[j, g] = theta[j, chosen]
        found[g], relevance[g] = values[chosen], min(weights[chosen] * weights.size, 1.0)
    return points, found, relevance


@kernel
def largest_gap(exact: Floats, found: Floats, relevance: Floats) -> float:
    """A shortcut's error at the points of `outermost`. It is NaN if any of them is."""
    return (np.abs(exact - found) * relevance).max()
