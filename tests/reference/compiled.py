"""Data sets for compiled regressions whose posteriors are hard: funnels, ridges, several peaks, walls and plateaus.

Each has its log posterior in SciPy's terms. Two or three parameters go to `quadrature`, and four to a population of
tempered chains. `python -m tests.reference.compiled` stores the answers. Every x has a mean of 0.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special, stats

from tests.reference import quadrature
from tests.reference.written import _axis, _log_prior, _normal

SEED, COUNT = 1, 104
FILE = Path(__file__).with_suffix(".json")
TOLERANCE = 0.1  # in posterior SDs, between two runs of the reference
_CHAINS = 12_000
_WIDE, _UNIT, _SHARE = ("normal", 0, 5), ("normal", 0, 1), ("uniform", 0, 1)


class Case(NamedTuple):
    """`priors` has each parameter's key and prior. `row` takes y, x, `late` and then the parameters in that order."""

    options: dict
    priors: dict
    frame: pd.DataFrame
    row: Callable

    @property
    def keywords(self):
        return self.options | {"priors": {key: "{}({}, {})".format(*prior) for key, prior in self.priors.values()}}

    def limits(self):
        priors = [prior for _, prior in self.priors.values()]
        counts = list(self.frame.groupby(["y", "x", "late"]).size().items())

        def log_prior(*theta):
            return sum(_log_prior(x, *prior) for x, prior in zip(theta, priors, strict=True))

        def log_likelihood(*theta):
            return sum(count * self.row(*row, *theta) for row, count in counts)

        if len(priors) < 4:
            axes = [_axis(*prior) for prior in priors]
            return quadrature.limits(lambda *theta: log_prior(*theta) + log_likelihood(*theta), axes)
        with np.errstate(all="ignore"):
            one, other = (_tempered(log_likelihood, priors, np.random.default_rng(seed)) for seed in (0, 1))
        return (one + other) / 2, float(np.abs((one - other)[:2] / one[2]).max())


def _tempered(log_likelihood, priors, rng):
    """Limits and SDs (3, d) by sequential Monte Carlo from normal priors, with differential-evolution moves."""
    means, sds = np.array([prior[1:] for prior in priors], float).T[:, :, None]

    def likelihood(z):
        return np.fmax(log_likelihood(*(means + sds * z)), -1e200)

    def spare(step, values):
        return 1 / (special.softmax(step * values) ** 2).sum() - 0.6 * (values > -1e200).sum()

    z = rng.normal(size=(len(priors), _CHAINS))
    values, left, kept = likelihood(z), 1.0, []
    while left > 0:
        step = left if spare(left, values) > 0 else optimize.brentq(spare, 1e-9, left, args=(values,))
        left -= step
        chosen = rng.choice(_CHAINS, _CHAINS, p=special.softmax(step * values))
        z, values = z[:, chosen], values[chosen]
        for _ in range(10 if left else 60):
            apart = z[:, rng.permutation(_CHAINS)] - z[:, rng.permutation(_CHAINS)]
            new = z + rng.choice([0.1, 0.3, 0.6, 1], _CHAINS) * apart
            found = likelihood(new)
            gain = (1 - left) * (found - values) - 0.5 * (new**2 - z**2).sum(axis=0)
            moves = gain > -rng.exponential(size=_CHAINS)
            z, values = np.where(moves, new, z), np.where(moves, found, values)
            kept += [] if left else [z]
    draws = means + sds * np.hstack(kept[20::4])
    return np.vstack([np.quantile(draws, [0.025, 0.975], axis=1), draws.std(axis=1)])


def _groups(n):
    return np.resize([-1.0, 1.0], n)


def _line(intercept=_WIDE, slope=_WIDE):
    return {"Intercept": ("intercept", intercept), "x": ("b", slope)}


def _clusters(rng, n):
    n = min(n, 12)
    y = rng.normal(size=n) * rng.choice([0.2, 1]) + rng.choice([4, 10]) * (np.arange(n) < rng.choice([0.2, 0.45]) * n)
    priors = {"Intercept": ("intercept", ("normal", 0, 10)), "sigma": ("sigma", ("lognormal", 0, 1))}
    priors["nu"] = ("nu", ("uniform", 1, rng.choice([3, 30])))

    def row(y, x, late, m, s, nu):
        return -special.betaln(nu / 2, 0.5) - np.log(s * nu**0.5) - (nu + 1) / 2 * np.log1p(((y - m) / s) ** 2 / nu)

    return {"formula": "y ~ 1", "family": "student"}, priors, np.zeros(n), y.round(1), False, row


