"""Run a crossing's specs, and hold each quantity to being unbiased, covering, and stating its own error.

Each tolerance is 4.5 Monte Carlo errors, which thousands of checks pass together 19 times in 20, plus what a right
method is off by in samples of 150 units or 600 rows.
"""

import tempfile
import zlib
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import study
from study.plan.plan import bind
from tests.crossing.specs import spec_of

Z = 4.5
BIAS, COVERAGE, SE = 0.15, 0.015, 0.06  # in empirical SEs; as a share; as a part of the empirical SE


def label(choice):
    return " ".join(vars(choice).values())


def _spec(choice, seed, replications, folder):
    return spec_of(choice, zlib.crc32(f"{seed} {label(choice)}".encode()), replications, Path(folder))


def refusal(choice, seed):
    """Why the spec is refused before any work, if it is."""
    with tempfile.TemporaryDirectory() as folder:
        spec = _spec(choice, seed, 10, folder)
        try:
            bind(spec)
        except study.StudyError as error:
            return error.problems[0].message
    return None


def measured(choice, seed, replications):
    """A row for each quantity, with its bias in empirical SEs, its coverage, and its model SE over the empirical.

    Truths are integrated on the first million rows alone. That leaves an error far below what so few replications show.
    """
    with tempfile.TemporaryDirectory() as folder, patch("study.process.integration._MOST_WORK", 2**20):
        table = study.run(_spec(choice, seed, replications, folder), out=f"{folder}/out", jobs=1).table()
    return pd.DataFrame(
        {
            "estimand": table.estimand,
            "bias": table.bias / table.empirical_se,
            "bias_mcse": table.bias_mcse / table.empirical_se,
            "coverage": table.coverage,
            "coverage_mcse": np.sqrt(0.95 * 0.05 / table.n_ok),
            "se": table.model_se_error / 100,
            "se_mcse": table.model_se_error_mcse / 100,
            "failed": table.n_failed / replications,
        }
    )


def wrong(table):
    """The rows that fail. NaN fails."""
    is_bound = table.estimand.str.endswith("_bound")
    coverage, se = table.coverage - 0.95, table.se
    holds = (
        (abs(table.bias) <= BIAS + Z * table.bias_mcse)
        & (abs(coverage.mask(is_bound & (coverage > 0), 0)) <= COVERAGE + Z * table.coverage_mcse)
        & (abs(se.mask(is_bound & (se > 0), 0)) <= SE + Z * table.se_mcse)
        & (table.failed <= 0.01)
    )
    return table[~holds]
