"""Tables of what became of a run's fits: which engines answered, and why some failed."""

from collections import Counter

import pandas as pd
import xarray as xr

from study.measures.layout import column_name
from study.paths import without_paths
from study.report.labels import Labels
from study.report.sheet import Sheet

_SLAB = 1_000_000  # fits read at a time
_MOST_SIZES, _MOST_REASONS, _REASON_LETTERS = 6, 8, 300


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
    """`failures` has the columns method, kind, reason and count, with the commonest reasons first."""
    rows = []
    for (method, kind), group in failures.groupby(["method", "kind"], sort=False):
        common, rest = group.head(_MOST_REASONS), group["count"].iloc[_MOST_REASONS:].sum()
        reasons = [*zip(common["reason"], common["count"], strict=True), *[("other reasons", rest)] * bool(rest)]
        rows += [
            [labels.level("method", method), kind, without_paths(text)[:_REASON_LETTERS], f"{count:,}"]
            for text, count in reasons
        ]
    return Sheet("Failures and warnings", [labels.name("method"), "kind", "reason", "fits"], rows, 3)
