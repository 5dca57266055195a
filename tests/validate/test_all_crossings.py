"""Specs whose model is right by construction, in which every pair of features meets. `STUDY_SEED` picks others."""

import os

import pandas as pd
import pytest
from joblib import Parallel, delayed

from tests.crossing.features import COMPILED, FEATURES, crossing
from tests.crossing.verdicts import label, measured, refusal, wrong

pytestmark = pytest.mark.validate

REFUSALS = (
    "cannot be combined with group terms",
    "grid takes ",
    "a group term cannot be combined with recorded",
    "laplace takes one random intercept at most",
    "laplace takes no group term with this family",
    "robust errors take one random intercept at most",
    "robust errors take no group term with this family",
    "a finite population cannot have a crossed unit",
    "with a finite population, whole units are selected",
)


def _replications(choice, kind):
    """Fewer where a replicate is dear. The tolerances follow their number."""
    is_compiled = choice.family in COMPILED or choice.model in ("second", "cs")
    if is_compiled and (choice.units == "group_term" or choice.extra == "misclassified"):
        return 120 if choice.engine == "mle" else 40
    return (900 if choice.engine == "mle" else 300) // (3 if choice.units == "group_term" or kind == "compiled" else 1)


def _table(choice, seed, kind):
    return measured(choice, seed, _replications(choice, kind)).assign(spec=label(choice), **vars(choice))


@pytest.mark.parametrize(("kind", "count"), [("plain", 110), ("compiled", 1), ("multilevel", 1)])
def test_every_crossing_is_right_or_refused(kind, count):
    seed, reasons = int(os.environ.get("STUDY_SEED", "1")), set()

    def accepts(choice):
        reasons.add(reason := refusal(choice, seed))
        return reason is None

    chosen = crossing(seed, count, accepts, kind)
    assert [reason for reason in reasons - {None} if not reason.startswith(REFUSALS)] == []
    table = pd.concat(Parallel(2)(delayed(_table)(choice, seed, kind) for choice in chosen), ignore_index=True)
    failing = wrong(table)
    assert failing.empty, failing.drop(columns=list(FEATURES)).to_string()

    # Together, the specs that share a level show a fault that is too small to see in any one.
    exact = table[~table.estimand.str.endswith("_bound")]
    print(f"{len(table)} quantities; mean coverage {exact.coverage.mean():.4f}, SE ratio {1 + exact.se.mean():.4f}")
    for feature in FEATURES:
        pooled = exact.groupby(feature)[["bias", "coverage", "se"]].mean()
        allowed = [0.1, 0.015, 0.04]
        if kind != "plain":  # A level has few specs here, of fewer replications, so its mean has an error of its own.
            errors = exact.groupby([feature, "spec"])[["bias_mcse", "coverage_mcse", "se_mcse"]].mean() ** 2
            by_level = errors.groupby(feature)
            allowed += 2 * (by_level.sum() ** 0.5).div(by_level.size(), axis=0).to_numpy()
        assert (abs(pooled - [0, 0.95, 0]) < allowed).all(axis=None), pooled.to_string()
