"""The table that sets each scheme's samples beside the population."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from study.report.digits import number
from study.report.labels import Labels
from study.report.sheet import Sheet


def samples_sheet(frame: pd.DataFrame, setting: Mapping[str, Any], labels: Labels) -> Sheet:
    """`frame` is like `Check.samples`, and `setting` has the parameters at which it was made."""
    rows = []
    sds = {variable: sd for (variable, statistic), sd in frame.max(axis=1).items() if statistic == "sd"}
    for (variable, statistic), values in zip(frame.index, frame.to_numpy(), strict=True):
        if statistic in ("mean", "sd"):
            texts = [number(value, sds[variable] / 30) for value in values]
        elif statistic == "labels":
            texts = [f"{value:,.0f}" for value in values]
        else:
            texts = [f"{100 * value:.1f}%" for value in values]
        shown = f"= {labels.level(variable, statistic[2:])}" if statistic.startswith("= ") else statistic
        rows.append([labels.name(variable), shown, *texts])
    where = ", ".join(labels.setting(dim, level) for dim, level in setting.items())
    header = ["variable", "", "population", *(labels.level("selection", scheme) for scheme in frame.columns[1:])]
    return Sheet("The population and each scheme's samples" + f", at {where}" * bool(where), header, rows, 2)
