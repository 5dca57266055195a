"""What a report says of a run besides its measures: the design, the samples, and what became of the fits."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from study.measures.layout import column_name
from study.paths import without_paths
from study.plan.description import Description
from study.report.digits import number
from study.report.labels import Labels
from study.report.sheet import Sheet

Entries = dict[str, str]
_SLAB = 1_000_000  # fits read at a time
_MOST_SIZES, _MOST_REASONS, _REASON_LETTERS = 6, 8, 300


def design(described: Description, labels: Labels, samples: Sheet | None, text: str) -> dict[str, Any]:
    """The page's sections on aims, mechanisms, estimands and methods. `text` is the spec as it was written."""

    def titled(name: str) -> str:
        words = labels.names.get(name, name)
        return name if words.lower() in (name.lower(), name.lower().replace("_", " ")) else f"{words} ({name})"

    def entries(texts: Entries) -> Entries:
        return {titled(name): text for name, text in texts.items()}

    methods = []
    for name, method in described.methods.items():
        priors = {f"prior of {key}": prior for key, prior in method.priors.items()}
        answers = {"answers": ", ".join(method.answers)} if len(method.answers) < len(described.estimands) else {}
        settings = ", ".join(f"{key} = {value}" for key, value in method.settings.items())
        methods.append((titled(name), {"analysis": method.analysis, "settings": settings, **priors, **answers}))
    mechanisms = {
        "Variables": entries(described.equations),
        "Parameters": entries(described.parameters),
        "What is varied": entries(described.grid),
        "Sampling": {"the population": described.population, **entries(described.selection)},
    }
    sections = {"mechanisms": mechanisms, "estimands": entries(described.estimands), "methods": methods}
    return {"aims": described.aims, "samples": samples, **sections, **_reproduction(described, text)}


def _reproduction(described: Description, text: str) -> Entries:
    """The `file` to save the spec in, and the `commands` to run."""
    stem = re.sub(r"[^\w.-]|^-", "_", described.name)  # it goes into a command
    count = described.replications
    if text.lstrip().startswith("{"):
        call = f'study.run(json.load(open("{stem}.json")){f", replications={count}" if count else ""}).report()'
        return {"file": f"{stem}.json", "commands": f"import json, study\n{call}"}
    option = f" --replications {count}" if count else ""
    return {"file": f"{stem}.toml", "commands": f"study run {stem}.toml{option}\nstudy report {stem}.toml"}


def samples_sheet(frame: pd.DataFrame, setting: Mapping[str, Any], labels: Labels) -> Sheet:
    """Each scheme's samples beside the population: `frame`, like `Check.samples`, at the parameters in `setting`."""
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


def engines_sheet(fits: xr.Dataset, labels: Labels) -> Sheet:
    """The number of good fits from each engine, by method and, where there are few, by sample size."""
    keys = ["method", *(["n"] if 1 < fits.sizes.get("n", 1) <= _MOST_SIZES else [])]
    columns = [column_name(fits.dims, name) for name in ("status", "engine")]
    counts = {}
    for place in pd.MultiIndex.from_product([fits[key].values for key in keys]):
        part, tally = fits[columns].sel(dict(zip(keys, place, strict=True))), Counter[str]()
        replicates = part.sizes["replicate"]
        step = max(1, _SLAB * replicates // part[columns[0]].size)
        for start in range(0, replicates, step):
            status, engine = (part[name].isel(replicate=slice(start, start + step)).values for name in columns)
            tally.update(engine[status == "ok"].tolist())
            tally["failed"] += int((status == "failed").sum())
        counts[place] = +tally
    names = sorted({name for tally in counts.values() for name in tally}, key=lambda name: (name == "failed", name))
    rows = [
        [*map(labels.level, keys, place), *(f"{tally[name]:,}" for name in names)]
        for place, tally in counts.items()
        if tally
    ]
    return Sheet("Fits by the engine that answered", [*map(labels.name, keys), *names], rows, len(keys))


def failures_sheet(failures: pd.DataFrame, labels: Labels) -> Sheet:
    """The commonest reasons for each method's failures and warnings, from a frame like `Results.failures()`."""
    rows = []
    for (method, kind), group in failures.groupby(["method", "kind"], sort=False):
        common, rest = group.head(_MOST_REASONS), group["count"].iloc[_MOST_REASONS:].sum()
        reasons = [*zip(common["reason"], common["count"], strict=True), *[("other reasons", rest)] * bool(rest)]
        rows += [
            [labels.level("method", method), kind, without_paths(text)[:_REASON_LETTERS], f"{count:,}"]
            for text, count in reasons
        ]
    return Sheet("Failures and warnings", [labels.name("method"), "kind", "reason", "fits"], rows, 3)
