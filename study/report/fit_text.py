"""A fit as text, to the digits that its Monte Carlo errors support."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from study.errors import printable
from study.report.digits import number, supported_decimals, with_error
from study.report.labels import inert
from study.report.sheet import Sheet

_SHOWN = ("mean", "sd", "median", "mad", "lower", "upper")
_LAST_DIGIT_ERROR = 2  # in its own units: a digit with a larger error is not printed


def heading(formula: str, header: Mapping[str, Sequence[str]], width: int) -> str:
    indent = max(len(name) for name, lines in header.items() if lines) + 2
    out = textwrap.wrap(printable(formula), width)
    for name, lines in header.items():
        for at, line in enumerate(lines):
            start = ("" if at else name).ljust(indent)
            out += textwrap.wrap(printable(line), width, initial_indent=start, subsequent_indent=" " * (indent + 2))
    return "\n".join(out)


def _finest(value: float, spread: float) -> int:
    """The decimals of a spread's third significant digit, beyond which no estimate is of interest."""
    return supported_decimals(spread, math.nan) - 1 if spread > 0 else supported_decimals(value, math.nan)


def row_decimals(row: Mapping[str, float]) -> tuple[int, float]:
    """The decimals that a summary's row supports, and how many times the draws one more would take.

    There are always enough to tell the median from the limits. The factor is infinite if no more would be printed.
    """
    error, finest = max(row[f"mcse_{name}"] for name in _SHOWN), _finest(row["mean"], row["sd"])
    places = min(supported_decimals(0.0, 10 * error), finest) if error > 0 else finest
    while places < finest and len({round(row[name], places) for name in ("lower", "median", "upper")}) < 3:
        places += 1
    return places, (error * 10.0 ** (places + 1) / _LAST_DIGIT_ERROR) ** 2 if places < finest else math.inf


def _is_heavy(row: Any) -> Any:
    return row["sd"] > 1.2 * row["mad"]


def row_texts(row: Mapping[str, float]) -> list[str]:
    """A row's numbers, all to the same decimals unless a long tail's error would wipe out the digits of the rest."""
    places = dict.fromkeys(_SHOWN, row_decimals(row)[0])
    for name in _SHOWN if _is_heavy(row) and row["mad"] > 0 else ():
        if error := row[f"mcse_{name}"]:
            places[name] = max(places[name], min(supported_decimals(0.0, 10 * error), _finest(0.0, row["mad"]) - 1))
    return [number(row[name], decimals=own) for name, own in places.items()]


def _rounded_up(count: float) -> str:
    unit = 10 ** math.floor(math.log10(count))
    return f"{math.ceil(count / unit) * unit:.0f}"


def _size(ess: float) -> str:
    """An effective size to two digits, which is plenty: from eight randomisations it is uncertain by half."""
    return "" if not math.isfinite(ess) else ">1e6" if ess > 1e6 else f"{float(f'{ess:.2g}'):.0f}"


def _p_text(p: float) -> str:
    return "" if math.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def summary_sheet(summary: pd.DataFrame, level: float, interval: str, draws: int, width: int) -> Sheet:
    tails = [f"{100 * (1 + side * level) / 2:g}%" for side in (-1, 1)]
    records: Any = summary.to_dict("index")
    if "se" in summary:
        rows = []
        for name, row in records.items():
            places = _finest(row["estimate"], row["se"])
            numbers = [number(row[key], decimals=places) for key in ("estimate", "se", "lower", "upper")]
            rows.append([name, *numbers, _p_text(row["p"])])
            rows[-1] += [number(row["df"], decimals=1) if math.isfinite(row["df"]) else ""] if "df" in row else []
        return Sheet("", ["", "estimate", "se", *tails, "p", *["df"] * ("df" in summary)], rows, 1)

    sampled, chains, rows, factors = bool(summary["mcse_mean"].any()), "rhat" in summary, [], []
    for name, row in records.items():
        factor = row_decimals(row)[1]
        rows.append([name, *row_texts(row)])
        rows[-1] += [_size(row["ess"]), _size(row["ess_tail"])] * sampled
        rows[-1] += [number(row["rhat"], decimals=3)] if chains else []
        factors += [factor] * math.isfinite(factor)
    limits = tails if interval == "equal_tailed" else ["lower", "upper"]
    notes = [] if interval == "equal_tailed" else [f"Limits are of the {100 * level:g}% highest-density interval."]
    if factors:
        wanted = _rounded_up(draws * max(factors))
        notes.append(f"Digits are those that the Monte Carlo errors support. One more would take draws={wanted}.")
    header = ["", *_SHOWN[:4], *limits, *["ess", "ess_tail"] * sampled, *["rhat"] * chains]
    notes += ["An ess is the number of independent draws that would be as precise."] * (sampled and not chains)
    sheet = Sheet("", header, rows, 1, " ".join(notes))
    return sheet if _is_heavy(summary).any() or sheet.width() <= width else sheet.without("mad")


def summary_csv(summary: pd.DataFrame) -> str:
    return summary.rename(index=inert).to_csv(lineterminator="\n")


def share_text(share: float, error: float, resolution: float) -> str:
    """A share with its error. Draws cannot show that one is 0 or 1, only that it is within `resolution` of that."""
    if min(share, 1 - share) >= resolution:
        return with_error(share, error)
    bound = _bound(resolution)
    return f"<{bound:f}".rstrip("0") if share < 0.5 else f">{1 - bound:f}".rstrip("0")


def _bound(resolution: float) -> float:
    """The resolution, rounded up to one significant digit, and to a thousandth at least."""
    unit = 10.0 ** max(math.floor(math.log10(resolution)), -3)
    return math.ceil(resolution / unit) * unit


def _factor_text(log: float, error: float) -> str:
    if not math.isfinite(log):
        return number(math.exp(log))
    if error < 0.25 and abs(log) < 700:
        return with_error(math.exp(log), math.exp(log) * error)
    return number(float(f"{math.exp(log):.1g}")) if abs(log) < 9 else f"1e{log / math.log(10):.0f}"


def index_sheet(table: pd.DataFrame, caption: str, resolution: float) -> Sheet:
    """A table of directions, of shares in a region or of Bayes factors. Notes go below it."""
    records: Any = table.to_dict("index")
    rows, notes = [], dict[str, list[str]]()
    for name, row in records.items():
        if "pd" in row:
            header, error = ["pd", "p"], row["mcse_pd"]
            p = number(row["p"], 2 * error) if row["p"] >= 2 * resolution else f"<{2 * _bound(resolution):.2g}"
            cells = [share_text(row["pd"], error, resolution), p]
        elif "share" in row:
            header, cells = ["share"], [share_text(row["share"], row["mcse_share"], resolution)]
        else:
            header, cells = ["evidence", "Bayes factor"], [row["evidence"], _factor_text(row["log"], row["mcse_log"])]
        rows.append([name, *cells])
        notes.setdefault(row.get("note", ""), []).append(name)
    below = " ".join(f"{', '.join(names)}: {note}." for note, names in notes.items() if note)
    return Sheet(caption, ["", *header], rows, 1 + ("evidence" in table), below)
