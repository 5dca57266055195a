"""Each row's log-likelihood in PyMC's terms, from what its family and its link declare as `in_pymc`."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from study.pymc.data import Arrays, Form
from study.regression.families.links import Link, PymcMean


def _cumulative(link: Link, eta: Any, cuts: Any, y: Any) -> Any:
    """log(S(τ[y - 1] - η) - S(τ[y] - η)) for S = 1 - F, where S is 1 below the first category and 0 above the last.

    pm.OrderedLogistic and pm.OrderedProbit subtract probabilities, which loses the tails; this keeps to logarithms.
    """
    count = cuts.shape[0]
    from_low = link.in_pymc(pm, cuts[pt.maximum(y - 1, 0)] - eta).log_rest
    from_high = link.in_pymc(pm, cuts[pt.minimum(y, count - 1)] - eta).log_rest
    from_low = pt.switch(y > 0, from_low, 0)
    return from_low + pt.log1mexp(pt.switch(y < count, from_high - from_low, -np.inf))


def _recorded_cumulative(link: Link, eta: Any, cuts: Any, y: Any, recorded: Any) -> Any:
    """log(Σₖ Pₖ R[k, y] / Σₖ Pₖ Σⱼ R[k, j]), for the true categories' chances P (K, rows) and R, true by recorded."""
    below = link.in_pymc(pm, cuts[:, None] - eta).value
    chances = pt.diff(pt.concatenate([pt.zeros_like(eta)[None], below, pt.ones_like(eta)[None]]), axis=0)
    seen = (chances * recorded[:, y]).sum(axis=0)
    kept = (chances * recorded.sum(axis=1)[:, None]).sum(axis=0)
    return pt.log(seen) - pt.log(kept)


def _recorded_rate(true: PymcMean, recorded: Any) -> PymcMean:
    """The rate of recorded successes, for R (2, 2), true by recorded: (1 - μ, μ) R, renormalised."""
    no, yes = (pt.exp(true.log_rest) * recorded[0, k] + true.value * recorded[1, k] for k in range(2))
    return PymcMean(yes / (no + yes), pt.log(yes / (no + yes)), pt.log(no / (no + yes)))


def log_likelihood(form: Form, eta: Any, family_parameters: Any, data: Arrays) -> Any:
    """(rows,), given η (rows,) and the thresholds or the auxiliary parameter."""
    if form.family.has_thresholds and form.is_recorded:
        return _recorded_cumulative(form.link, eta, family_parameters, data["y"], data["recorded"])
    if form.family.has_thresholds:
        return _cumulative(form.link, eta, family_parameters, data["y"])
    mean = form.link.in_pymc(pm, eta)
    if form.is_recorded:
        mean = _recorded_rate(mean, data["recorded"])
    auxiliary = family_parameters[0] if form.family.auxiliary else None
    terms = form.family.in_pymc(pm, data["y"], mean, data["trials"], auxiliary)
    if form.predictor_bounds is None:
        return terms
    low, high = form.predictor_bounds
    return pt.switch((eta >= low) & (eta <= high), terms, -np.inf)
