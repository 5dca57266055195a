"""Data sets for written models whose posteriors are hard: several peaks, ridges, corners, funnels and plateaus.

Each has its log posterior in SciPy's terms, for `quadrature`. `python -m tests.reference.written` stores the answers.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tests.reference import quadrature
from tests.reference.quadrature import Axis, line, positive

SEED, COUNT = 1, 200
FILE = Path(__file__).with_suffix(".json")


class Case(NamedTuple):
    """`row` is one row's log-likelihood, given its y and x and then the unknowns in the order of `priors`."""

    options: dict
    priors: dict  # by name: the distribution and its two arguments
    frame: pd.DataFrame
    row: Callable

    @property
    def keywords(self):
        return self.options | {"priors": {name: "{}({}, {})".format(*prior) for name, prior in self.priors.items()}}

    def limits(self):
        def log_density(*theta):
            total = sum(_log_prior(x, *prior) for x, prior in zip(theta, self.priors.values(), strict=True))
            counts = self.frame.groupby(["y", "x"]).size()
            return sum((count * self.row(y, x, *theta) for (y, x), count in counts.items()), total)

        return quadrature.limits(log_density, [_axis(*prior) for prior in self.priors.values()])


def _log_prior(x, kind, a, b):
    if kind == "uniform":
        return 0 * x
    return _normal(x, a, b) if kind == "normal" else _normal(np.log(x), a, b) - np.log(x)


def _axis(kind, a, b):
    if kind == "uniform":
        return Axis(a, b, lambda t, _: (t, 0 * t))
    return line(abs(a) + 6 * b) if kind == "normal" else positive(np.exp(a - 6 * b), np.exp(a + 6 * b))


def _normal(y, mean, sd):
    return -0.5 * ((y - mean) / sd) ** 2 - np.log(sd)


def _written(text):
    return {"likelihood": {"y": text}}


def _emax(rng, n):
    x = np.resize([0.0, 10, 25, 50, 100], n)
    y = rng.choice([0.5, 2, 6]) * x / (rng.lognormal(3, 1) + x) + rng.normal(size=n)
    priors = {"emax": ("normal", 0, 10), "ed50": ("lognormal", 3, 1.5)}
    return _written("normal(emax*x/(ed50 + x), 1)"), priors, x, y, lambda y, x, a, b: _normal(y, a * x / (b + x), 1)


def _product(rng, n):
    x = rng.normal(size=n)
    y = rng.choice([0, 0.4, 2]) * x + rng.normal(size=n)
    priors = {"a": ("normal", rng.choice([0, 1]), 2), "b": ("normal", 0, 1)}
    return _written("normal(a*b*x, 1)"), priors, x, y, lambda y, x, a, b: _normal(y, a * b * x, 1)


def _mixture(rng, n):
    share, centre = rng.choice([0.5, 0.4, 0.2]), rng.choice([0, 6])
    y = centre + rng.choice([0.5, 2, 4]) * (rng.random(n) < share) + rng.normal(size=n)
    text = f"log({share}*exp(-(y - a)**2/2) + {1 - share}*exp(-(y - b)**2/2))"

    def row(y, x, a, b):
        return np.logaddexp(np.log(share) + _normal(y, a, 1), np.log(1 - share) + _normal(y, b, 1))

    return {"log_likelihood": text}, {"a": ("normal", 0, 5), "b": ("normal", 0, 5)}, np.zeros(n), y, row


def _wave(rng, n):
    x = rng.uniform(0, 6, n)
    y = rng.choice([0.5, 1, 2]) * np.sin(rng.uniform(0.5, 4) * x) + rng.normal(size=n)
    priors = {"a": ("normal", 0, 2), "w": ("uniform", 0.2, 5)}
    return _written("normal(a*sin(w*x), 1)"), priors, x, y, lambda y, x, a, w: _normal(y, a * np.sin(w * x), 1)


