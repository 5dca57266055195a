"""How far one replicate's answers lie from PyMC's, beside the Monte Carlo error of both."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from study.engines.fits import Fits
from study.engines.solve import solve
from study.errors import StudyError
from study.estimands.estimand import Estimand
from study.estimands.estimator import Estimator
from study.models.design import level_name
from study.models.rows import Floats
from study.plan.grid import Cell
from study.plan.plan import Plan
from study.posterior.summary import GROUPS
from study.streams import stream_key

STATISTICS = ("lower", "estimate", "upper")


def _quantities(estimand: Estimand) -> list[str]:
    points = itertools.product(
        *([f"{dim} = {level_name(v)}" for v in values] for dim, values in estimand.coords.items())
    )
    return [f"{estimand.name}({', '.join(point)})" if point else estimand.name for point in points]


def _groups(fits: Fits) -> list[Fits]:
    """The independent runs of one fit's draws, each as a fit of its own."""
    parts = zip(np.split(fits.draws, GROUPS, axis=1), np.split(fits.weights, GROUPS), strict=True)
    return [Fits(np.ascontiguousarray(d), w / w.sum(), np.array([0, w.size]), fits.records) for d, w in parts]


def compare(
    plan: Plan, cell: Cell, method: str, replicate: int, stored: Mapping[str, Mapping[str, Floats]], draws: int
) -> pd.DataFrame:
    """A row for each parameter or quantity and statistic, with its `gap` and `error` in PyMC's posterior SDs.

    `stored` holds the run's own statistics of each estimand. Raises a StudyError if either fit fails.
    """
    own, key = plan.refit(cell, method, replicate), stream_key(plan.spec.seed, "audit")
    given, number = plan.spec.methods[method], np.array([replicate])
    settings = replace(plan.setting(cell).method(method).settings, engine="pymc", draws=draws)  # type: ignore[union-attr]
    check = solve(own.sample, settings, key, number)
    for fits, who in ((own.fits, "the method"), (check, "PyMC")):
        if not fits.ok[0]:
            raise StudyError(f"{who} gave no answer: {fits.records['reason'][0]}")
    estimands = [plan.setting(cell).estimands[name] for name in stored]
    options = (plan.spec.level, given.estimate, given.interval)
    estimator = Estimator(estimands, own.model, *options)

    def summarise(fits: Fits, stream: int) -> Floats:
        """(statistics and then the SD, quantities)."""
        parts = [
            fits.summarise(fits.draws, *options),
            *estimator.estimate(own.sample, fits, key + stream, number).values(),
        ]
        return np.array([np.concatenate([part[name][0] for part in parts]) for name in (*STATISTICS, "sd")])

    def variance(fits: Fits) -> Floats | float:
        if fits.records["engine"][0] == "grid":
            return 0.0
        return np.var([summarise(each, g)[:-1] for g, each in enumerate(_groups(fits), 1)], axis=0, ddof=1) / GROUPS

    parameters, reference = own.fits.summarise(own.fits.draws, *options), summarise(check, 0)
    values = np.array([np.concatenate([parameters[s][0], *(each[s] for each in stored.values())]) for s in STATISTICS])
    moves = reference[-1] > 1e-12 * abs(reference[1])
    sd = np.where(moves, reference[-1], np.inf)
    errors = np.sqrt(variance(own.fits) + variance(check)) / sd
    # Eight runs give a noisy error, so none is taken to be smaller than is usual for its statistic.
    errors = np.maximum(errors, np.sqrt(np.median(errors[:, moves] ** 2, axis=1, keepdims=True)))
    names = [*own.model.names, *(name for each in estimands for name in _quantities(each))]
    columns = {"value": values, "pymc": reference[:-1], "gap": (values - reference[:-1]) / sd, "error": errors}
    table = {"quantity": np.tile(names, len(STATISTICS)), "statistic": np.repeat(STATISTICS, len(names))}
    return pd.DataFrame(table | {name: column.ravel() for name, column in columns.items()})
