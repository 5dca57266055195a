"""A model in PyMC's own terms. It shares no density with `study.regression`, on purpose: it is the independent check.

All numbers but bounds enter as data, so one compiled model serves every sample, and every value of the
priors' arguments, that has the same `Form`. Log-likelihoods leave out terms that depend on the data alone.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

from study.pymc.data import Form, GroupForm, PriorForm
from study.pymc.ops import Ordered, Product

Data = Callable[[str], Any]

_POISSON_SHAPE = 1e10  # a negative binomial is a Poisson from here on, and its log-gammas would lose their digits

# PyMC's class for each distribution, with its keywords for our arguments in their order.
_PRIORS: dict[str, tuple[Any, ...]] = {
    "normal": (pm.Normal, "mu", "sigma"),
    "lognormal": (pm.LogNormal, "mu", "sigma"),
    "student_t": (pm.StudentT, "nu", "mu", "sigma"),
    "cauchy": (pm.Cauchy, "alpha", "beta"),
    "uniform": (pm.Uniform, "lower", "upper"),
    "half_normal": (pm.HalfNormal, "sigma"),
    "exponential": (pm.Exponential, "lam"),
    "gamma": (pm.Gamma, "alpha", "beta"),
    "beta": (pm.Beta, "alpha", "beta"),
    "weibull": (pm.Weibull, "alpha", "beta"),
}


def _distribution(name: str, form: PriorForm, data: Data) -> tuple[Any, dict[str, Any]]:
    """PyMC's class for a prior, and its arguments."""
    kind, *keywords = _PRIORS[form.distribution]
    return kind, {keyword: pt.specify_shape(data(f"{name}_{k}"), form.size) for k, keyword in enumerate(keywords)}


def _prior(name: str, form: PriorForm, data: Data) -> Any:
    """Bounds act through the transform alone, since truncation changes a density only by a constant."""
    kind, arguments = _distribution(name, form, data)
    bounds = [bound if np.isfinite(bound) else None for bound in (form.lower, form.upper)]
    steps = [transforms.Interval(*bounds)] if bounds != [None, None] else []
    steps += [Ordered(form.size)] if form.is_ordered else []
    transform = transforms.Chain(steps) if len(steps) > 1 else next(iter(steps), None)
    return kind(name, **arguments, shape=form.size, default_transform=transform)


def _saturated_parameters(form: Form, data: Data) -> list[Any]:
    """Those of each prior. As sigma nears 0 it pins the coefficients, in a funnel that chains cannot enter.

    So they are sampled in units of their spread given sigma, unless `centred`. The change of variables is exact.
    """
    *others, last = ((f"prior{k}", prior) for k, prior in enumerate(form.priors))
    sigma = _prior(*last, data)
    precision = (1 - data("coefficients_centred")[0]) / sigma[0] ** 2
    variances = 1 / (1 + precision * data("stiffness"))
    along = variances * precision * data("pull") + pt.sqrt(variances) * pm.Flat("units", shape=form.coefficients)
    coefficients, parts, first = data("origin") + Product(is_transposed=False)(data("axes"), along), [], 0
    pm.Potential("jacobian", pt.log(variances).sum() / 2)
    for name, prior in others:
        kind, arguments = _distribution(name, prior, data)
        parts.append(coefficients[first : first + prior.size])
        pm.Potential(name, pm.logp(kind.dist(**arguments), parts[-1]).sum())
        first += prior.size
    return [*parts, sigma]


def _group_term(name: str, form: GroupForm, sds: Any, data: Data) -> tuple[Any, list[Any]]:
    """Its part of η, and its correlations. Effects are sampled in units of their SD to the power 1 - `centred`."""
    scale = sds ** data(f"{name}_centred")
    unit = pm.Normal(name, 0, scale, shape=(form.groups, form.effects)) / scale
    correlations = []
    if form.correlated and form.effects > 1:  # LKJ(1); the SDs that come with it are independent of it, and unused
        spare = pm.LogNormal.dist(0, 0.2, shape=form.effects)
        packed = pm.LKJCholeskyCov(f"{name}_factor", eta=1, n=form.effects, sd_dist=spare, compute_corr=False)
        factor = pm.expand_packed_triangular(form.effects, packed)
        factor = factor / pt.sqrt((factor**2).sum(axis=1, keepdims=True))
        unit = (unit[:, None, :] * factor).sum(axis=2)
        correlations = [(factor[a] * factor[b]).sum()[None] for a, b in itertools.combinations(range(form.effects), 2)]
    effects, index = unit * sds, data(f"{name}_index")
    return sum(effects[:, k][index] * data(f"{name}_{k}") for k in range(form.effects)), correlations


