"""At a run's default, the main study's limits against long runs without shortcuts on the same samples."""

import tomllib
from pathlib import Path

import numpy as np
import pytest

from study.plan.plan import bind

SPEC = tomllib.loads((Path(__file__).parents[2] / "experiments/selection_bias.toml").read_text())


def gaps(found, exact):
    return np.concatenate([((found[side] - exact[side]) / exact["sd"]).ravel() for side in ("lower", "upper")])


@pytest.mark.validate
@pytest.mark.parametrize("selection", ["random", "extremes"])
@pytest.mark.parametrize(("n", "samples"), [(100, 200), (1000, 40), (10000, 20)])
def test_limits_are_within_a_tenth_of_an_sd_of_long_runs(selection, n, samples, monkeypatch):
    plan, numbers = bind(SPEC), np.arange(samples)
    cell = plan.cell(n=n, selection=selection)

    def limits(plan):
        fits = [plan.refit(cell, "ordinal", r).fits for r in numbers]
        return [each.summarise(each.draws) for each in fits], plan.compute(cell, ["ordinal"], numbers)["ordinal"]

    parameters, answers = limits(plan)
    monkeypatch.setattr("study.regression.likelihood.block.RowLikelihood.shortcuts", lambda *_: iter(()))
    long = bind(SPEC | {"methods": {"ordinal": SPEC["methods"]["ordinal"] | {"draws": 30_000}}})
    exact_parameters, exact = limits(long)
    errors = {name: gaps(answers.estimates[name], own) for name, own in exact.estimates.items()}
    errors["parameters"] = np.concatenate([gaps(*pair) for pair in zip(parameters, exact_parameters, strict=True)])
    assert max(np.sqrt(np.mean(each**2)) for each in errors.values()) < 0.1
