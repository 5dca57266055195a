"""How far one replicate's answers lie from PyMC's, beside the Monte Carlo error of both."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from study.errors import StudyError
from study.estimands.estimand import Estimand
from study.inference.fits import Fits
from study.jit.vectors import Floats
from study.plan.grid import Cell
from study.plan.plan import Plan
from study.report.labels import point_names
from study.streams import generator, stream_key

STATISTICS = ("lower", "estimate", "upper")
REPEATS = 40  # of a fit, or of halving its chains, to find its Monte Carlo error

_BATCHES = 64


def _quantities(estimand: Estimand) -> list[str]:
    return [f"{estimand.name}({point})" if point else estimand.name for point in point_names(estimand.coords)]


def _halves(fits: Fits, key: int) -> list[Fits]:
    """Chains with a random half of their batches left out. Such halves vary as much as whole runs would."""
    rng, size = generator(key, 0), fits.weights.size // _BATCHES
    masks = (rng.permutation(np.arange(_BATCHES) % 2).repeat(size) for _ in range(REPEATS))
    return [replace(fits, weights=2 * fits.weights * mask) for mask in masks]


def compare(
    plan: Plan, cell: Cell, method: str, replicate: int, stored: Mapping[str, Mapping[str, Floats]], draws: int
) -> pd.DataFrame:
    """A row for each parameter or quantity and statistic, with its `gap` and `error` in PyMC's posterior SDs.

    `stored` holds the run's statistics of each estimand. Raises a StudyError if either fit fails.
    """
    fitted = plan.refit(cell, method, replicate)
    regression = fitted.method
    key = stream_key(plan.spec.seed, "audit")
    check = regression.with_engine(engine="pymc", draws=draws).solve(fitted.sample, key, fitted.replicates)
    for fits, who in ((fitted.fits, "the method"), (check, "PyMC")):
        if not fits.ok[0]:
            raise StudyError(f"{who} gave no answer: {fits.records['reason'][0]}")
    estimands = {name: plan.bound_cell(cell).estimands[name] for name in stored}
    options = (plan.spec.level, regression.options.estimate, regression.options.interval)

    def summarise(fits: Fits, stream: int) -> Floats:
        """(statistics and then the SD, quantities)."""
        parts = [
            fits.summarise(fits.draws, *options),
            *replace(fitted, fits=fits, key=key + stream).answer(estimands).estimates.values(),
        ]
        return np.array([np.concatenate([part[name][0] for part in parts]) for name in (*STATISTICS, "sd")])

    def variance(fits: Fits) -> Floats:
        if fits.records["chains"][0] > 0:
            return np.var([summarise(half, 0) for half in _halves(fits, key)], axis=0, ddof=1)[:-1]
        again = (regression.solve(fitted.sample, key + k, fitted.replicates) for k in range(1, REPEATS + 1))
        return np.var([summarise(each, k) for k, each in enumerate(again) if each.ok[0]], axis=0, ddof=1)[:-1]

    parameters, reference = fitted.fits.summarise(fitted.fits.draws, *options), summarise(check, 0)
    values = np.array([np.concatenate([parameters[s][0], *(each[s] for each in stored.values())]) for s in STATISTICS])
    moves = reference[-1] > 1e-12 * abs(reference[1])
    sd = np.where(moves, reference[-1], np.inf)
    errors = np.sqrt(variance(fitted.fits) + variance(check)) / sd
    # Each error is itself noisy, so none is taken to be smaller than is usual for its statistic.
    errors = np.maximum(errors, np.sqrt(np.median(errors[:, moves] ** 2, axis=1, keepdims=True)))
    names = [*fitted.sample.model.names, *(name for each in estimands.values() for name in _quantities(each))]
    columns = {"value": values, "pymc": reference[:-1], "gap": (values - reference[:-1]) / sd, "error": errors}
    table = {"quantity": np.tile(names, len(STATISTICS)), "statistic": np.repeat(STATISTICS, len(names))}
    return pd.DataFrame(table | {name: column.ravel() for name, column in columns.items()})
