"""Models of an outcome with K categories, as terms.

Each gives the log chance of the category at `position`, counting from 0, and a list of every category's chance.
The K - 1 `thresholds` are (cut - η) / exp(scale).
"""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce

from study.regression.written.densities import INTERVALS, pick
from study.symbolic.terms import ONE, ZERO, Term, constant, exp, log, logistic, normal_cdf, where

Chances = tuple[Term, list[Term]]

# The distribution function F of each link.
CDFS: dict[str, Callable[[Term], Term]] = {
    "logit": logistic,
    "probit": normal_cdf,
    "cloglog": lambda x: 1 - exp(-exp(x)),
}


def cumulative(position: Term, thresholds: Sequence[Term], link: str) -> Chances:
    """P(y ≤ k) = F(thresholds[k]). The caller sees to it that they are in order."""
    low, high = pick(position, [thresholds[0], *thresholds]), pick(position, [*thresholds, thresholds[-1]])
    density = INTERVALS[link](low, high, position > 0, position < len(thresholds))
    below = [ZERO, *map(CDFS[link], thresholds), ONE]
    return density, [upper - lower for lower, upper in itertools.pairwise(below)]


def sequential(position: Term, thresholds: Sequence[Term], link: str) -> Chances:
    """P(y = k | y ≥ k) = F(thresholds[k])."""
    interval = INTERVALS[link]
    density, reached, shares = ZERO, ONE, []
    for k, threshold in enumerate(thresholds):
        stops, passes = interval(ZERO, threshold, ZERO, ONE), interval(threshold, ZERO, ONE, ZERO)
        density += where(position < k - 0.5, 0, where(position < k + 0.5, stops, passes))
        shares.append(reached * CDFS[link](threshold))
        reached *= exp(passes)
    return density, [*shares, reached]


def multinomial(position: Term, predictors: Sequence[Term]) -> Chances:
    """P(y = k) ∝ exp(predictors[k]). The greatest is taken out first, so that nothing overflows."""
    greatest = constant(reduce(lambda a, b: where(a > b, a, b), predictors))
    odds = [exp(each - greatest) for each in predictors]
    total = reduce(Term.__add__, odds)
    return pick(position, [each - greatest for each in predictors]) - log(total), [each / total for each in odds]


def adjacent(position: Term, thresholds: Sequence[Term]) -> Chances:
    """log P(y = k + 1) / P(y = k) = -thresholds[k]."""
    return multinomial(position, list(itertools.accumulate(thresholds, Term.__sub__, initial=ZERO)))