def _spreads(rng, n):
    x = _groups(min(n, 12))
    y = rng.choice([0, 1, 4]) * x + np.exp(rng.choice([0, 1]) * x) * rng.normal(size=x.size)
    priors = {"Intercept": ("intercept", _WIDE), "sigma_Intercept": ("sigma_intercept", ("normal", 0, 2.5))}
    priors["sigma_x"] = ("sigma_b", _UNIT)
    return (
        {"formula": "y ~ 1; sigma ~ x"},
        priors,
        x,
        y,
        False,
        lambda y, x, _, m, a, b: _normal(y, m, np.exp(a + b * x)),
    )


def _gamma(rng, n):
    x = _groups(min(n, 8))
    y = rng.gamma(rng.choice([0.2, 1, 20]), np.exp(x))

    def row(y, x, late, a, b, k):
        return k * (np.log(k * y) - a - b * x - y * np.exp(-a - b * x)) - special.gammaln(k)

    priors = _line() | {"shape": ("shape", ("lognormal", 1, 2))}
    return {"formula": "y ~ x", "family": "gamma"}, priors, x, y, False, row


def _weibull(rng, n):
    x = _groups(min(n, 20))
    times, end = np.exp(rng.choice([0.3, 2]) * x) * rng.weibull(rng.choice([0.7, 3]), x.size), rng.choice([0.3, 1])

    def row(y, x, late, a, b, k):
        hazard = k * (np.log(y) - a - b * x)
        return (0 if late else np.log(k) + hazard) - np.exp(hazard)

    priors = _line() | {"shape": ("shape", ("lognormal", 0, 1.5))}
    options = {"formula": "y ~ x", "family": "weibull", "censored": "late"}
    return options, priors, x, np.minimum(times, end), times > end, row


def _tobit(rng, n):
    x = _groups(min(n, 20))
    y, limit = rng.choice([0.3, 2]) * x + rng.normal(size=x.size), rng.choice([0.5, 1.5])

    def row(y, x, late, a, b, s):
        return special.log_ndtr((y - a - b * x) / s) if late else _normal(y, a + b * x, s)

    priors = _line() | {"sigma": ("sigma", ("lognormal", 0, 1))}
    return {"formula": "y ~ x", "censored": {"left": "late"}}, priors, x, np.maximum(y, limit), y < limit, row


def _inflated(y, zero, counted):
    return np.log1p(-zero) + counted if y else np.log(zero + (1 - zero) * np.exp(counted))


def _zero_poisson(rng, n):
    x = _groups(n)
    y = rng.poisson(rng.choice([0.3, 3]) * np.exp(rng.choice([0, 1]) * x)) * (rng.random(n) > rng.choice([0, 0.6]))

    def row(y, x, late, a, b, zero):
        return _inflated(y, zero, y * (a + b * x) - np.exp(a + b * x))

    priors = _line(("normal", 0, 2.5), ("normal", 0, 2.5)) | {"zero": ("zero", _SHARE)}
    return {"formula": "y ~ x", "family": "zero_inflated_poisson"}, priors, x, y, False, row


def _zero_negative_binomial(rng, n):
    y = rng.poisson(rng.choice([0.5, 3]) * rng.exponential(size=n)) * (rng.random(n) > rng.choice([0, 0.5]))

    def row(y, x, late, a, k, zero):
        ways = special.gammaln(y + k) - special.gammaln(k)
        return _inflated(y, zero, ways + y * (a - np.log(k)) - (y + k) * np.log1p(np.exp(a) / k))

    priors = {"Intercept": ("intercept", ("normal", 0, 2.5)), "shape": ("shape", ("lognormal", 1, 2))}
    options = {"formula": "y ~ 1", "family": "zero_inflated_negative_binomial"}
    return options, priors | {"zero": ("zero", _SHARE)}, np.zeros(n), y, False, row


def _zero_formula(rng, n):
    x = _groups(n)
    y = rng.poisson(rng.choice([0.7, 4]), n) * (rng.random(n) > special.expit(rng.choice([-4, 0]) + 2 * x))

    def row(y, x, late, m, a, b):
        return _inflated(y, special.expit(a + b * x), y * m - np.exp(m))

    own = ("normal", 0, 2.5)
    priors = {"Intercept": ("intercept", own), "zero_Intercept": ("zero_intercept", own), "zero_x": ("zero_b", own)}
    return {"formula": "y ~ 1; zero ~ x", "family": "zero_inflated_poisson"}, priors, x, y, False, row


