"""Bayes factors against a point and against an interval, and the words for their size."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit, logsumexp

from study.errors import StudyError, suggest
from study.jit.vectors import Floats
from study.posterior.density import LENGTH, Base, Density, density_at, kernel_width, mass_between
from study.posterior.draws import Weighted

# Each word holds up to its bound. Jeffreys (1961, appendix B), in the words now usual; Raftery (1995, table 6).
SCALES = {
    "jeffreys": ((3, "anecdotal"), (10, "moderate"), (30, "strong"), (100, "very strong"), (math.inf, "extreme")),
    "raftery": ((3, "weak"), (20, "positive"), (150, "strong"), (math.inf, "very strong")),
}
_ROUGH = "extrapolated beyond the draws as if they were normal, so its size is rough"
_SMOOTHING = 0.01  # the bias of a local density, at the peak of a Cauchy; more draws do not remove it
_COUNTABLE = 100  # resolutions, from which a narrow region's share is counted rather than smoothed
_FAR = 750.0  # beyond the logarithm of any float
_LEAST_NEAR = 1000  # of a prior's draws, within a kernel's width of the null
_LEAST_SHARED = 30  # of them, between the posterior's quartiles


@dataclass(frozen=True)
class Evidence:
    """The log of a Bayes factor against a null, with its Monte Carlo error, and what must be said beside it.

    It is NaN where the prior leaves none to be found.
    """

    log: float
    error: float
    note: str = ""

    def wording(self, scale: str) -> str:
        if scale not in SCALES:
            raise StudyError(f"unknown scale {scale!r}. {suggest(str(scale), SCALES)}")
        if math.isnan(self.log):
            return ""
        word = next(word for bound, word in SCALES[scale] if abs(self.log) <= math.log(bound))
        return f"{word} evidence {'against' if self.log > 0 else 'for'} the null"


def _over(prior: Base, x: Floats, posterior: Weighted, point: float) -> Base:
    """The prior, if the posterior can be taken over it; length if too few of its draws lie where they are needed."""
    if prior.draws is None:
        return prior
    near = np.count_nonzero(abs(prior.draws - point) < kernel_width(x, posterior, point))
    first, third = posterior.quantiles(x, [0.25, 0.75])
    shared = np.count_nonzero((first < prior.draws) & (prior.draws < third))
    return prior if near >= _LEAST_NEAR and shared >= _LEAST_SHARED else LENGTH


def _unbounded(x: Floats, prior: Floats, point: float) -> tuple[Floats, Floats, float]:
    """The posterior's draws, the prior's and the point on the logit scale if all are shares, or the log if positive.

    A Bayes factor is the same on any scale, and a likelihood is nearest to a normal's on that one.
    """
    if min(x.min(), prior.min()) < 0 or point <= 0:
        return x, prior, point
    scale: Any = logit if max(x.max(), prior.max()) <= 1 and point < 1 else np.log
    with np.errstate(divide="ignore"):
        return np.clip(scale(x), -_FAR, _FAR), np.clip(scale(prior), -_FAR, _FAR), float(scale(point))


def against_point(x: Floats, posterior: Weighted, prior: Base, point: float) -> Evidence:
    """Savage and Dickey's ratio of the prior's density at the point to the posterior's.

    The ratio itself is smoothed, since it has no spike where the prior has one. Only a prior that is both wide and
    known by draws alone has its density found apart from the posterior's.
    """
    undefined = Evidence(math.nan, math.nan, f"its prior density at {point:g} is nil or infinite; test an interval")
    if prior.draws is None:
        assert prior.distribution is not None
        before = Density(float(prior.distribution.log_density(point)), 0.0, False)
    elif np.count_nonzero(prior.draws == prior.draws[abs(prior.draws - point).argmin()]) > 1 or not np.ptp(x):
        return undefined  # it takes single values there, and so has no density
    else:
        x, draws, point = _unbounded(x, prior.draws, point)
        prior = Base(draws=draws)
        before = density_at(draws, Weighted(np.full(draws.size, 1 / draws.size)), point)
    if not math.isfinite(before.log) or before.extrapolated:
        return undefined
    base = _over(prior, x, posterior, point)
    below = before if base.is_length else Density(0.0, 0.0, False)
    after = density_at(x, posterior, point, base)
    note = _ROUGH if after.extrapolated else ""
    return Evidence(
        below.log - after.log, math.hypot(below.error, below.bias, after.error, after.bias, _SMOOTHING), note
    )


def against_region(
    x: Floats,
    posterior: Weighted,
    region: tuple[float, float],
    prior_share: float,
    prior_error: float,
    prior: Base = LENGTH,
) -> Evidence:
    """The posterior odds of lying outside a region over the prior odds.

    A side that holds too few draws to be counted has its share from the smoothed ratio of the posterior to `prior`.
    """
    if not 0 < prior_share < 1:
        amount = "all" if prior_share else "none"
        return Evidence(math.nan, math.nan, f"its prior has {amount} of its mass in the null; choose another")
    prior_odds = -logit(prior_share)
    prior_error /= prior_share * (1 - prior_share)
    lower, upper = region
    inside = (lower <= x) & (x <= upper)
    share = posterior.share(inside)
    point = min(region, key=lambda end: abs(end - posterior.mean(x)))
    is_sliver = share < _COUNTABLE * posterior.resolution and upper - lower < kernel_width(x, posterior, point)
    if min(share, 1 - share) >= posterior.resolution and not is_sliver:
        own = posterior.mean_error(inside) / (share * (1 - share)) if 0 < share < 1 else 0.0
        return Evidence(-logit(share) - prior_odds, math.hypot(own, prior_error))
    pieces = [region] if share < 0.5 else [(-math.inf, lower), (upper, math.inf)]
    base = _over(prior, x, posterior, point)
    masses = [mass_between(x, posterior, start, stop, base) for start, stop in pieces if start < stop]
    rare = float(logsumexp([mass.log for mass in masses]))
    if not masses[0].extrapolated and share < 0.5:
        prior_error *= base.is_length  # over the prior, the noise of its share is in both odds
        return Evidence(
            -logit(math.exp(rare)) - prior_odds, math.hypot(masses[0].error, masses[0].bias, prior_error, _SMOOTHING)
        )
    rare = min(rare, math.log(posterior.resolution))
    return Evidence((-rare if share < 0.5 else rare) - prior_odds, math.nan, _ROUGH)
