"""A regression in PyMC's own terms. It shares no density with `study.regression`: it is the independent check.

All numbers but bounds enter as `pm.Data`, so one compiled model serves every sample, and every value of the priors'
arguments, that has the same `Form`.
"""

import itertools
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions import transforms

from study.pymc.data import Arrays, Form, GroupForm, PriorForm, WrittenForm, leaf_name
from study.pymc.likelihood import log_likelihood
from study.pymc.written import written_likelihood
from study.symbolic.terms import EFFECT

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


def _prior(form: PriorForm, data: Arrays) -> Any:
    """A vector of parameters. Bounds act through the transform alone: truncation changes a density by a constant."""
    distribution, *keywords = _PRIORS[form.distribution]
    size = form.stop - form.start
    arguments = {keyword: pt.specify_shape(data[f"{form.name}_{k}"], size) for k, keyword in enumerate(keywords)}
    bounds = [bound if np.isfinite(bound) else None for bound in (form.lower, form.upper)]
    steps = [transforms.Interval(*bounds)] if bounds != [None, None] else []
    steps += [transforms.ordered] if form.is_ordered else []
    transform = transforms.Chain(steps) if len(steps) > 1 else next(iter(steps), None)
    return distribution(form.name, **arguments, shape=size, default_transform=transform)


def _correlation_factor(name: str, size: int) -> Any:
    """The Cholesky factor of an LKJ(1) correlation matrix. The SDs that PyMC draws beside it are divided out."""
    unused_sds = pm.LogNormal.dist(0, 0.2, shape=size)
    packed = pm.LKJCholeskyCov(name, eta=1, n=size, sd_dist=unused_sds, compute_corr=False)
    factor = pm.expand_packed_triangular(size, packed)
    return factor / pt.sqrt((factor**2).sum(axis=1, keepdims=True))


def _group_term(form: GroupForm, sds: Any, data: Arrays) -> tuple[Any, list[Any]]:
    """Its part of η (rows,), and its correlations. A group's effects are diag(sds) L z, for a standard normal z.

    What is sampled is z times sds to the power `centred`: 0 gives the non-centred form, and 1 the centred one.
    """
    scale = sds ** data[f"{form.name}_centred"]
    z = pm.Normal(form.name, 0, scale, shape=(form.groups, form.effects)) / scale
    correlations = []
    if form.is_correlated and form.effects > 1:
        factor = _correlation_factor(f"{form.name}_factor", form.effects)
        z = (z[:, None, :] * factor).sum(axis=2)
        correlations = [(factor[a] * factor[b]).sum()[None] for a, b in itertools.combinations(range(form.effects), 2)]
    effects = z * sds
    index = data[f"{form.name}_index"]
    return sum(effects[:, k][index] * data[f"{form.name}_{k}"] for k in range(form.effects)), correlations


def _effects(groups: tuple[GroupForm, ...], parameters: Any, data: Arrays) -> tuple[Any, list[Any]]:
    """The groups' part of η (rows,), and their correlations. The SDs are the last of the parameters."""
    sds, total, correlations = parameters[-sum(group.effects for group in groups) :], 0.0, []
    for group in groups:
        term, own_correlations = _group_term(group, sds[: group.effects], data)
        total, sds = total + term, sds[group.effects :]
        correlations += own_correlations
    return total, correlations


def _regression(form: Form, parameters: Any, effects: Any, data: Arrays) -> Any:
    """Each row's log-likelihood (rows,)."""
    eta = data["offset"] + effects
    if form.coefficients:
        eta = eta + data["x"] @ parameters[: form.coefficients]
    return log_likelihood(form, eta, parameters[form.coefficients : form.coefficients + form.family_parameters], data)


def build(form: Form | WrittenForm, values: Arrays) -> Any:
    """The model. Its variable `theta` holds the parameters in the order of their names, for centred predictors."""
    with pm.Model(check_bounds=False) as model:  # the transforms and the predictor's bounds keep all in range
        data = {name: pm.Data(name, value) for name, value in values.items()}
        parameters = pt.concatenate([_prior(prior, data) for prior in form.priors])
        effects, correlations = _effects(form.groups, parameters, data)
        if isinstance(form, WrittenForm):
            sorted_effects = {leaf_name(EFFECT): effects[data["order"]]} if form.groups else {}
            terms = written_likelihood(form.density, parameters, data | sorted_effects)
        else:
            terms = _regression(form, parameters, effects, data)
        pm.Potential("likelihood", (data["weights"] * terms).sum())
        pm.Deterministic("theta", pt.concatenate([parameters, *correlations]))
    return model