def _log_below(link: str, x: Any) -> Any:
    """log F(x) for a link's latent distribution."""
    if link == "cloglog":
        return pt.log1mexp(-pt.exp(pt.clip(x, -700, 700)))
    return -pt.softplus(-x) if link == "logit" else pm.logcdf(pm.Normal.dist(), x)


def _log_above(link: str, x: Any) -> Any:
    return -pt.exp(pt.minimum(x, 700)) if link == "cloglog" else _log_below(link, -x)


def _softplus(*terms: Any) -> Any:
    """Σ log(1 + eˣ) over the terms, less a constant, for one exponential each and one logarithm, gradient included.

    PyTensor's own softplus takes twice as long. Halving each factor keeps its rewrites from putting that back.
    """
    factors = [0.5 + 0.5 * pt.exp(-abs(x)) for x in terms]
    return sum((x + abs(x)) / 2 for x in terms) + pt.log(math.prod(factors))


def _recorded_ordinal(form: Form, eta: Any, cuts: Any, data: Data) -> Any:
    below = pt.exp(_log_below(form.link, cuts[:, None] - eta[None, :]))
    recorded = data("recorded")  # Σₖ Pₖ rₖ = r_K + Σₖ F(τₖ - η) (rₖ - rₖ₊₁)
    seen, kept = recorded[:, data("y")], recorded.sum(axis=1)[:, None]
    top, bottom = (each[-1] + (below * (each[:-1] - each[1:])).sum(axis=0) for each in (seen, kept))
    return _weighted(pt.log(top) - pt.log(bottom), data)


def _normal_interval(low: Any, high: Any, has_low: Any, has_high: Any) -> Any:
    """log(Φ(high) - Φ(low)), less a constant. It is mirrored into the upper tail, where erfcx keeps every digit."""
    mirrored = has_high & (~has_low | (low + high < 0))
    near = pt.maximum(pt.switch(mirrored, -high, low) * math.sqrt(0.5), -6)  # erfc(-6) is 2, to rounding
    far = pt.switch(has_low & has_high, pt.switch(mirrored, -low, high) * math.sqrt(0.5), abs(near))
    return pt.log(pt.erfcx(near) - (has_low & has_high) * pt.exp(near**2 - far**2) * pt.erfcx(far)) - near**2


def _ordinal(form: Form, eta: Any, cuts: Any, data: Data) -> Any:
    """PyMC's OrderedLogistic subtracts probabilities, which loses the tails; this works on their logarithms."""
    if form.is_recorded:
        return _recorded_ordinal(form, eta, cuts, data)
    low, high = cuts[data("low_cut")] - eta, cuts[data("high_cut")] - eta
    has_low, has_high = data("y") > 0, data("y") < form.cuts  # an end category's missing cut must drop out
    if form.link == "logit":  # F(high) - F(low) = F(high) F(-low) (1 - exp(low - high))
        gaps = (data("tallies")[1:-1] * pt.log1mexp(cuts[:-1] - cuts[1:])).sum() if form.cuts > 1 else 0
        return gaps - _weighted(_softplus(has_low * low, has_high * -high), data)
    if form.link == "probit":
        return _weighted(_normal_interval(low, high, has_low, has_high), data)
    near, far = pt.switch(has_low, _log_above(form.link, low), 0), _log_above(form.link, high)
    return _weighted(near + pt.log1mexp(pt.switch(has_high, far - near, -1)), data)


def _mean(link: str, eta: Any) -> Any:
    if link == "logit":
        return pt.sigmoid(eta)
    return eta if link == "identity" else pt.exp(eta if link == "log" else _log_below(link, eta))


