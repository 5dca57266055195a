"""A model in PyMC's own terms. It shares no density with `study.models`, on purpose: it is the independent check.

All numbers but bounds enter as data, so one compiled model serves every sample, and every value of the
priors' arguments, that has the same `Form`.
"""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

Data = Callable[[str], Any]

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


@dataclass(frozen=True)
class PriorForm:
    """The prior of `size` neighbouring parameters."""

    distribution: str
    size: int
    lower: float
    upper: float
    is_ordered: bool


@dataclass(frozen=True)
class GroupForm:
    groups: int
    effects: int
    correlated: bool


@dataclass(frozen=True)
class Form:
    """The parameters are in the order of a model's names, and `priors` covers all but the correlations."""

    family: str
    link: str
    intercepts: int
    slopes: int
    cuts: int
    is_recorded: bool
    priors: tuple[PriorForm, ...]
    groups: tuple[GroupForm, ...]


def _prior(name: str, form: PriorForm, data: Data) -> Any:
    """Bounds act through the transform alone, since truncation changes a density only by a constant."""
    kind, *keywords = _PRIORS[form.distribution]
    arguments = {keyword: data(f"{name}_{k}") for k, keyword in enumerate(keywords)}
    bounds = [bound if np.isfinite(bound) else None for bound in (form.lower, form.upper)]
    steps = [transforms.Interval(*bounds)] if bounds != [None, None] else []
    steps += [transforms.ordered] * form.is_ordered
    transform = transforms.Chain(steps) if len(steps) > 1 else next(iter(steps), None)
    return kind(name, **arguments, shape=form.size, default_transform=transform)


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


def _ordinal(form: Form, eta: Any, cuts: Any, data: Data) -> Any:
    """PyMC's OrderedLogistic subtracts probabilities, which loses the tails; this works on their logarithms."""
    y = data("y")
    if form.is_recorded:
        below = pt.exp(_log_below(form.link, cuts[:, None] - eta[None, :]))
        recorded = data("recorded")  # Σₖ Pₖ rₖ = r_K + Σₖ F(τₖ - η) (rₖ - rₖ₊₁)
        seen, kept = recorded[:, y], recorded.sum(axis=1)[:, None]
        top, bottom = (each[-1] + (below * (each[:-1] - each[1:])).sum(axis=0) for each in (seen, kept))
        return pt.log(top) - pt.log(bottom)
    edges = pt.concatenate([cuts[:1] - 1, cuts, cuts[-1:] + 1])  # the outer two are never used
    low, high, has_low, has_high = edges[y] - eta, edges[y + 1] - eta, y > 0, y < form.cuts
    if form.link == "cloglog":
        near, far = _log_above(form.link, low), _log_above(form.link, high)
        return pt.switch(has_low, near, 0) + pt.switch(has_high, pt.log1mexp(far - pt.switch(has_low, near, 0)), 0)
    mirrored = has_low & (~has_high | (low + high > 0))
    near, far = (_log_below(form.link, pt.switch(mirrored, -a, b)) for a, b in ((low, high), (high, low)))
    return near + pt.switch(has_low & has_high, pt.log1mexp(far - near), 0)


def _mean(link: str, eta: Any) -> Any:
    return eta if link == "identity" else pt.exp(eta if link == "log" else _log_below(link, eta))


def _rate(form: Form, eta: Any, data: Data) -> Any:
    y, trials = data("y"), data("trials")
    if form.link not in ("identity", "log") and not form.is_recorded:
        return y * _log_below(form.link, eta) + (trials - y) * _log_above(form.link, eta)
    rate = true_rate = _mean(form.link, eta)
    if form.is_recorded:
        recorded = data("recorded")
        no, yes = ((1 - rate) * recorded[0, k] + rate * recorded[1, k] for k in range(2))
        rate = yes / (no + yes)
    return pt.switch((true_rate >= 0) & (true_rate <= 1), y * pt.log(rate) + (trials - y) * pt.log1p(-rate), -np.inf)


def _log_likelihood(form: Form, eta: Any, rest: Any, data: Data) -> Any:
    """For each row. `rest` starts with the thresholds or the auxiliary parameter."""
    if form.family == "ordinal":
        return _ordinal(form, eta, rest[: form.cuts], data)
    if form.family in ("bernoulli", "binomial"):
        return _rate(form, eta, data)
    mean = _mean(form.link, eta)
    outcomes = {
        "gaussian": lambda: pm.Normal.dist(mean, rest[0]),
        "poisson": lambda: pm.Poisson.dist(mean),
        "negative_binomial": lambda: pm.NegativeBinomial.dist(mu=mean, alpha=rest[0]),
        "beta": lambda: pm.Beta.dist(mean * rest[0], (1 - mean) * rest[0]),
    }
    return pm.logp(outcomes[form.family](), data("y"))


def build(form: Form, values: Mapping[str, Any]) -> Any:
    """The model, whose variable `theta` holds the parameters for centred predictors. It declares the data it reads."""
    with pm.Model() as model:

        def data(name: str) -> Any:
            return model[name] if name in model.named_vars else pm.Data(name, values[name])

        parts = [_prior(f"prior{k}", prior, data) for k, prior in enumerate(form.priors)]
        theta, first = pt.concatenate(parts), form.intercepts + form.slopes
        eta = data("offset") + (theta[0] if form.intercepts else 0)
        if form.slopes:
            eta = eta + (data("x") * theta[form.intercepts : first, None]).sum(axis=0)
        sd = sum(prior.size for prior in form.priors) - sum(group.effects for group in form.groups)
        for k, group in enumerate(form.groups):
            term, correlations = _group_term(f"group{k}", group, theta[sd : sd + group.effects], data)
            eta, sd, parts = eta + term, sd + group.effects, parts + correlations
        pm.Potential("likelihood", (data("weights") * _log_likelihood(form, eta, theta[first:], data)).sum())
        pm.Deterministic("theta", pt.concatenate(parts))
    return model
