"""Generating and selecting one sample, beside the plain NumPy that a user would write for it."""

from itertools import count

import numpy as np
from scipy import special

from benchmarks.timing import best_seconds, header, row, times
from study.process.process import Definition, Process
from study.process.sampler import Sampler
from study.process.units import Units

CUTS = np.array([4.45, 5.65, 7.45, 9.85, 11.65, 12.85])
RESPONSE = np.array([0.9, 0.8, 0.3, 0.2, 0.3, 0.8, 0.9])
THERMAL = {
    "S": "categorical(male=0.5, female=0.5)",
    "T": "normal(23, 2)",
    "C": "lognormal(0.25 + 0.03*(S == 'female') - 0.04*T, 0.15, min=0.3, max=2)",
    "V": "ordinal(0.37*T + 0.88*C - 0.16*(S == 'female'), cuts)",
}
EXTREMES = {"weight": "lookup(V, response)"}
MILLION = 1_000_000
DECAYING = 0.5 ** abs(np.subtract.outer(np.arange(200), np.arange(200)))
ROOT = np.linalg.cholesky(DECAYING).T
rng = np.random.default_rng(0)


def thermal(n):
    """Clothing is clipped, which is cheaper than the truncation that we do."""
    s, t = rng.random(n) < 0.5, rng.normal(23, 2, n)
    c = rng.lognormal(0.25 + 0.03 * s - 0.04 * t, 0.15).clip(0.3, 2)
    return s, t, c, np.searchsorted(CUTS, 0.37 * t + 0.88 * c - 0.16 * s + rng.logistic(size=n))


def extremes(n):
    columns = thermal(3 * n + 30)
    kept = np.flatnonzero(0.9 * rng.random(3 * n + 30) < RESPONSE[columns[3]])[:n]
    return [column[kept] for column in columns]


def from_population(population):
    chances = RESPONSE[population[3]] / RESPONSE[population[3]].sum()

    def draw(n):
        chosen = rng.choice(MILLION, n, replace=False, p=chances)
        return [column[chosen] for column in population]

    return draw


def case_control(n):
    x = rng.normal(size=8 * n + 100)
    y = rng.random(x.size) < special.expit(x - 3)
    return x[np.concatenate([np.flatnonzero(y)[: n // 2], np.flatnonzero(~y)[: n // 2]])]


def visits(n):
    u, y = rng.normal(size=n), np.zeros((7, n))
    for visit in range(6):
        y[visit + 1] = 0.5 * y[visit] + u + rng.normal(size=n)
    return y[1:].T.ravel()


def shares(n):
    mean = special.expit(rng.normal(size=n))
    return rng.beta(10 * mean, 10 - 10 * mean)


def occupants(n):
    building = np.arange(n).repeat(2 + rng.poisson(8, n))
    effects = (rng.normal(size=n)[building] + rng.normal(size=building.size)).repeat(3)
    return building.repeat(3), np.arange(building.size).repeat(3), rng.normal(effects)


def items(n):
    effects = rng.normal(size=n)[:, None] + rng.normal(size=24)
    return np.arange(n).repeat(24), np.tile(np.arange(24), n), rng.normal(effects).ravel()


def predictors(n):
    x = rng.normal(size=(n, 200)) @ ROOT
    return x, rng.normal(x.sum(axis=1))


def main():
    outer, inner = Units(variables={"b": "normal(0, 1)"}), {"u": "normal(0, 1)"}
    nested = {"building": outer, "person": Units("3", None, inner, within="building", count="2 + poisson(8)")}
    crossed = {"subject": outer, "item": Units(None, None, inner, crossed="subject", count="24")}
    people = {"person": Units("6", None, {"u": "normal(0, 1)"})}
    cases = {
        "random": ({"variables": THERMAL}, {}, thermal),
        "weighted": ({"variables": THERMAL}, EXTREMES, extremes),
        "weighted, from a million": (
            {"variables": THERMAL, "size": MILLION},
            EXTREMES,
            from_population(thermal(MILLION)),
        ),
        "case-control": (
            {"variables": {"X": "normal(0, 1)", "Y": "bernoulli(logistic(X - 3))"}},
            {"by": "Y", "shares": "[0.5, 0.5]"},
            case_control,
        ),
        "six lagged visits": ({"variables": {"Y": "normal(0.5*lag(Y, 0) + u, 1)"}, "units": people}, {}, visits),
        "beta outcome": ({"variables": {"M": "logistic(normal(0, 1))", "Y": "beta(10*M, 10 - 10*M)"}}, {}, shares),
        "occupants in buildings": ({"variables": {"Y": "normal(b + u, 1)"}, "units": nested}, {}, occupants),
        "subjects by 24 items": ({"variables": {"Y": "normal(b + u, 1)"}, "units": crossed}, {}, items),
        "200 correlated predictors": (
            {"variables": {"X": "mvnormal(cor=R)", "Y": "normal(dot(X, 1), 1)"}},
            {},
            predictors,
        ),
    }
    header("Sample", "n", "Ours, µs", "NumPy, µs", "Ratio")
    for name, (definition, scheme, peer) in cases.items():
        for n in (30, 1000):
            process = Process(Definition(parameters={"cuts": CUTS, "response": RESPONSE, "R": DECAYING}, **definition))
            sampler = Sampler(process, n, **scheme)
            size = max(50_000 // (sampler.rows if len(process.units.tiers) > 1 else n), 1)
            blocks = (np.arange(first, first + size) for first in count(0, size))
            ours = best_seconds(lambda: sampler.sample(next(blocks)), 0.3) / size  # noqa: B023
            theirs = best_seconds(lambda: peer(n), 0.1)  # noqa: B023
            row(name, f"{n:,}", f"{1e6 * ours:,.1f}", f"{1e6 * theirs:,.1f}", times(theirs / ours))