def _rate(form: Form, eta: Any, _: Any, data: Data) -> Any:
    y, trials = data("y"), data("trials")
    if form.link == "logit" and not form.is_recorded:
        return _weighted(y * eta - trials * _softplus(eta), data)
    if form.link not in ("identity", "log") and not form.is_recorded:
        return _weighted(y * _log_below(form.link, eta) + (trials - y) * _log_above(form.link, eta), data)
    rate = true_rate = _mean(form.link, eta)
    if form.is_recorded:
        recorded = data("recorded")
        no, yes = ((1 - rate) * recorded[0, k] + rate * recorded[1, k] for k in range(2))
        rate = yes / (no + yes)
    terms = y * pt.log(rate) + (trials - y) * pt.log1p(-rate)
    return _weighted(pt.switch((true_rate >= 0) & (true_rate <= 1), terms, -np.inf), data)


def _gaussian(form: Form, eta: Any, rest: Any, data: Data) -> Any:
    sigma, squares = rest[0], _weighted((data("y") - _mean(form.link, eta)) ** 2, data)
    return -squares / (2 * sigma**2) - data("total") * pt.log(sigma)


def _log_mean(link: str, eta: Any) -> Any:
    """Of a count. It is NaN beyond the identity link's wall, which nutpie takes for an impossible point."""
    return eta if link == "log" else pt.log(eta)


def _poisson(form: Form, eta: Any, _: Any, data: Data) -> Any:
    return _weighted(data("y") * _log_mean(form.link, eta) - _mean(form.link, eta), data)


def _negative_binomial(form: Form, eta: Any, rest: Any, data: Data) -> Any:
    y, counts, shape = data("y"), data("counts"), pt.minimum(rest[0], _POISSON_SHAPE)
    ways = pt.gammaln(counts + shape) - pt.gammaln(shape) - counts * pt.log(shape)
    terms = y * _log_mean(form.link, eta) - (y + shape) * pt.log1p(_mean(form.link, eta) / shape)
    return (data("tallies") * ways).sum() + _weighted(terms, data)


def _beta(form: Form, eta: Any, rest: Any, data: Data) -> Any:
    mean, phi = _mean(form.link, eta), rest[0]
    a, b = mean * phi, (1 - mean) * phi
    terms = a * data("log_y") + b * data("log_rest") - pt.gammaln(a) - pt.gammaln(b)
    return data("total") * pt.gammaln(phi) + _weighted(pt.switch((a > 0) & (b > 0), terms, -np.inf), data)


def _weighted(terms: Any, data: Data) -> Any:
    return (data("weights") * terms).sum()


# Each takes η and the family's own parameters: the thresholds, the auxiliary one, or None.
_LIKELIHOODS = {
    "ordinal": _ordinal,
    "gaussian": _gaussian,
    "bernoulli": _rate,
    "binomial": _rate,
    "poisson": _poisson,
    "negative_binomial": _negative_binomial,
    "beta": _beta,
}


def _between(form: Form, parts: list[Any], start: int, stop: int) -> Any:
    """The parameters from `start` to `stop`, or None. Slicing the whole vector would cost each gradient more."""
    firsts = itertools.accumulate((prior.size for prior in form.priors), initial=0)
    chosen = [part for part, first in zip(parts, firsts, strict=False) if start <= first < stop]
    return pt.concatenate(chosen) if chosen else None


def build(form: Form, values: Mapping[str, Any]) -> Any:
    """The model, whose variable `theta` holds the parameters for centred predictors. It declares the data it reads."""
    with pm.Model() as model:

        def data(name: str) -> Any:
            return model[name] if name in model.named_vars else pm.Data(name, values[name])

        if form.is_saturated:
            parts = _saturated_parameters(form, data)
        else:
            parts = [_prior(f"prior{k}", prior, data) for k, prior in enumerate(form.priors)]
        count = sum(prior.size for prior in form.priors)
        first_sd = count - sum(group.effects for group in form.groups)
        eta, sds = data("offset"), _between(form, parts, first_sd, count)
        correlations: list[Any] = []
        if form.coefficients:
            eta = eta + Product(is_transposed=True)(data("x"), _between(form, parts, 0, form.coefficients))
        for k, group in enumerate(form.groups):
            term, own = _group_term(f"group{k}", group, sds[: group.effects], data)
            eta, sds, correlations = eta + term, sds[group.effects :], correlations + own
        rest = _between(form, parts, form.coefficients, first_sd)
        pm.Potential("likelihood", _LIKELIHOODS[form.family](form, eta, rest, data))
        pm.Deterministic("theta", pt.concatenate(parts + correlations))
    return model
