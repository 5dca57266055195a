"""A whole replicate with a user's PyMC model, which is built anew each time, beside nutpie's fit of a compiled one."""

import warnings

import numpy as np
import nutpie
import pandas as pd
import pymc as pm

from benchmarks import nutpie_peer
from benchmarks.timing import header, milliseconds, replicate_seconds, row, times
from study.inference.options import EngineOptions
from study.pymc.user_target import climb_model

N = 200


def robust(data):
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 10) + pm.Normal("b", 0, 5) * data["X"].to_numpy()
        pm.StudentT("Y", nu=4, mu=mean, sigma=pm.HalfNormal("sigma", 5), observed=data["Y"].to_numpy())
    return model


def logistic(data):
    with pm.Model() as model:
        slopes = pm.Normal("b", 0, 1, shape=2)
        eta = pm.Normal("intercept", 0, 2.5) + data[["X", "dose"]].to_numpy() / [1, 50] @ slopes
        pm.Deterministic("first", slopes[0])
        pm.Bernoulli("Y", logit_p=eta, observed=data["Y"].to_numpy() > 3)
    return model


def emax(data):
    dose = data["dose"].to_numpy()
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 10) + pm.Normal("b", 0, 10) * dose / (pm.LogNormal("shape", 3, 1) + dose)
        pm.Normal("Y", mean, pm.HalfNormal("sigma", 2), observed=data["Y"].to_numpy())
    return model


def spec(function):
    name = "first" if function is logistic else "b"
    return {
        "variables": {"X": "normal(0, 1)", "dose": "uniform(0, 100)", "Y": "normal(0.5*X + 5*dose/(20 + dose), 1)"},
        "grid": {"n": [N]},
        "methods": {"own": {"model": function}},
        "estimands": {name: {"truth": 0.5}},
    }


def largest_gap(model, compiled):
    """Between our 95% limits of the parameters and those of 40,000 draws by nutpie, in posterior SDs."""
    names = [each.name for each in model.free_RVs]
    ours, _ = climb_model(model, lambda draws: {name: draws[name] for name in names}, EngineOptions(), 1, 0)
    long = nutpie.sample(compiled, draws=40_000, chains=1, seed=1, progress_bar=False).posterior
    pairs = [(ours[name], long[name].values[0]) for name in names]
    limits = [np.subtract(*(np.quantile(each, [0.025, 0.975], axis=0) for each in pair)) for pair in pairs]
    return max(np.max(abs(gap) / theirs.std(axis=0)) for gap, (_, theirs) in zip(limits, pairs, strict=True))


def main():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"X": rng.normal(size=N), "dose": rng.uniform(0, 100, N)})
    data["Y"] = rng.normal(0.5 * data["X"] + 5 * data["dose"] / (20 + data["dose"]))
    header(f"Model, n = {N}", "A replicate, ms", "nutpie's fit, ms", "Ratio", "Largest gap in a limit, SDs")
    for function in (robust, logistic, emax):
        ours, _ = replicate_seconds(spec(function))
        model = function(data)
        with warnings.catch_warnings(action="ignore"):
            compiled = nutpie.compile_pymc_model(model)
        peer = nutpie_peer.seconds(compiled)
        gap = largest_gap(model, compiled)
        row(function.__name__, milliseconds(ours), milliseconds(peer), times(peer / ours), f"{gap:.2f}")