def _bend(rng, n):
    x = rng.uniform(0, 10, n)
    y = rng.choice([0.1, 0.5, 2]) * np.maximum(x - rng.uniform(3, 8), 0) + rng.normal(size=n)
    priors = {"b": ("normal", 0, 2), "knot": ("uniform", 0, 10)}
    text = "normal(b*maximum(x - knot, 0), 1)"
    return _written(text), priors, x, y, lambda y, x, b, knot: _normal(y, b * np.maximum(x - knot, 0), 1)


def _censored(rng, n):
    times, end = rng.weibull(rng.choice([0.7, 1.5, 3]), n), rng.choice([0.2, 0.6, 2])
    text = "x*(log(k/s) + (k - 1)*log(y/s)) - (y/s)**k"

    def row(y, x, k, s):
        return x * (np.log(k / s) + (k - 1) * np.log(y / s)) - (y / s) ** k

    priors = {"k": ("lognormal", 0, 1), "s": ("lognormal", 0, 1.5)}
    return {"log_likelihood": text}, priors, 1.0 * (times < end), np.minimum(times, end), row


def _zeros(rng, n):
    y = rng.poisson(rng.choice([0.3, 1, 4]), n) * (rng.random(n) > rng.choice([0, 0.3, 0.7]))
    text = "where(y == 0, log(p + (1 - p)*exp(-m)), log(1 - p) + y*log(m) - m)"

    def row(y, x, p, m):
        return np.log1p(-p) + y * np.log(m) - m if y else np.log(p + (1 - p) * np.exp(-m))

    return {"log_likelihood": text}, {"p": ("uniform", 0, 1), "m": ("lognormal", 0, 1.5)}, np.zeros(n), y, row


def _guessing(rng, n):
    x = rng.normal(size=n).round(1)
    y = rng.random(n) < 0.25 + 0.75 * special.expit(rng.choice([0.5, 2, 4]) * x)

    def row(y, x, a, b):
        p = 0.25 + 0.75 * special.expit(a + b * x)
        return np.log(p if y else 0.75 * special.expit(-a - b * x))

    priors = {"a": ("normal", 0, 5), "b": ("normal", 0, rng.choice([3, 10]))}
    return _written("bernoulli(0.25 + 0.75*logistic(a + b*x))"), priors, x, y, row


def _cauchy(rng, n):
    n = max(n // 8, 3)
    y = rng.standard_cauchy(n) + rng.choice([0, 8]) * (np.arange(n) % 2)
    priors = {"m": ("normal", 0, 10), "s": ("lognormal", 0, rng.choice([0.3, 1]))}
    return _written("cauchy(m, s)"), priors, np.zeros(n), y, lambda y, x, m, s: -np.log(s + (y - m) ** 2 / s)


def _decay(rng, n):
    x = np.resize([0.5, 1, 2, 4, 8], n)
    y = 3 * (np.exp(-0.3 * x) + np.exp(-rng.choice([0.35, 1, 4]) * x)) + rng.normal(size=n)
    priors = {"fast": ("lognormal", rng.choice([0, 1]), 1.5), "slow": ("lognormal", -1, 1.5)}
    text = "normal(3*exp(-fast*x) + 3*exp(-slow*x), 1)"
    return _written(text), priors, x, y, lambda y, x, a, b: _normal(y, 3 * np.exp(-a * x) + 3 * np.exp(-b * x), 1)


KINDS = (_emax, _product, _mixture, _wave, _bend, _censored, _zeros, _guessing, _cauchy, _decay)


def case(number, seed=SEED):
    rng = np.random.default_rng([seed, number])
    options, priors, x, y, row = KINDS[number % len(KINDS)](rng, int(rng.choice([10, 30, 100])))
    return Case(options, priors, pd.DataFrame({"x": x, "y": y.astype(float)}), row)


def answer(own):
    found, change = own.limits()
    return {"limits": found.round(6).tolist(), "change": round(change, 4), "checksum": float(own.frame.y.sum())}


def stored():
    return json.loads(FILE.read_text(encoding="utf-8"))


if __name__ == "__main__":
    FILE.write_text("[\n" + ",\n".join(json.dumps(answer(case(k))) for k in range(COUNT)) + "\n]\n", encoding="utf-8")
