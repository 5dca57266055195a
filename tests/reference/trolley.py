"""PyMC's answer for the Trolley data with random intercepts. `python -m tests.reference.trolley` stores it."""

import json
from pathlib import Path

import study
from tests.reference import data_file

FILE = Path(__file__).with_suffix(".json")


def fit(engine, draws):
    formula, priors = (
        "response ~ action + intention + contact + (1 | id)",
        {"b": "normal(0, 1)", "sd": "exponential(1)"},
    )
    data = study.read(data_file("Trolley.csv"))
    return study.fit(formula, data, family="ordinal", priors=priors, engine=engine, draws=draws, seed=1)


if __name__ == "__main__":
    summary = fit("pymc", 1000).summary().astype(float)
    FILE.write_text(json.dumps(summary.round(6).to_dict("list") | {"names": list(summary.index)}, indent=1) + "\n")
