"""Compiled models with group terms, and R's fits of them by Laplace's method.

`python -m tests.reference.compiled_groups` stores those, and the limits of long runs of PyMC. It needs R with glmmTMB,
ordinal and jsonlite, as the `Rscript` on the path or RSCRIPT.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

import study
from study.fitted.bound_data import bind_keywords
from study.inference.chains.nutpie import NutsSettings

FILE = Path(__file__).with_suffix(".json")
CUTS = np.array([-1.2, 0, 1.2])

# A sequential model is a binary one of the steps that each row reaches.
SCRIPT = """
suppressMessages({library(glmmTMB); library(ordinal)})
steps <- function(d) {
  d <- do.call(rbind, lapply(1:3, function(k) cbind(d, k = factor(k, 1:3), on = 1 * (d$y > k))[d$y >= k, ]))
}
tmb <- function(...) {
  fit <- glmmTMB(..., control = glmmTMBControl(optCtrl = list(rel.tol = 1e-13, iter.max = 1e3, eval.max = 1e3)))
  c(coef(summary(fit))$cond["x", 1:2], logLik(fit), sqrt(VarCorr(fit)$cond$g[1]))
}
cumulative <- function(...) {
  fit <- do.call(clmm2, list(..., random = quote(g), data = d, Hess = TRUE, control = clmm2.control(grtol = 1e-9)))
  c(coef(fit)["x"], sqrt(vcov(fit)["x", "x"]), logLik(fit), fit$stDev)
}
d <- transform(read.csv(commandArgs(TRUE)[1]), g = factor(g), h = factor(h))
cat(format(suppressWarnings(eval(parse(text = commandArgs(TRUE)[2]))), digits = 12))
"""


class Case(NamedTuple):
    """`peer` gives, in R, the slope of x, its error, the log-likelihood and the SD of g's intercepts."""

    family: str
    formula: str
    peer: str | None = None
    censored: str | None = None

    @property
    def options(self):
        return {"family": self.family} | ({"censored": self.censored} if self.censored else {})

    def frame(self, n=480, groups=24, seed=0):
        rng = np.random.default_rng([seed, *self.formula.encode()])
        g, h, x, w = rng.integers(groups, size=n), rng.integers(8, size=n), rng.normal(size=n), rng.integers(2, size=n)
        eta = (0.5 + rng.normal(0, 0.4 * ("(x" in self.formula), groups)[g]) * x + rng.normal(0, 0.7, groups)[g]
        eta += rng.normal(0, 0.5 * ("h)" in self.formula), 8)[h]
        times, kept = np.exp(0.4 * w * (";" in self.formula)), rng.random(n) > 0.25
        steps = eta[:, None] - CUTS + np.outer(w * ("cs(" in self.formula), [0.4, 0, -0.4])
        y = {
            "gaussian": lambda: eta + times * rng.normal(size=n),
            "student": lambda: eta + rng.standard_t(4, n),
            "gamma": lambda: rng.gamma(3, np.exp(eta) / 3),
            "lognormal": lambda: rng.lognormal(eta, 0.6),
            "weibull": lambda: np.exp(eta) * rng.weibull(1.5, n),
            "zero_inflated_poisson": lambda: kept * rng.poisson(3 * np.exp(eta)),
            "zero_inflated_negative_binomial": lambda: kept * rng.poisson(rng.gamma(3, 2 * np.exp(eta))),
            "ordinal": lambda: 1 + (steps + (times * rng.logistic(size=n))[:, None] > 0).sum(axis=1),
            "sequential": lambda: 1 + (rng.random((n, 3)) < special.expit(steps)).cumprod(axis=1).sum(axis=1),
            "adjacent": lambda: 1 + (np.c_[0 * x, steps.cumsum(axis=1)] + rng.gumbel(size=(n, 4))).argmax(axis=1),
        }[self.family]()
        return pd.DataFrame({"y": np.minimum(y, 2) if self.censored else y, "x": x, "w": w, "g": g, "h": h})


ONE, TWO, SLOPE = "y ~ x + (1 | g)", "y ~ x + (1 | g) + (1 | h)", "y ~ x + (x | g)"
CASES = {
    "sigma": Case("gaussian", f"{TWO}; sigma ~ w", f"tmb({TWO}, d, dispformula = ~w)"),
    "student": Case("student", ONE, f"tmb({ONE}, d, t_family)"),
    "gamma": Case("gamma", SLOPE, f"tmb({SLOPE}, d, Gamma('log'))"),
    "lognormal": Case("lognormal", TWO, f"tmb(log(y) ~ {TWO[4:]}, d) - c(0, 0, sum(log(d$y)), 0)"),
    "zeros": Case("zero_inflated_poisson", f"{SLOPE}; zero ~ w", f"tmb({SLOPE}, d, poisson, ~w)"),
    "zeros and shape": Case("zero_inflated_negative_binomial", TWO, f"tmb({TWO}, d, nbinom2, ~1)"),
    "scale": Case("ordinal", f"{ONE}; scale ~ w"),
    "cs": Case("ordinal", f"{ONE} + cs(w)", "cumulative(factor(y) ~ x, nominal = ~w)"),
    "sequential": Case("sequential", TWO, f"tmb(on ~ k + {TWO[4:]}, steps(d), binomial)"),
    "adjacent": Case("adjacent", SLOPE),
    "censored": Case("weibull", ONE, censored="y == 2"),
}


def gaps_of(name):
    """How far the limits (2, d) of a fit with 1,000 draws lie from PyMC's, in posterior SDs."""
    case, stored = CASES[name], json.loads(FILE.read_text())[name]
    found = study.fit(case.formula, case.frame(160, 12), draws=1000, seed=0, **case.options).summary()
    return np.array([(found[side] - stored[side]) / stored["sd"] for side in ("lower", "upper")])


def _by_r(case):
    with tempfile.TemporaryDirectory() as folder:
        case.frame().to_csv(rows := Path(folder, "rows.csv"), index=False)
        (script := Path(folder, "fit.R")).write_text(SCRIPT)
        command = [os.environ.get("RSCRIPT", "Rscript"), script, rows, case.peer]
        return [float(word) for word in subprocess.check_output(command, text=True).split()]


def _by_pymc(case):
    from study.pymc.compiling import quietly
    from study.pymc.engine import chains_of

    with quietly():
        run = chains_of(bind_keywords(case.formula, case.frame(160, 12), case.options).sample)
        chains, divergences = run(NutsSettings(600, 0.95, 1, 1, True), 4000, 1)
    draws = chains.reshape(len(chains), -1)
    numbers = dict(zip(("lower", "upper"), np.quantile(draws, [0.025, 0.975], axis=1), strict=True))
    numbers["sd"] = draws.std(axis=1)
    return {name: values.round(5).tolist() for name, values in numbers.items()} | {"divergences": divergences}


if __name__ == "__main__":
    stored = json.loads(FILE.read_text()) if FILE.exists() else {}
    for name, case in CASES.items():
        if name not in stored:
            stored[name] = {"mle": case.peer and _by_r(case)} | _by_pymc(case)
            lines = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in stored.items())
            FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
