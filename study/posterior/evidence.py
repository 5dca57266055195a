"""Bayes factors against a point and against an interval, and the words for their size."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, logit

from study.errors import StudyError, suggest
from study.jit.vectors import Floats
from study.posterior.density import Density, density_at
from study.posterior.draws import Weighted

# Each word holds up to its bound. Jeffreys (1961, appendix B), in the words now usual; Raftery (1995, table 6).
SCALES = {
    "jeffreys": ((3, "anecdotal"), (10, "moderate"), (30, "strong"), (100, "very strong"), (math.inf, "extreme")),
    "raftery": ((3, "weak"), (20, "positive"), (150, "strong"), (math.inf, "very strong")),
}
_ROUGH = "extrapolated beyond the draws as if they were normal, so its size is rough"
_SMOOTHING = 0.01  # the bias of a local density, at the peak of a Cauchy; more draws do not remove it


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


def against_point(x: Floats, posterior: Weighted, prior: Density, point: float) -> Evidence:
    """Savage and Dickey's ratio of the prior's density at the point to the posterior's."""
    if not math.isfinite(prior.log) or prior.extrapolated:
        return Evidence(math.nan, math.nan, f"its prior density at {point:g} is nil or infinite; test an interval")
    density = density_at(x, posterior, point)
    note = _ROUGH if density.extrapolated else ""
    return Evidence(prior.log - density.log, math.hypot(prior.error, density.error, _SMOOTHING), note)


def against_region(
    x: Floats, posterior: Weighted, region: tuple[float, float], prior_share: float, prior_error: float
) -> Evidence:
    """The posterior odds of lying outside a region over the prior odds."""
    if not 0 < prior_share < 1:
        amount = "all" if prior_share else "none"
        return Evidence(math.nan, math.nan, f"its prior has {amount} of its mass in the null; choose another")
    inside, prior_odds = (region[0] <= x) & (x <= region[1]), -logit(prior_share)
    share, least = posterior.share(inside), posterior.resolution
    if min(share, 1 - share) >= least:
        own = posterior.mean_error(inside) / (share * (1 - share)) if 0 < share < 1 else 0.0
        return Evidence(-logit(share) - prior_odds, math.hypot(own, prior_error / (prior_share * (1 - prior_share))))
    mean, sd = posterior.describe(x[None], [])[0]
    low, high = (np.array(region) - mean) / sd
    if share < 0.5:
        near, far = (high, low) if high < -low else (-low, -high)
        rare = log_ndtr(near) + np.log1p(-np.exp(log_ndtr(far) - log_ndtr(near)))
    else:
        rare = np.logaddexp(log_ndtr(low), log_ndtr(-high))
    rare = min(rare, math.log(least))
    return Evidence((-rare if share < 0.5 else rare) - prior_odds, math.nan, _ROUGH)
