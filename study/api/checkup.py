"""The text of `study check`."""

import os
import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from study.models.design import level_name
from study.plan.description import Description
from study.plan.forecast import Cost, spread
from study.plan.plan import Plan
from study.report.digits import number, with_error
from study.report.sheet import Sheet, printable

_QUANTITIES = 3  # shown of an estimand that has more than _ALL_QUANTITIES
_ALL_QUANTITIES = 7


def _wrapped(text: str, width: int, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        printable(text), max(width, 40), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def _listing(title: str, entries: Iterable[tuple[str, str]], width: int) -> str:
    """An entry without a name continues the one above it."""
    entries = [(printable(name), text) for name, text in entries]
    size = min(max((len(name) for name, _ in entries), default=0), 24)
    lines = [_wrapped(text, width, f"  {name:<{size}}  ", " " * (size + 6)) for name, text in entries]
    return "\n".join([title, *lines, ""]) if lines else ""


def _count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def design(plan: Plan, found: Description, width: int) -> str:
    causes = {node: [cause for cause, effect in found.edges if effect == node] for node in found.nodes}
    graph = [
        (f"[{node}]" if node in found.boxed else node, "← " + ", ".join(own)) for node, own in causes.items() if own
    ]
    methods = []
    for name, method in found.methods.items():
        methods += [
            (name, method.analysis),
            ("", ", ".join(f"{key} {value}" for key, value in method.settings.items())),
        ]
        methods += [("", f"{key} ~ {prior}") for key, prior in method.priors.items()]
        if len(method.answers) < len(found.estimands):
            methods.append(("", f"answers only {', '.join(method.answers)}"))
    parts = [
        _wrapped(plan.spec.title or plan.name, width) + "\n",
        _listing(
            "Process", [*found.parameters.items(), *found.equations.items(), ("population", found.population)], width
        ),
        _listing("DAG" + " (the sample is conditional on what is in brackets)" * bool(found.boxed), graph, width),
        _listing("Grid", found.grid.items(), width),
        _listing("Selection", found.selection.items(), width),
        _listing("Methods", methods, width),
        _listing("Estimands", found.estimands.items(), width),
    ]
    return "\n".join(filter(None, parts))


def samples(frame: pd.DataFrame, setting: Mapping[str, Any], width: int) -> str:
    rows = []
    for (variable, statistic), values in zip(frame.index, frame.to_numpy(), strict=True):
        if statistic in ("mean", "sd"):
            texts = [number(value, frame.loc[variable, "sd"].max() / 30) for value in values]
        else:
            texts = [f"{100 * value:.1f}%" for value in values]
        rows.append([variable, statistic, *texts])
    where = ", ".join(f"{dim} = {level}" for dim, level in setting.items())
    caption = "The population and each scheme's samples" + f", at {where}" * bool(where)
    return Sheet(caption, ["variable", "", *frame.columns], rows, 2).text(width).rstrip("\n") + "\n"


def _sheet(caption: str, frame: pd.DataFrame, numbers: Mapping[str, list[str]], notes: list[str], width: int) -> str:
    """The columns up to `at` say what a row is about. Of a long curve, only the ends and the middle are shown."""
    keys = list(frame.columns[: frame.columns.get_loc("at") + 1])
    kept = []
    for group in frame.groupby(keys[:-1], sort=False).indices.values():
        kept += list(group) if len(group) <= _ALL_QUANTITIES else spread(list(group), _QUANTITIES)
    if len(kept) < len(frame):
        notes = [*notes, f"Long curves are shown at {_QUANTITIES} points; study.check returns all."]
    keys = [key for key in keys if key != "at" or frame["at"].any()]
    rows = [
        [*(level_name(frame[key].iloc[i]) for key in keys), *(each[i] for each in numbers.values())]
        for i in sorted(kept)
    ]
    return (
        Sheet(caption, [*keys, *numbers], rows, len(keys), " ".join(filter(None, notes))).text(width).rstrip("\n")
        + "\n"
    )


def truths(frame: pd.DataFrame, note: str, width: int) -> str:
    def text(value: float, error: float) -> str:
        if np.isnan(value):
            return "none"
        return with_error(value, error) if error > 1e-6 * abs(value) + 1e-12 else f"{round(value, 12):.6g}"

    numbers = {"truth": list(map(text, frame["truth"], frame["truth_error"]))}
    notes = [note]
    if frame["sd"].any():
        numbers["sd"] = [f"{sd:.2g}" if sd else "" for sd in frame["sd"]]
        notes.append("A truth with an sd varies by replicate, and its mean is shown.")
    return _sheet("Truths", frame, numbers, notes, width)


def bias(frame: pd.DataFrame, note: str, width: int) -> str:
    columns = {"bias": "bias"}
    if frame["bias_selection"].any():
        columns |= {"bias_random": "if random", "bias_selection": "from selection"}
    numbers = {
        title: [
            with_error(value, error) if value or error else "0"
            for value, error in zip(frame[name], frame[f"{name}_mcse"], strict=True)
        ]
        for name, title in columns.items()
    }
    sizes = f"{frame['n'].min():,}" + f" to {frame['n'].max():,}" * (frame["n"].nunique() > 1)
    parts = "A simple random sample would have the part 'if random' too." * (len(columns) > 1)
    notes = ["Monte Carlo errors are in brackets.", parts, note]
    return _sheet(f"Bias in large samples (n = {sizes})", frame, numbers, notes, width)


def _duration(seconds: float) -> str:
    size, unit = next(
        ((s, u) for s, u in ((86400, "day"), (3600, "hour"), (60, "minute")) if seconds >= 2 * s), (1, "second")
    )
    return _count(max(round(float(f"{seconds / size:.2g}")), 1), unit)


def cost(plan: Plan, found: Cost, width: int) -> str:
    fits, cores = len(plan.cells) * len(plan.methods) * plan.spec.replications, os.cpu_count() or 1
    size, unit = (found.bytes / 1e9, "GB") if found.bytes >= 1e9 else (max(found.bytes / 1e6, 0.1), "MB")
    counts = [
        _count(len(plan.cells), "cell"),
        _count(len(plan.methods), "method"),
        _count(plan.spec.replications, "replicate"),
    ]
    lines = [
        f"{' × '.join(counts)} = {_count(fits, 'fit')}: about {_duration(found.seconds)} on one core"
        + f" ({_duration(found.seconds / cores)} on {cores})" * (cores > 1 and found.seconds > 10)
        + f", and {float(f'{size:.2g}'):g} {unit} on disk."
        + " [precision] will choose the number of replicates from a pilot." * bool(plan.spec.precision.targets)
    ]
    for method, reasons in found.failures.items():
        if reasons:
            lines.append(
                f"{method}: {reasons.total():,} of {_count(found.fits[method], 'trial fit')} failed, most often with: {reasons.most_common(1)[0][0]}"
            )
    return "\n".join(["The run", *(_wrapped(line, width, "  ", "  ") for line in lines), ""])
