"""Numbers that this package did not produce, and the data that they were computed from.

`posteriors.json` is from brms 2.23's Stan programs; `mle.json` from R's ordinal, glm, lm and sandwich;
`survey.json` from R's survey; `cox.json` from R's survival and survey;
`draws_summary.json` from R's posterior and bayestestR; `selection_bias.csv` from an independent script.
Simulated data are in `data/`. Public data sets are other people's, and are read from `STUDY_REFERENCE_DATA`.
"""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(__file__).parent
POSTERIORS = json.loads((FOLDER / "posteriors.json").read_text())
MLE = json.loads((FOLDER / "mle.json").read_text())


def data_file(name):
    """The path of a reference data set. Skips the test if it is a public one that is not at hand."""
    for folder in (FOLDER / "data", os.environ.get("STUDY_REFERENCE_DATA")):
        if folder and (Path(folder) / name).exists():
            return Path(folder) / name
    return pytest.skip(f"{name} is not shipped: set STUDY_REFERENCE_DATA to a folder that holds it")


def case_data(case):
    """The DataFrame of a case in POSTERIORS or MLE."""
    if case["data"] == "Howell1.csv":
        adults = pd.read_csv(data_file("Howell1.csv"), sep=";").query("age >= 18")
        feet = adults.height / 30.48
        return pd.DataFrame({"weight": adults.weight * 2.20462, "height_c": feet - feet.mean()})
    frame = pd.read_csv(data_file(case["data"]))
    for name, levels in case.get("levels", {}).items():
        frame[name] = pd.Categorical(frame[name], levels)
    return frame
