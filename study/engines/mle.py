"""Maximum likelihood, with model, robust or cluster-robust errors."""

import numpy as np

from study.engines.fits import STEP, Fits, blank_records
from study.engines.newton import CONVERGED, IMPOSSIBLE, Modes, find_modes
from study.engines.sandwich import leverages, score_variance
from study.engines.settings import Settings
from study.engines.target import Target
from study.jit.vectors import Floats, Integers
from study.models.design import level_name
from study.models.sample import Sample

_TOLERANCE = 1e-13
# Where the maximum lies at infinity, Newton's steps stay long while their gain vanishes. At a true maximum the last
# step is under 1e-6 standard errors. This is its greatest length, in the standard errors of the starting point.
_RUNAWAY = 1e-3
_LARGE_SD = 5.0  # between groups, on a link's scale; beyond it the quadrature may be too coarse to converge


def _obstacles(sample: Sample) -> dict[int, str]:
    """Why a replicate has no estimate, where that shows before any search."""
    model, found = sample.model, {}
    if model.family == "ordinal":
        for r, k in np.argwhere(sample.category_weights == 0).tolist():
            label = level_name((model.categories or ())[k])
            found[r] = (
                f"no row has {model.outcome} = {label}, so its thresholds have no estimate; use a Bayesian engine"
            )
    dependent = sample.regression.dependent
    for r in np.flatnonzero(dependent >= 0).tolist():
        found[r] = f"the column {model.design.names[dependent[r]]} is constant or collinear with others; drop it"
    if model.family == "gaussian":
        for r in np.flatnonzero(sample.n_used <= model.parameters.slopes.stop).tolist():
            found[r] = "there are no more rows than coefficients, so sigma has no estimate"
    if model.groups:
        label, counts = model.groups[0].label, np.diff(sample.cluster_starts)
        for r in np.flatnonzero(counts == 1).tolist():
            found[r] = f"all rows have the same {label}, so sd[{label}] has no estimate; drop the group term"
        if model.family in ("gaussian", "bernoulli", "ordinal"):
            for r in np.flatnonzero(counts == sample.n_used).tolist():
                found[r] = f"each {label} has one row, so sd[{label}] cannot be told from noise; drop the group term"
    return found | sample.faults


def _failure(target: Target, modes: Modes, r: int) -> str:
    model = target.model
    if modes.state[r] == IMPOSSIBLE:
        return "no starting values make these data possible; try the family's default link"
    if model.family == "negative_binomial" and target.latest[0][r, model.parameters.auxiliary] > 1e4:
        return "the counts are not overdispersed, so shape has no finite estimate; use the poisson family"
    if model.family in ("gaussian", "beta"):
        return "the likelihood has no maximum: the model fits the outcome exactly, or its mean runs to a bound"
    if model.has_walls:
        return "the estimate lies on the edge of the mean's range, where it has no errors; use a Bayesian engine"
    if model.groups and abs(target.latest[0][r, -1]) > _LARGE_SD:
        return (
            f"outcomes hardly vary within groups, so {model.names[-1]} is too large to estimate; use a Bayesian engine"
        )
    return "separation: some outcomes are predicted perfectly, so an estimate is infinite; use a Bayesian engine"


def _invert(hessians: Floats) -> Floats:
    scales = np.sqrt(-np.einsum("rjj->rj", hessians))
    outer = scales[:, :, None] * scales[:, None]
    return np.linalg.inv(-hessians / outer) / outer


def _errors(sample: Sample, which: Integers, theta: Floats, hessians: Floats, se: str | None) -> tuple[Floats, Floats]:
    """Covariances and degrees of freedom. A gaussian model gets least squares' sigma (in theta), HC2 and CR1."""
    model, covariance, n = sample.model, _invert(hessians), sample.n_used[which]
    classical, k = model.family == "gaussian" and not model.groups, model.parameters.slopes.stop
    df = n - k if classical else np.full(which.size, np.inf)
    if se in (None, "model") and not model.is_weighted:
        covariance *= (n / df)[:, None, None] if classical else 1
    else:
        factors = None
        if classical and model.link == "identity" and sample.clusters is None:
            inverses = covariance / theta[:, k, None, None] ** 2
            leverage = leverages(sample.rows, sample.table.starts, which, inverses, model.parameters.slopes.start)
            leverage *= 1 if sample.weights is None else sample.weights
            factors = 1 / np.where(leverage < 1 - 1e-9, 1 - leverage, np.nan)
        variance, units = score_variance(sample, which, theta, factors)
        if sample.clusters is not None:
            variance *= (units / (units - 1) * ((n - 1) / df if classical else 1))[:, None, None]
            df = units - 1
        covariance = covariance @ variance @ covariance
    if classical:
        theta[:, k] *= np.sqrt(n / (n - k))
    return covariance, df


def _delta_points(sample: Sample, which: Integers, theta: Floats, se: Floats) -> Floats:
    """The 2d + 1 points of each fit, as `Fits` describes them. The steps are taken on the centred scale."""
    d, parameters = theta.shape[1], sample.model.parameters
    pattern = STEP * np.hstack([np.zeros((d, 1)), np.eye(d), -np.eye(d)])
    points = np.ascontiguousarray(theta.T[:, :, None] + se.T[:, :, None] * pattern[:, None]).reshape(d, -1)
    return parameters.uncentre(points, sample.means[which], np.arange(which.size + 1) * (2 * d + 1))


def maximise(sample: Sample, settings: Settings) -> Fits:
    target, count, sds = Target(sample, power=0.0), sample.replicates, sample.model.parameters.sds
    reasons, usable = _obstacles(sample), np.ones(count, bool)
    usable[list(reasons)] = False
    modes = find_modes(target, np.flatnonzero(usable), _TOLERANCE)
    length = ((modes.first_factor * modes.step[:, :, None]).sum(axis=1) ** 2).sum(axis=1)
    ok = (modes.state == CONVERGED) & (length < _RUNAWAY**2)
    reasons |= {r: _failure(target, modes, r) for r in np.flatnonzero(usable & ~ok).tolist()}

    which, df, records = np.flatnonzero(ok), np.full(count, np.inf), blank_records(count, "mle")
    theta, d = target.latest[0][which], len(sample.model.names)
    covariance, df[which] = _errors(sample, which, theta, target.latest[3][which], settings.se)
    se = np.sqrt(np.einsum("rjj->rj", covariance))
    sound = np.isfinite(se).all(axis=1) & (df[which] > 0)
    reason = "robust errors are undefined: one row or cluster alone fixes a coefficient; "
    reason += "merge rare categories" if sample.model.is_weighted else "use se = 'model'"
    reasons |= dict.fromkeys(which[~sound].tolist(), reason)
    ok[which[~sound]], df[which[~sound]] = False, np.inf

    signed = np.where(se > 0, se, np.inf)
    signed[:, sds] *= np.where(theta[:, sds] < 0, -1, 1)  # the likelihood is even in a group's SD
    theta[:, sds] = np.abs(theta[:, sds])
    correlation = np.zeros((count, d, d))
    correlation[which] = covariance / (signed[:, :, None] * signed[:, None])
    records["log_likelihood"][ok] = modes.value[ok]
    for r, text in reasons.items():
        records["status"][r], records["reason"][r] = "failed", text
    points = _delta_points(sample, which[sound], theta[sound], se[sound])
    starts = np.concatenate([[0], np.cumsum(ok)]) * (2 * d + 1)
    return Fits(points, np.full(points.shape[1], 1 / (2 * d + 1)), starts, records, correlation, df)
