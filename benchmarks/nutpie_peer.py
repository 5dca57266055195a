"""The peer of every Bayesian fit: nutpie on a PyMC model, with a low-rank metric, 300 warm-up and 1,000 kept draws."""

import time
import warnings

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
from arviz_stats.base import array_stats

INVERSE = {
    "probit": pm.math.invprobit,
    "cloglog": lambda x: -pt.expm1(-pt.exp(x)),
    "log": pt.exp,
    "identity": lambda x: x,
}


def ordinal(eta, y, link, categories, counts=1):
    start = np.linspace(-2, 2, categories - 1)
    cuts = pm.Normal("cuts", 0, 4, shape=start.size, transform=pm.distributions.transforms.ordered, initval=start)
    if link is None:
        # One exponential a row: P(k) = e (c_k - c_{k-1}) / ((c_k + e)(c_{k-1} + e)).
        e, c = pt.exp(eta), pt.exp(cuts)
        upper, lower, finite = pt.concatenate([c, [1.0]]), pt.concatenate([[0.0], c]), np.r_[np.ones(start.size), 0]
        gaps = upper - lower * finite
        pm.Potential("y", (counts * pt.log(e * gaps[y] / ((upper[y] + e * finite[y]) * (lower[y] + e)))).sum())
    else:
        upper, lower, cdf = (
            pt.concatenate([cuts, [cuts[-1] + 30]]),
            pt.concatenate([[cuts[0] - 30], cuts]),
            INVERSE[link],
        )
        pm.Potential("y", (counts * pt.log(cdf(upper[y] - eta) - cdf(lower[y] - eta))).sum())


def _outcome(family, eta, y, link, trials):
    level = y.mean() / (trials if family == "binomial" else 1)
    start = level if link == "identity" else np.log(level) if link == "log" else None
    eta = eta + pm.Normal("intercept", 0, 2.5, initval=start)
    mean = INVERSE[link](eta) if link else None
    rate = {"p": mean} if link else {"logit_p": eta}
    if family == "gaussian":
        pm.Normal("y", mean if link else eta, pm.Exponential("sigma", 1), observed=y)
    elif family == "bernoulli":
        pm.Bernoulli("y", **rate, observed=y)
    elif family == "binomial":
        pm.Binomial("y", trials, **rate, observed=y)
    elif family == "poisson":
        pm.Poisson("y", mean if link else pt.exp(eta), observed=y)
    elif family == "negative_binomial":
        pm.NegativeBinomial("y", mu=pt.exp(eta), alpha=pm.Exponential("shape", 0.5), observed=y)
    else:
        phi, mean = pm.Gamma("phi", 2, 0.1), pm.math.sigmoid(eta)
        pm.Beta("y", mean * phi, (1 - mean) * phi, observed=y)


def compiled(family, x, y, link=None, categories=7, trials=10, groups=None):
    """`x` is (rows, p); an ordinal `y` counts from 0. `groups` numbers the clusters. No `link` is the usual one."""
    with pm.Model() as model:
        eta = pt.dot(x - x.mean(axis=0), pm.Normal("b", 0, 1, shape=x.shape[1]))
        if groups is not None:
            eta = eta + (pm.Exponential("sd", 1) * pm.Normal("z", shape=int(groups.max()) + 1))[groups]
        if family == "ordinal":
            ordinal(eta, y, link, categories)
        else:
            _outcome(family, eta, y, link, trials)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # At a jittered start with many predictors, the other links' means underflow or leave their range.
        return nutpie.compile_pymc_model(model, jitter_rvs=set() if link else None)


def _wait_until_idle():
    """A cancelled chain first finishes its trajectory, which would slow whatever is timed next."""
    before = -1.0
    while (now := time.process_time()) - before > 0.05:
        before = now
        time.sleep(0.2)


def seconds(model, repeats=3, patience=None, is_low_rank=True):
    """CPU seconds for 1,000 effective draws (the least bulk or tail ESS), warm-up included: the median of some runs.

    None if a run takes longer than `patience`.
    """
    times, options = [], {"progress_bar": False, "save_warmup": False, "low_rank_modified_mass_matrix": is_low_rank}
    for seed in range(repeats):
        start = time.process_time()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            sampler = nutpie.sample(model, draws=1000, tune=300, chains=1, seed=seed, blocking=False, **options)
            try:
                trace = sampler.wait(timeout=patience)
            except TimeoutError:
                sampler.cancel()
                _wait_until_idle()
                return None
        spent = time.process_time() - start
        kept = [
            name for name in ("b", "cuts", "intercept", "sigma", "shape", "phi", "sd", "cor") if name in trace.posterior
        ]
        chains = np.concatenate([trace.posterior[name].values.reshape(1000, -1).T for name in kept])[:, None]
        bulk, tail = array_stats.ess(chains, method="bulk"), array_stats.ess(chains, method="tail", prob=(0.05, 0.95))
        times.append(spent * 1000 / min(bulk.min(), tail.min()))
    return float(np.median(times))
