"""Two hundred awkward data sets from one seed, and the script that stores a long PyMC run on each.

`python -m tests.reference.generated` adds the answers that `generated.json` lacks; all of them take half an hour.
Data sets share 21 forms of model, since each form takes seconds to compile.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats

from study.inference.chains.nutpie import CAREFUL
from study.posterior.draws import rhat
from study.pymc.compiling import quietly
from study.pymc.engine import chains_of
from tests.blocks import sample_of

FILE = Path(__file__).with_suffix(".json")
SEED, COUNT, FORMS = 1, 200, 21
PROBABILITIES = {"lower": 0.025, "estimate": 0.5, "upper": 0.975}

_LINKS = {
    "ordinal": ("logit", "probit", "cloglog"),
    "gaussian": ("identity", "identity", "log"),
    "bernoulli": ("logit", "probit", "cloglog"),
    "binomial": ("logit", "cloglog", "identity"),
    "poisson": ("log", "log", "log"),
    "negative_binomial": ("log", "log", "log"),
    "beta": ("logit", "probit", "logit"),
}
_LATENT = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
_AUXILIARY = {"gaussian": "sigma", "negative_binomial": "shape", "beta": "phi"}
_SLOPES = (None, "normal(0, {s})", "student_t(3, 0, {s})", "cauchy(0, {s})", "uniform(-3, 3)", "normal(0, {s}, min=0)")
_LOCATIONS = (None, "normal(0, 2*{s})", "student_t(3, 0, 2*{s})", "uniform(-8, 8)")
_SCALES = (None, "exponential(1/(3*{s}))", "cauchy(0, 3*{s}, min=0)", "uniform(0, 25)", "gamma(2, 0.3/{s})")


def _form(number):
    rng, family = np.random.default_rng([SEED, 0, number]), list(_LINKS)[number % 7]
    priors = {"b": _SLOPES[number % 6], "cuts" if family == "ordinal" else "intercept": rng.choice(_LOCATIONS)}
    if family in _AUXILIARY:
        priors[_AUXILIARY[family]] = rng.choice(_SCALES)
    return family, _LINKS[family][number // 7], int(rng.integers(1, 5)), int(rng.integers(3, 8)), priors


def _column(rng, n):
    kinds = (
        lambda: rng.normal(size=n),
        lambda: rng.normal(size=n),
        lambda: rng.permutation(np.arange(n) < max(2, rng.uniform(0.1, 0.5) * n)).astype(float),
        lambda: rng.lognormal(0, 0.8, n),
        lambda: rng.normal(101_325, 900, n),  # pascals
        lambda: rng.normal(23, 2, n),
    )
    return kinds[rng.integers(len(kinds))]()


def _outcome(rng, family, link, eta, categories, trials, separated):
    if family == "ordinal":  # thresholds far out leave categories empty
        cuts = np.sort(rng.normal(0, rng.choice([1, 3]), categories - 1))
        return 1 + np.searchsorted(cuts, eta + (not separated) * _LATENT[link].rvs(size=eta.size, random_state=rng))
    if family == "gaussian":
        return rng.normal(np.exp(1 + eta / 2) if link == "log" else eta, rng.lognormal(-0.5, 0.7))
    if link == "log":
        mixing = rng.gamma(shape := rng.lognormal(1, 1), 1 / shape, eta.size) if family != "poisson" else 1
        return rng.poisson(np.exp(np.minimum(eta + 0.5, 6)) * mixing) * ~(separated & (eta < np.median(eta)))
    rate = _LATENT[link].cdf(eta) if link in _LATENT else special.expit(eta / 2)
    if family == "beta":
        phi, rate = rng.lognormal(2, 0.7), np.clip(rate, 0.02, 0.98)
        return np.clip(rng.beta(rate * phi, (1 - rate) * phi), 1e-6, 1 - 1e-6)
    return rng.binomial(trials, (eta > np.median(eta)).astype(float) if separated else rate)


def case(number):
    """A formula, a DataFrame and the model's options."""
    family, link, p, categories, priors = _form(number % FORMS)
    rng = np.random.default_rng([SEED, 1, number])
    n = int(np.exp(rng.uniform(np.log(10), np.log(501))))
    frame = pd.DataFrame({f"x{j}": _column(rng, n) for j in range(p)})
    eta = rng.normal(0, 0.7) + ((frame - frame.mean()) / frame.std()).to_numpy() @ rng.normal(0, 0.7, p)
    formula, scale = "y ~ " + " + ".join(frame), rng.choice([0.5, 1, 2.5])
    frame["m"] = rng.integers(1, 12, n) if family == "binomial" else 1
    frame["y"] = _outcome(rng, family, link, eta, categories, frame.m.to_numpy(), rng.random() < 0.2)
    options = {"family": family, "link": link, "priors": {k: v.format(s=scale) for k, v in priors.items() if v}}
    extra = {"ordinal": {"categories": list(range(1, categories + 1))}, "binomial": {"trials": "m"}}
    return formula, frame, options | extra.get(family, {})


def checksum(number):
    """Of the data and of the priors, whose defaults follow the data by rules that may change."""
    formula, frame, options = case(number)
    priors = sample_of(formula, frame, **options).priors
    return [float(frame.to_numpy().sum()), float(priors.locations.sum()), float(np.log(priors.scales).sum())]


def long_run(number):
    """Each parameter's SD and quantiles, with their Monte Carlo errors, from the first run that mixes well."""
    from arviz_stats.base import array_stats

    formula, frame, options = case(number)
    for care, length in zip(CAREFUL, (2500, 5000, 10_000), strict=False):
        with quietly():
            run = chains_of(sample_of(formula, frame, **options))
            chains, divergences = run(care, length, number)
        draws = chains.reshape(len(chains), -1)
        sd = draws.std(axis=1)
        errors = [array_stats.mcse(chains, method="quantile", prob=p) for p in PROBABILITIES.values()]
        worst = max(rhat(each) for each in chains)
        is_smooth = divergences <= 0.001 * draws.shape[1] or (options["link"] == "identity" and "trials" in options)
        if worst < 1.005 and is_smooth and (errors / sd).max() < 0.12:
            break
    found = {"sd": sd, **dict(zip(PROBABILITIES, np.quantile(draws, [*PROBABILITIES.values()], axis=1), strict=True))}
    found |= {f"{name}_mcse": error for name, error in zip(PROBABILITIES, errors, strict=True)}
    about = {"checksum": checksum(number), "draws": draws.shape[1], "divergences": divergences}
    return about | {"rhat": round(worst, 4)} | {k: [float(f"{x:.7g}") for x in v] for k, v in found.items()}


def stored():
    return {int(number): answer for number, answer in json.loads(FILE.read_text()).items()} if FILE.exists() else {}


def store(number):
    answers = stored() | {number: long_run(number)}
    FILE.write_text("{\n" + ",\n".join(f'"{k}": {json.dumps(answers[k])}' for k in sorted(answers)) + "\n}\n")


def missing():
    return sorted(set(range(COUNT)) - set(stored()), key=lambda number: (number % FORMS, number))


if __name__ == "__main__":
    for each in missing():
        store(each)
