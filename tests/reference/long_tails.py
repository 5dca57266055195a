"""Small data sets whose posteriors have long tails or plateaus, with their limits by quadrature.

The likelihoods and priors are written out here, and use nothing of `study`. `python -m tests.reference.long_tails`
stores the answers for the usual seed in `long_tails.json`, which takes about five minutes.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tests.reference import quadrature

FILE = Path(__file__).with_suffix(".json")
SEED, COUNT = 1, 500

_CDFS = {"logit": special.expit, "probit": special.ndtr, "cloglog": lambda eta: -np.expm1(-np.exp(eta))}


class Case(NamedTuple):
    """`names` are the parameters in the order of `axes` and of the arguments of `log_density`."""

    formula: str
    frame: pd.DataFrame
    options: dict
    names: list[str]
    axes: list[quadrature.Axis]
    log_density: Callable

    def limits(self):
        return quadrature.limits(self.log_density, self.axes)


class Prior(NamedTuple):
    text: str
    log_density: Callable
    reach: float  # it has under a millionth of its mass beyond


def normal(scale):
    return Prior(f"normal(0, {scale})", lambda x: -0.5 * (x / scale) ** 2, 12 * scale)


def student(df, scale):
    text = f"cauchy(0, {scale})" if df == 1 else f"student_t({df}, 0, {scale})"
    return Prior(text, lambda x: -(df + 1) / 2 * np.log1p((x / scale) ** 2 / df), scale * 2e6 ** (1 / df) * 2)


def exponential(rate):
    return Prior(f"exponential({rate})", lambda x: -rate * x, 100 / rate)


def lognormal(mean, sd):
    return Prior(f"lognormal({mean}, {sd})", lambda x: -0.5 * ((np.log(x) - mean) / sd) ** 2 - np.log(x), 1e6)


def _cells(frame, columns, *sums):
    """The distinct rows of `columns`, each followed by the totals of `sums`."""
    return frame.assign(rows=1).groupby(columns)[list(sums)].sum().reset_index().to_numpy(float)


def rate_case(frame, link, recorded, slope, intercept):
    """y successes in m trials. A true outcome j is recorded as k with the chance recorded[j][k]."""
    columns = [name for name in frame if name.startswith("x")]
    matrix = np.eye(2) if recorded is None else np.array(recorded)
    matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
    cells = _cells(frame, columns, "y", "m")

    def log_density(*theta):
        total = sum(slope.log_density(b) for b in theta[:-1]) + intercept.log_density(theta[-1])
        for *x, y, m in cells:
            eta = sum(b * value for b, value in zip(theta, x, strict=False)) + theta[-1]
            p = _CDFS[link](eta)
            no, yes = ((1 - p) * matrix[0, k] + p * matrix[1, k] for k in (0, 1))
            total = total + (y * np.log(yes / (yes + no)) if y else 0)
            total = total + ((m - y) * np.log(no / (yes + no)) if m > y else 0)
        return total

    options = {"family": "bernoulli"} if (frame.m == 1).all() else {"family": "binomial", "trials": "m"}
    options |= {"link": link, "recorded": recorded, "priors": {"b": slope.text, "intercept": intercept.text}}
    axes = [quadrature.line(slope.reach)] * len(columns) + [quadrature.line(intercept.reach)]
    return Case("y ~ " + " + ".join(columns), frame, options, [*columns, "Intercept"], axes, log_density)


def ordinal_case(frame, link, recorded, slope, cuts):
    """Three categories, from 0."""
    matrix = np.eye(3) if recorded is None else np.array(recorded)
    matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
    counts = pd.crosstab(frame.x, frame.y)

    def log_density(b, first, second):
        total = slope.log_density(b) + cuts.log_density(first) + cuts.log_density(second)
        for x, row in zip(counts.index, counts.to_numpy(), strict=True):
            low, high = _CDFS[link](first - b * x), _CDFS[link](second - b * x)
            seen = [
                low * (chances[0] - chances[1]) + chances[2] + high * (chances[1] - chances[2]) for chances in matrix.T
            ]
            whole = sum(seen)
            for y, count in zip(counts.columns, row, strict=True):
                total = total + (count * np.log(seen[y] / whole) if count else 0)
        return total

    options = {"family": "ordinal", "categories": [0, 1, 2], "link": link, "recorded": recorded}
    options |= {"priors": {"b": slope.text, "cuts": cuts.text}}
    axes = [quadrature.line(slope.reach), quadrature.line(cuts.reach), quadrature.above_last(1e-6, 2 * cuts.reach)]
    return Case("y ~ x", frame, options, ["x", "cut[1]", "cut[2]"], axes, log_density)


def gaussian_case(frame, slope, intercept, sigma):
    """With a log link."""
    cells = _cells(frame, ["x"], "y", "rows")
    within = ((frame.y - frame.groupby("x").y.transform("mean")) ** 2).sum()

    def log_density(b, a, s):
        squares = within + sum(rows * (y / rows - np.exp(a + b * x)) ** 2 for x, y, rows in cells)
        priors = slope.log_density(b) + intercept.log_density(a) + sigma.log_density(s)
        return priors - len(frame) * np.log(s) - squares / (2 * s * s)

    options = {"link": "log", "priors": {"b": slope.text, "intercept": intercept.text, "sigma": sigma.text}}
    axes = [quadrature.line(slope.reach), quadrature.line(intercept.reach), quadrature.positive(1e-4, sigma.reach)]
    return Case("y ~ x", frame, options, ["x", "Intercept", "sigma"], axes, log_density)


def count_case(frame, slope, intercept, shape=None):
    """Poisson or, with a prior for its shape, negative binomial."""
    cells, values = _cells(frame, ["x"], "y", "rows"), _cells(frame, ["y"], "rows")

    def poisson(b, a):
        terms = (y * (a + b * x) - rows * np.exp(a + b * x) for x, y, rows in cells)
        return slope.log_density(b) + intercept.log_density(a) + sum(terms)

    def negative_binomial(k, b, a):
        total = sum(rows * (special.gammaln(y + k) - special.gammaln(k)) for y, rows in values)
        total = total + shape.log_density(k) + slope.log_density(b) + intercept.log_density(a)
        for x, y, rows in cells:
            odds = a + (b * x - np.log(k))
            total = total + y * odds - (y + rows * k) * np.logaddexp(0, odds)
        return total

    priors = {"b": slope.text, "intercept": intercept.text}
    axes = [quadrature.line(slope.reach), quadrature.line(intercept.reach)]
    if shape is None:
        return Case("y ~ x", frame, {"family": "poisson", "priors": priors}, ["x", "Intercept"], axes, poisson)
    options = {"family": "negative_binomial", "priors": priors | {"shape": shape.text}}
    axes = [quadrature.positive(1e-6, shape.reach), *axes]
    return Case("y ~ x", frame, options, ["shape", "x", "Intercept"], axes, negative_binomial)


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _prior(rng):
    return _pick(rng, normal(2.5), normal(2.5), normal(10), normal(10), normal(30), student(3, 2.5), student(1, 2.5))


def _size(rng, least, most):
    return round(np.exp(rng.uniform(np.log(least), np.log(most))))


def _predictor(rng, n):
    """Centred, so that the priors apply to the parameters as reported. Many rows share few values."""
    kind = _pick(rng, "normal", "normal", "skewed", "binary")
    if kind == "binary":
        x = rng.permutation(np.arange(n) < max(2, rng.uniform(0.02, 0.5) * n)) * 1.0
    else:
        x = rng.normal(size=n) if kind == "normal" else rng.lognormal(0, 0.7, n)
        x = x if n <= 20 else np.clip(np.round(x), -2, 4)
    return x - x.mean()


def _linear_predictor(rng, x):
    return rng.uniform(-2.5, 2) + _pick(rng, -1, 1) * _pick(rng, 0.3, 1, 1, 2, 3) * x


def _misread(rng):
    false_positive, false_negative = _pick(rng, 0.02, 0.05, 0.1, 0.2), _pick(rng, 0.0, 0.05, 0.1, 0.3)
    return [[1 - false_positive, false_positive], [false_negative, 1 - false_negative]]


def _rates(rng, n, recorded, trials=1, predictors=1, steepness=1):
    frame = pd.DataFrame({"x": _predictor(rng, n), "m": trials})
    link, eta = _pick(rng, *_CDFS), _linear_predictor(rng, frame.x.to_numpy())
    if predictors == 2:
        treated = rng.permutation(np.arange(n) < 0.4 * n)
        frame["x2"] = treated - treated.mean()
        eta += rng.normal(0, 1.5) * treated
    p = _CDFS[link](np.minimum(steepness * eta, 30))
    if recorded is not None:
        seen = np.c_[1 - p, p] @ (np.diag(recorded) if np.ndim(recorded) == 1 else recorded)
        p = seen[:, 1] / seen.sum(axis=1)
    return rate_case(frame.assign(y=rng.binomial(trials, p)), link, recorded, _prior(rng), _prior(rng))


def _votes(rng, n, recorded, steepness=1):
    x, link = _predictor(rng, n), _pick(rng, *_CDFS)
    cuts = np.array([-0.5, 0.5]) * rng.uniform(0.5, 3)
    below = _CDFS[link](np.minimum(steepness * (cuts - _linear_predictor(rng, x)[:, None]), 30))
    seen = np.diff(below, prepend=0, append=1)
    if recorded is not None:
        seen = seen @ (np.diag(recorded) if np.ndim(recorded) == 1 else recorded)
    y = rng.multinomial(1, seen / seen.sum(axis=1, keepdims=True)).argmax(axis=1)
    return ordinal_case(pd.DataFrame({"x": x, "y": y}), link, recorded, _prior(rng), _prior(rng))


def _misread_votes(rng):
    near, far = _pick(rng, 0.05, 0.1, 0.2), _pick(rng, 0.0, 0.02, 0.05)
    matrix = [[1 - near - far, near, far], [near, 1 - 2 * near, near], [far, near, 1 - near - far]]
    return _votes(rng, _size(rng, 10, 3000), matrix)


def _growth(rng):
    x = _predictor(rng, _size(rng, 6, _pick(rng, 20, 300)))
    y = rng.normal(np.exp(rng.uniform(-1.5, 1) + rng.uniform(-1, 1) * x), _pick(rng, 0.5, 1, 2))
    sigma = _pick(rng, exponential(0.7), lognormal(0, 1))
    return gaussian_case(pd.DataFrame({"x": x, "y": y}), _prior(rng), _prior(rng), sigma)


def _counts(rng, shape=None):
    x = _predictor(rng, _size(rng, 6, 300))
    mean = np.exp(np.minimum(rng.uniform(-3, 1) + rng.uniform(-1.5, 1.5) * x, 4))
    y = rng.poisson(mean if shape is None else mean * rng.gamma(1.5, 1 / 1.5, x.size))
    return count_case(pd.DataFrame({"x": x, "y": y}), _prior(rng), _prior(rng), shape)


KINDS = {
    "misread": lambda rng: _rates(rng, _size(rng, 10, 3000), _misread(rng)),
    "misread, many rows": lambda rng: _rates(rng, _size(rng, 100, 3000), _misread(rng)),
    "misread trials": lambda rng: _rates(rng, _size(rng, 6, 200), _misread(rng), trials=_pick(rng, 3, 10, 30)),
    "misread, two predictors": lambda rng: _rates(rng, _size(rng, 30, 3000), _misread(rng), predictors=2),
    "misread votes": _misread_votes,
    "selected": lambda rng: _pick(
        rng,
        lambda: _rates(rng, _size(rng, 6, 1000), [_pick(rng, 0.02, 0.2), 0.9]),
        lambda: _votes(rng, _size(rng, 6, 1000), rng.permutation([0.9, 0.5, _pick(rng, 0.02, 0.2)]).tolist()),
    )(),
    "gaussian, log link": _growth,
    "poisson": _counts,
    "negative binomial": lambda rng: _counts(rng, _pick(rng, lognormal(1, 1.5), exponential(0.5))),
    "separated": lambda rng: _pick(
        rng,
        lambda: _rates(rng, _size(rng, 6, 1000), None, predictors=_pick(rng, 1, 2), steepness=5),
        lambda: _votes(rng, _size(rng, 6, 300), None, steepness=5),
    )(),
}


def kind(number):
    return list(KINDS)[number % len(KINDS)]


def case(number, seed=SEED):
    return KINDS[kind(number)](np.random.default_rng([seed, number]))


def checksum(own):
    """Of the data and of the density, so that a stored answer cannot outlive its case."""
    point = np.arange(1.0, len(own.axes) + 1) / 10
    return float(own.log_density(*point))


def answer(own):
    found, change = own.limits()
    return {
        "checksum": checksum(own),
        "change": round(change, 4),
        "limits": [[float(f"{x:.5g}") for x in row] for row in found],
    }


def gaps(own, limits, fits):
    """Each fit's lower and upper limits less those of quadrature, in SDs (fits, 2d); NaN where it failed."""
    order = [name for name in ("Intercept", "x", "x2", "cut[1]", "cut[2]", "sigma", "shape") if name in own.names]
    columns = [order.index(name) for name in own.names]
    found, (lower, upper, sd) = fits.summarise(fits.draws), np.array(limits)
    return np.hstack([(found["lower"][:, columns] - lower) / sd, (found["upper"][:, columns] - upper) / sd])


def stored():
    return json.loads(FILE.read_text())


if __name__ == "__main__":
    FILE.write_text("[\n" + ",\n".join(json.dumps(answer(case(number))) for number in range(COUNT)) + "\n]\n")
