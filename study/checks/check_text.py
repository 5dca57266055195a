"""The text of `study check`."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping

import pandas as pd

from study.checks.forecast import Cost, spread
from study.errors import counted, printable
from study.parallel.processes import count_cores
from study.plan.description import Description
from study.plan.plan import Plan
from study.regression.design import level_name
from study.report.digits import number, with_error
from study.report.sheet import Sheet

_QUANTITIES = 3  # shown of an estimand that has more than _ALL_QUANTITIES
_ALL_QUANTITIES = 7
_UNITS = {"day": 86400, "hour": 3600, "minute": 60, "second": 1}


def _wrapped(text: str, width: int, first: str = "", rest: str = "") -> str:
    return textwrap.fill(
        printable(text), max(width, 40), initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def _listing(title: str, entries: Iterable[tuple[str, str]], width: int) -> str:
    """Names and texts in two columns under a title. An entry without a name continues the one above it."""
    entries = [(printable(name), text) for name, text in entries]
    size = min(max((len(name) for name, _ in entries), default=0), 24)
    lines = [_wrapped(text, width, f"  {name:<{size}}  ", " " * (size + 6)) for name, text in entries]
    return "\n".join([title, *lines, ""]) if lines else ""


def _factors(found: Description) -> Iterator[tuple[str, str]]:
    """A line for each scenario."""
    for dim, text in found.grid.items():
        yield from (("" if i else dim, line) for i, line in enumerate(text.split("\n")))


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
        _listing("Grid", _factors(found), width),
        _listing("Selection", found.selection.items(), width),
        _listing("Methods", methods, width),
        _listing("Estimands", found.estimands.items(), width),
    ]
    return "\n".join(filter(None, parts))


def _sheet(caption: str, frame: pd.DataFrame, numbers: Mapping[str, list[str]], notes: list[str], width: int) -> str:
    """A table of `numbers`, keyed by the frame's columns up to `at`. A long curve shows only its ends and middle."""
    keys = list(frame.columns[: frame.columns.get_loc("estimand")])
    curves = frame.groupby([*keys, "estimand"], sort=False).indices.values()
    shown = sorted(
        i for own in curves for i in (own if len(own) <= _ALL_QUANTITIES else spread(list(own), _QUANTITIES))
    )
    if len(shown) < len(frame):
        notes = [*notes, f"Long curves are shown at {_QUANTITIES} points; study.check returns all."]
    keys, rows = [key for key in keys if key != "selection"], []
    for i in shown:
        row = frame.iloc[i]
        quantity = f"{row['estimand']} {row['at'].replace(' = ', '=')}".strip()
        rows.append([*(level_name(row[key]) for key in keys), quantity, *(each[i] for each in numbers.values())])
    sheet = Sheet(caption, [*keys, "estimand", *numbers], rows, len(keys) + 1, " ".join(filter(None, notes)))
    return sheet.text(width) + "\n"


def truths(frame: pd.DataFrame, note: str, width: int) -> str:
    frame = frame.dropna(subset="truth")

    def text(value: float, error: float) -> str:
        return with_error(value, error) if error > 1e-6 * abs(value) + 1e-12 else f"{round(value, 12):.6g}"

    numbers = {"truth": list(map(text, frame["truth"], frame["truth_error"]))}
    notes = [note]
    if frame["sd"].any():
        numbers["sd"] = [f"{sd:.2g}" if sd else "" for sd in frame["sd"]]
        notes.append("A truth with an sd varies by replicate, and its mean is shown.")
    return _sheet("Truths", frame, numbers, notes, width)


def bias(frame: pd.DataFrame, note: str, width: int) -> str:
    """A table for each scheme."""
    tables = []
    for scheme, part in frame.groupby("selection", sort=False):
        numbers, notes = {"bias": list(map(with_error, part["bias"], part["bias_mcse"]))}, [note]
        if part["bias_selection"].any():
            for name, title in (("bias_random", "random"), ("bias_selection", "added")):
                numbers[title] = list(map(number, part[name], part[f"{name}_mcse"]))
            notes.append("A simple random sample would have the part 'random' too; selection has 'added' the rest.")
        sizes = f"{part['n'].min():,}" + f" to {part['n'].max():,}" * (part["n"].nunique() > 1)
        tables.append(_sheet(f"Bias (Monte Carlo error) under {scheme}, at n = {sizes}", part, numbers, notes, width))
    return "\n".join(tables)


def _duration(seconds: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if seconds >= 2 * size), "second")
    return counted(max(round(float(f"{seconds / _UNITS[unit]:.2g}")), 1), unit)


def cost(plan: Plan, found: Cost, width: int) -> str:
    fits, shared = len(plan.cells) * len(plan.methods) * plan.spec.replications, ""
    if found.seconds > 10 and (cores := count_cores()) > 1:
        shared = f" ({_duration(found.seconds / cores)} on {cores})"
    size, unit = (found.bytes / 1e9, "GB") if found.bytes >= 1e9 else (max(found.bytes / 1e6, 0.1), "MB")
    counts = [
        counted(len(plan.cells), "cell"),
        counted(len(plan.methods), "method"),
        counted(plan.spec.replications, "replicate"),
    ]
    lines = [
        f"{' × '.join(counts)} = {counted(fits, 'fit')}: about {_duration(found.seconds)} on one core"
        f"{shared}, and {float(f'{size:.2g}'):g} {unit} on disk."
        + " [precision] will choose the number of replicates from a pilot."
        * bool(plan.spec.precision.targets)
    ]
    for method, reasons in found.failures.items():
        if reasons:
            share = f"{reasons.total():,} of {counted(found.fits[method], 'trial fit')}"
            lines.append(f"{method}: {share} failed, most often with: {reasons.most_common(1)[0][0]}")
    return "\n".join(["The run", *(_wrapped(line, width, "  ", "  ") for line in lines)])
