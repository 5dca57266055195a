"""The peer of selection and of estimands: the main study in plain NumPy, with p predictors as `specs.thermal` has."""

import numpy as np
from scipy.special import expit

CUTS, RESPONSE = np.array([4.45, 5.65, 7.45, 9.85, 11.65, 12.85]), np.array([0.9, 0.8, 0.3, 0.2, 0.3, 0.8, 0.9])
RNG = np.random.default_rng(1)


def rows(size, p):
    """The predictors, then the vote from 0."""
    female, temperature, others = RNG.random(size) < 0.5, RNG.normal(23, 2, size), RNG.normal(size=(p - 3, size))
    clothing = RNG.lognormal(0.25 + 0.03 * female - 0.04 * temperature, 0.15)
    eta = 0.37 * temperature + 0.88 * clothing - 0.16 * female + 0.1 * others.sum(axis=0)
    vote = np.searchsorted(CUTS, eta + RNG.logistic(size=size))
    return np.array([female, temperature, clothing, *others, vote])[:, (clothing > 0.3) & (clothing < 2)]


def random(n, p):
    return lambda: rows(n + 1, p)


def weighted(n, p):
    def job():
        own = rows(int(2.9 * n) + 30, p)
        return own[:, 0.9 * RNG.random(own.shape[1]) < RESPONSE[own[-1].astype(int)]][:, :n]

    return job


def quota(n, p):
    def job():
        own = rows(int(1.1 * n) + 30, p)
        return np.hstack([own[:, own[0] == sex][:, : n // 2] for sex in (0, 1)])

    return job


def finite(n, p):
    population = rows(1_000_000, p)
    chances = RESPONSE[population[-1].astype(int)]
    chances /= chances.sum()
    return lambda: population[:, RNG.choice(chances.size, n, replace=False, p=chances)]


def _given_draws(p):
    """What gives P(V > k) as (rows, 6, 1000) for rows (p, rows), from 1,000 draws."""
    slopes, cuts = (
        RNG.normal(np.r_[-0.16, 0.37, 0.88, [0.1] * (p - 3)], 0.01, (1000, p)),
        RNG.normal(CUTS, 0.1, (1000, 6)),
    )
    return lambda x: expit((slopes @ x).T[:, None] - cuts.T)


def _limits(values):
    return np.quantile(values, [0.025, 0.5, 0.975], axis=-1)


def _curve(p, summary):
    above, points = _given_draws(p), np.zeros((p, 281))
    points[1], points[2] = np.linspace(16, 30, 281), 0.5
    return lambda: _limits(summary(above(points)))


def mean_curve(n, p):
    return _curve(p, lambda above: above.sum(axis=1))


def probability_curves(n, p):
    return _curve(p, lambda above: np.diff(above, axis=1, prepend=1, append=0))


def mean_over_rows(n, p):
    above, parts = _given_draws(p), np.array_split(rows(n, p)[:-1], n // 30, axis=1)
    return lambda: _limits(sum(above(x).sum(axis=(0, 1)) for x in parts) / n)