def _ratings(rng, n):
    """Three categories, of which the middle one may be rare or empty, and groups that may be separated."""
    x, gap = _groups(n), rng.choice([0.05, 0.3, 1.5])
    return x, np.digitize(rng.choice([0.3, 3]) * x + np.exp(0.5 * x) * rng.logistic(size=n), [-gap, gap])


def _between(y, low, high):
    shares = special.expit(low), special.expit(high) - special.expit(low), special.expit(-high)
    return np.where(high > low, np.log(shares[int(y)]), -np.inf)


_CUTS = {"cut[1]": ("cuts", _WIDE), "cut[2]": ("cuts", _WIDE)}
_SLOPE = ("normal", 0, 2.5)


def _scale(rng, n):
    def row(y, x, late, low, high, b, g):
        return _between(y, (low - b * x) / np.exp(g * x), (high - b * x) / np.exp(g * x))

    priors = _CUTS | {"x": ("b", _SLOPE), "scale_x": ("scale_b", _UNIT)}
    return {"formula": "y ~ x; scale ~ x", "family": "ordinal"}, priors, *_ratings(rng, n), False, row


def _crossing(rng, n):
    def row(y, x, late, low, high, a, b):
        return _between(y, low - a * x, high - b * x)

    priors = _CUTS | {"cs[x,1]": ("cs", _SLOPE), "cs[x,2]": ("cs", _SLOPE)}
    return {"formula": "y ~ cs(x)", "family": "ordinal"}, priors, *_ratings(rng, n), False, row


def _steps(rng, n):
    family = rng.choice(["adjacent", "sequential"])

    def row(y, x, late, first, second, b):
        one, two = b * x - first, b * x - second
        if family == "adjacent":
            return (0, one, one + two)[int(y)] - np.logaddexp(0, np.logaddexp(one, one + two))
        passed = special.log_expit(one) + special.log_expit(two if y == 2 else -two)
        return passed if y else special.log_expit(-one)

    return {"formula": "y ~ x", "family": str(family)}, _CUTS | {"x": ("b", _SLOPE)}, *_ratings(rng, n), False, row


def _nominal(rng, n):
    def row(y, x, late, a, b, c, d):
        return (0, a + c * x, b + d * x)[int(y)] - np.logaddexp(0, np.logaddexp(a + c * x, b + d * x))

    priors = {f"{k}_Intercept": ("intercept", _WIDE) for k in "bc"} | {f"{k}_x": ("b", _SLOPE) for k in "bc"}
    return {"formula": "y ~ x", "family": "categorical"}, priors, *_ratings(rng, n), False, row


def _uncertain(rng, n):
    x = _groups(4 * n)
    y = rng.random(x.size) < 0.1 + 0.8 * special.expit(rng.choice([-3, 0]) + rng.choice([0.5, 3]) * x)

    def row(y, x, late, a, b, spec):
        return stats.bernoulli.logpmf(y, 0.9 * special.expit(a + b * x) + (1 - spec) * special.expit(-a - b * x))

    priors = _line(_SLOPE, _SLOPE) | {"spec": ("spec", ("uniform", rng.choice([0.5, 0.8]), 1))}
    options = {"formula": "y ~ x", "family": "bernoulli", "recorded": "[[spec, 1 - spec], [0.1, 0.9]]"}
    return options, priors, x, y, False, row


KINDS = (
    *(_clusters, _spreads, _gamma, _weibull, _tobit, _zero_poisson, _zero_negative_binomial, _zero_formula),
    *(_scale, _crossing, _steps, _nominal, _uncertain),
)


def case(number, seed=SEED):
    rng = np.random.default_rng([seed, number])
    options, priors, x, y, late, row = KINDS[number % len(KINDS)](rng, int(rng.choice([6, 20, 60])))
    return Case(options, priors, pd.DataFrame({"x": x, "y": y.astype(float), "late": late}), row)


def data(own):
    """Its frame, in which an outcome of categories lists the empty ones too."""
    if own.options.get("family") not in ("ordinal", "adjacent", "sequential", "categorical"):
        return own.frame
    return own.frame.assign(y=pd.Categorical.from_codes(own.frame.y.astype(int), list("abc"), ordered=True))


def answer(own):
    found, change = own.limits()
    return {"limits": found.round(6).tolist(), "change": round(change, 4), "checksum": float(own.frame.y.sum())}


def stored():
    return json.loads(FILE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    FILE.write_text("[\n" + ",\n".join(json.dumps(answer(case(k))) for k in range(COUNT)) + "\n]\n", encoding="utf-8")
