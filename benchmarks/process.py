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


def main():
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
    }
    header("Sample", "n", "Ours, µs", "NumPy, µs", "Ratio")
    for name, (definition, scheme, peer) in cases.items():
        for n in (30, 1000):
            process = Process(Definition(parameters={"cuts": CUTS, "response": RESPONSE}, **definition))
            sampler, size = Sampler(process, n, **scheme), 50_000 // n
            blocks = (np.arange(first, first + size) for first in count(0, size))
            ours = best_seconds(lambda: sampler.sample(next(blocks)), 0.3) / size  # noqa: B023
            theirs = best_seconds(lambda: peer(n), 0.1)  # noqa: B023
            row(name, f"{n:,}", f"{1e6 * ours:,.1f}", f"{1e6 * theirs:,.1f}", times(theirs / ours))
