"""Blocks of replicates from DataFrames, for testing models and engines below the public interface."""

import numpy as np
import pandas as pd
from scipy.special import expit

from study.data.frames import from_frame
from study.data.table import Table
from study.inference.ladder import LADDER
from study.inference.options import EngineOptions
from study.methods.engines import solve
from study.methods.formula import check_settings
from study.regression.distributional.define import define_regression
from study.regression.families import FAMILIES
from study.regression.sample import prepare
from study.spec.options import cluster_of

CUTS = np.array([-1.5, -0.2, 0.6, 2.0])
WITH_KERNELS = {name: each for name, each in FAMILIES.items() if each.terms}  # the others are compiled from terms


def table_of(frames, levels=None):
    frames = [frames] if isinstance(frames, pd.DataFrame) else frames
    whole = pd.concat(frames, ignore_index=True)
    table = from_frame(whole, list(whole.columns))
    return Table(table.columns, {**table.levels, **(levels or {})}, np.cumsum([0, *map(len, frames)]))


def sample_of(formula, frames, levels=None, **options):
    table = table_of(frames, levels)
    return prepare(define_regression(formula, levels=table.levels, variables=list(table.columns), **options), table)


def fits_of(formula, frames, engine="auto", draws=1000, se=None, values=None, key=1, first=0, ladder=LADDER, **options):
    sample = sample_of(formula, frames, cluster=cluster_of(se), **options)
    settings = EngineOptions(engine, draws, 0.95, se, values)
    check_settings(sample.model, settings)
    return solve(sample, settings, key, first + np.arange(sample.replicates), ladder)


def summary_of(fits, r=0):
    return {name: values[r] for name, values in fits.summarise(fits.draws).items()}


def simulated(family, n, seed, groups=0, sd=0.8):
    """A frame with y, x, z (and g), and the options that its family needs."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"x": rng.normal(1, 1, n), "z": rng.integers(0, 2, n), "m": rng.integers(1, 9, n)})
    eta = 0.5 * frame.x.to_numpy() - 0.4 * frame.z.to_numpy() - 0.2
    if groups:
        frame["g"] = rng.integers(0, groups, n)
        eta += rng.normal(0, sd, groups)[frame.g]
    kind = "ordinal" if FAMILIES[family].is_polytomous else family
    frame["y"] = {
        "student": lambda: eta + rng.standard_t(2, n),
        "gamma": lambda: rng.gamma(3, np.exp(eta) / 3),
        "lognormal": lambda: rng.lognormal(eta, 0.7),
        "weibull": lambda: rng.weibull(1.5, n) * np.exp(eta),
        "cox": lambda: rng.exponential(np.exp(-eta)),
        "zero_inflated_poisson": lambda: rng.poisson(np.exp(eta + 1)) * (rng.random(n) > 0.3),
        "zero_inflated_negative_binomial": lambda: (
            rng.poisson(np.exp(eta + 2) * rng.gamma(2, 0.5, n)) * (rng.random(n) > 0.3)
        ),
        "ordinal": lambda: 1 + np.searchsorted(CUTS, eta + rng.logistic(size=n)),
        "gaussian": lambda: rng.normal(eta + 3, 0.7),
        "bernoulli": lambda: rng.binomial(1, expit(eta)),
        "binomial": lambda: rng.binomial(frame.m, expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(np.exp(eta + 1) * rng.gamma(2, 0.5, n)),
        "beta": lambda: rng.beta(8 * expit(eta), 8 * expit(-eta)),
    }[kind]()
    return frame, {"family": family} | {"ordinal": {"categories": [1, 2, 3, 4, 5]}, "binomial": {"trials": "m"}}.get(
        kind, {}
    )
