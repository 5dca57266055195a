"""Written models and the compiled ordinal ones: a whole replicate, beside nutpie's fit of the same model in PyMC."""

import warnings

import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt

import study
from benchmarks import nutpie_peer
from benchmarks.timing import header, milliseconds, replicate_seconds, row, times

WIDE = "normal(0, 5)"
CUTS = [-2.5, -1.5, -0.5, 0.5, 1.5, 2.5]


def _line(rows):
    return pm.Normal("intercept", 0, 5) + pm.Normal("b", 0, 5) * rows.X.to_numpy()


def _emax(rows):
    dose = rows.X.to_numpy()
    mean = pm.Normal("intercept", 0, 5) + pm.Normal("b", 0, 5) * dose / (pm.LogNormal("shape", 3, 1) + dose)
    pm.Normal("Y", mean, pm.HalfNormal("sigma", 2), observed=rows.Y)


def _weibull(rows):
    shape = pm.LogNormal("shape", 0, 1)
    log_hazard = shape * (np.log(rows.Y.to_numpy()) - _line(rows))
    pm.Potential("Y", ((rows.Y.to_numpy() < 1.5) * (pt.log(shape) + log_hazard) - pt.exp(log_hazard)).sum())


# By name: n, the process's X and Y, the method, and the peer. The unknowns are a, b and those with a prior here.
WRITTEN = {
    "Emax curve": (
        100,
        ("choice([0, 10, 25, 50, 100, 200])", "normal(1 + 8*X/(20 + X), 2)"),
        {"likelihood": {"Y": "normal(a + b*X/(k + X), s)"}, "priors": {"k": "lognormal(3, 1)", "s": "half_normal(2)"}},
        _emax,
    ),
    "Censored Weibull": (
        300,
        ("normal(0, 1)", "minimum(weibull(1.5, exp(0.4*X)), 1.5)"),
        {
            "log_likelihood": "(Y < 1.5)*(log(k) + k*(log(Y) - a - b*X)) - exp(k*(log(Y) - a - b*X))",
            "priors": {"k": "lognormal(0, 1)"},
        },
        _weibull,
    ),
    "Zero-inflated Poisson": (
        300,
        ("normal(0, 1)", "poisson(exp(1 + 0.4*X)) * bernoulli(0.7)"),
        {
            "log_likelihood": "where(Y == 0, log(1 - p + p*exp(-exp(a + b*X))), log(p) + Y*(a + b*X) - exp(a + b*X))",
            "priors": {"p": "uniform(0, 1)"},
        },
        lambda rows: pm.ZeroInflatedPoisson("Y", pm.Uniform("phi", 0, 1), pt.exp(_line(rows)), observed=rows.Y),
    ),
    "Student regression": (
        200,
        ("normal(0, 1)", "student_t(4, 0.5*X, 1)"),
        {"likelihood": {"Y": "student_t(4, a + b*X, s)"}, "priors": {"s": "half_normal(2)"}},
        lambda rows: pm.StudentT("Y", nu=4, mu=_line(rows), sigma=pm.HalfNormal("sigma", 2), observed=rows.Y),
    ),
    "Logistic with guessing": (
        300,
        ("normal(0, 1)", "bernoulli(0.25 + 0.75*logistic(1.5*X))"),
        {"likelihood": {"Y": "bernoulli(0.25 + 0.75*logistic(a + b*X))"}, "priors": {}},
        lambda rows: pm.Bernoulli("Y", 0.25 + 0.75 * pt.sigmoid(_line(rows)), observed=rows.Y),
    ),
}


def _ordinal_peer(kind, rows):
    x, y, k = rows[["X", "Z", "W"]].to_numpy(), rows.Y.to_numpy().astype(int) - 1, len(CUTS)
    x, every = x - x.mean(axis=0), np.arange(len(rows))
    if kind == "categorical":
        eta = pm.Normal("intercept", 0, 5, shape=k) + x @ pm.Normal("b", 0, 2.5, shape=(3, k))
        return pt.special.log_softmax(pt.concatenate([np.zeros((y.size, 1)), eta], axis=1), axis=1)[every, y]
    order = {"transform": pm.distributions.transforms.ordered} if kind in ("scale", "cs") else {}
    cuts = pm.Normal("cuts", 0, 5, shape=k, initval=np.array(CUTS), **order)
    b = pm.Normal("b", 0, 2.5, shape={"scale": 4, "cs": 2 + k}.get(kind, 3))
    if kind in ("adjacent", "sequential"):
        t = cuts - (x @ b)[:, None]
        if kind == "sequential":
            return -(pt.softplus(t) * (np.arange(k) < y[:, None]) + pt.softplus(-t) * (np.arange(k) == y[:, None]))
        eta = pt.concatenate([np.zeros((y.size, 1)), -pt.cumsum(t, axis=1)], axis=1)
        return pt.special.log_softmax(eta, axis=1)[every, y]
    ends = [np.minimum(y, k - 1), np.maximum(y - 1, 0)]
    if kind == "scale":
        high, low = ((cuts[j] - x @ b[:3]) * pt.exp(-b[3] * x[:, 1]) for j in ends)
    else:
        high, low = (cuts[j] - x[:, [0, 2]] @ b[:2] - b[2:][j] * x[:, 1] for j in ends)
    return pt.log(pt.switch(y < k, pt.sigmoid(high), 1) - pt.switch(y > 0, pt.sigmoid(low), 0))


ORDINAL = {
    "scale": {"formula": ["Y ~ X + Z + W", "scale ~ Z"], "family": "ordinal"},
    "cs": {"formula": "Y ~ X + cs(Z) + W", "family": "ordinal"},
    **{name: {"formula": "Y ~ X + Z + W", "family": name} for name in ("adjacent", "sequential", "categorical")},
}


def written_spec(name):
    n, (x, y), method, _ = WRITTEN[name]
    method = method | {"priors": {"a": WIDE, "b": WIDE} | method["priors"]}
    estimands = {"b": {"parameter": "b", "null": 0}}
    return {"variables": {"X": x, "Y": y}, "grid": {"n": [n]}, "methods": {"m": method}, "estimands": estimands}


def ordinal_spec(name, **options):
    variables = {"X": "normal(0, 1)", "Z": "bernoulli(0.5)", "W": "normal(0, 1)"}
    return {
        "variables": variables | {"Y": f"ordinal(0.7*X - 0.3*Z + 0.2*W, {CUTS})"},
        "grid": {"n": [1000]},
        "methods": {"m": ORDINAL[name] | options},
        "estimands": {"mean": {"mean": "Y", "at": {"X": [-1, 1], "Z": 1, "W": 0}}},
    }


def _beside_nutpie(name, spec, build):
    with pm.Model() as model, warnings.catch_warnings(action="ignore"):
        build(study.simulate(spec))
        compiled = nutpie.compile_pymc_model(model, jitter_rvs=set())
    (ours, failed), peer = replicate_seconds(spec), nutpie_peer.seconds(compiled)
    row(name, spec["grid"]["n"][0], milliseconds(ours), milliseconds(peer), times(peer / ours), f"{failed:.1%}")


def main():
    header("Model", "n", "Replicate, ms", "nutpie, ms", "Ratio", "Failed")
    for name, (*_, build) in WRITTEN.items():
        _beside_nutpie(name, written_spec(name), build)
    for name in ORDINAL:
        _beside_nutpie(
            name, ordinal_spec(name), lambda rows, name=name: pm.Potential("Y", _ordinal_peer(name, rows).sum())
        )
