"""Specs whose model is right by construction, in which every pair of features meets. `STUDY_SEED` picks others."""

import os

import pandas as pd
import pytest
from joblib import Parallel, delayed

from tests.crossing.features import FEATURES, crossing
from tests.crossing.verdicts import label, measured, refusal, wrong

pytestmark = pytest.mark.validate

SPECS = 200
REFUSALS = (
    "cannot be combined with group terms",
    "grid takes no group terms",
    "with a finite population, whole units are selected",
)


def _table(choice, seed):
    replications = (900 if choice.engine == "mle" else 300) // (3 if choice.units == "group_term" else 1)
    return measured(choice, seed, replications).assign(spec=label(choice), **vars(choice))


def test_every_crossing_is_right_or_refused():
    seed, reasons = int(os.environ.get("STUDY_SEED", "1")), set()

    def accepts(choice):
        reasons.add(reason := refusal(choice, seed))
        return reason is None

    chosen, _, unmet = crossing(seed, SPECS, accepts)
    assert not unmet
    assert [reason for reason in reasons - {None} if not reason.startswith(REFUSALS)] == []
    table = pd.concat(Parallel(2)(delayed(_table)(choice, seed) for choice in chosen), ignore_index=True)
    failing = wrong(table)
    assert failing.empty, failing.drop(columns=list(FEATURES)).to_string()

    # Together, the specs that share a level show a fault that is too small to see in any one.
    exact = table[~table.estimand.str.endswith("_bound")]
    print(f"{len(table)} quantities; mean coverage {exact.coverage.mean():.4f}, SE ratio {1 + exact.se.mean():.4f}")
    for feature in FEATURES:
        pooled = exact.groupby(feature)[["bias", "coverage", "se"]].mean()
        assert (abs(pooled - [0, 0.95, 0]) < [0.1, 0.015, 0.04]).all(axis=None), pooled.to_string()
