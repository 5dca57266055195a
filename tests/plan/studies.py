"""Specs that the tests of the plan start from."""

import copy
import tomllib
from pathlib import Path

import pytest

from study.errors import InputError
from study.plan.plan import bind

EXPERIMENTS = Path(__file__).parents[2] / "experiments"
THERMAL = tomllib.loads((EXPERIMENTS / "selection_bias.toml").read_text())
LINE = {
    "seed": 5,
    "parameters": {"b": 0.5},
    "variables": {"X": "normal(0, 1)", "Y": "normal(b*X, 1)"},
    "grid": {"n": [30]},
    "methods": {"ols": {"formula": "Y ~ X", "engine": "mle"}},
    "estimands": {"slope": {"coefficient": "X", "truth": "b"}},
}


def edited(spec, **changes):
    """A copy with other values. `methods__ols__engine="auto"` reaches into tables, and None removes a key."""
    spec = copy.deepcopy(spec)
    for path, value in changes.items():
        *parents, key = path.split("__")
        table = spec
        for parent in parents:
            table = table.setdefault(parent, {})
        if value is None:
            del table[key]
        else:
            table[key] = value
    return spec


def faults(spec):
    """The messages of a spec's faults, by place."""
    with pytest.raises(InputError) as caught:
        bind(spec)
    found = {}
    for problem in caught.value.problems:
        found[problem.place] = f"{found.get(problem.place, '')} {problem.message}".strip()
    return found
