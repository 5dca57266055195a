"""The findings in words: where each method's coverage or bias is off, and how badly."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from study.measures.flags import judged_count
from study.report.digits import number, with_error
from study.report.subject import Place, Subject
from study.report.tables import badness_of


@dataclass(frozen=True)
class Verdict:
    method: str
    sentences: list[str]
    sound: bool | None  # None where there was nothing to judge by


def verdicts(subject: Subject, flagged: xr.Dataset) -> list[Verdict]:
    """A verdict for each method that was run."""
    methods = [dim for dim in subject.dims if dim == subject.method]
    found, first = [], None
    for place in subject.places(methods):
        part = subject.at(place)
        if part.was_run.any():
            marks = flagged.isel({dim: [at] for dim, at in place.items()})
            found.append(_verdict(part, marks, subject.describe(place)))
            if part.has("rmse"):
                found[-1].sentences.extend(_rmse_against(part, first) if first else [])
                first = first or part
    return found


def _rmse_against(part: Subject, first: Subject) -> list[str]:
    with np.errstate(all="ignore"):
        ratios = part.flat("rmse") / first.flat("rmse")
    if not (ratios := ratios[np.isfinite(ratios)]).size:
        return []
    span = " to ".join(dict.fromkeys(f"{ratio:.2f}" for ratio in (ratios.min(), ratios.max())))
    return [f"Its RMSE is {span} times that of {first.describe({first.method: 0})}."]


def _verdict(part: Subject, flagged: xr.Dataset, method: str) -> Verdict:
    good, failed = _fits(part, "n_ok"), _fits(part, "n_failed")
    if not good:
        return Verdict(method, [f"Every one of its {failed:,} fits failed."], False)
    tested = [name for name in ("coverage", "bias") if name in flagged and flagged[name].notnull().any()]
    off = [name for name in tested if (flagged[name] == 1).any()]
    sentences = [_fault(part, name, _by_cell(part, flagged[name])) for name in off]
    if fine := [name for name in tested if name not in off]:
        words = {"coverage": f"coverage is within Monte Carlo error of {100 * part.level:g}%", "bias": "no bias shows"}
        sentence = " and ".join(words[name] for name in fine)
        sentences.append(f"{sentence[0].upper()}{sentence[1:]}.")
    if part.has("power"):
        power = part.flat("power")
        span = dict.fromkeys(f"{share:.1%}" for share in (np.nanmin(power), np.nanmax(power)))
        sentences.append(f"It rejects the null in {' to '.join(span)} of replicates.")
    if part.has("coverage"):
        without_interval = (part.summary["n_ok"] - judged_count(part.summary)).fillna(0)
        if bare := _fits(part, without_interval):
            sentences.append(f"{bare:,} of its {good:,} good fits gave no interval.")
    if failed:
        sentences.append(f"{failed:,} of its {good + failed:,} fits failed.")
    return Verdict(method, sentences or ["There is no truth to judge it by."], not off if tested else None)


def _by_cell(part: Subject, variable: str | xr.DataArray) -> np.ndarray:
    return part.flat(variable).reshape(-1, part.size(*part.own))


def _fits(part: Subject, counts: str | xr.DataArray) -> int:
    """A count of fits over all cells. One fit serves all the points of its cell."""
    return int(_by_cell(part, counts).max(1).sum())


def _fault(part: Subject, measure: str, marks: np.ndarray) -> str:
    value, error = (part.flat(name) for name in (measure, f"{measure}_mcse"))
    gap = np.where(marks.ravel() == 1, value - (part.ideal(measure) or 0), np.nan)
    worst = int(np.nanargmax(np.where(np.isnan(gap), gap, badness_of(part)[0] if measure == "coverage" else abs(gap))))
    if measure == "coverage":
        side = "too low" if np.nanmax(gap) < 0 else "too high" if np.nanmin(gap) > 0 else "off"
        opening, amount = f"Coverage is {side}", f"{number(100 * value[worst], 100 * error[worst])}%"
    else:
        opening, amount = "It is biased", with_error(value[worst], error[worst])
    cells, tested = np.flatnonzero((marks == 1).any(1)), int((~np.isnan(marks)).any(1).sum())
    common = _common(part, cells * marks.shape[1]) if cells.size < tested else {}
    how_many = "all" if cells.size == tested else f"{cells.size:,} of"
    scope = f" in {how_many} {tested:,} cells" if tested > 1 else ""
    if common:
        scope += f" ({'all with ' * (cells.size > 1)}{part.describe(common)})"
    where = part.describe({dim: at for dim, at in _place(part, worst).items() if dim not in common})
    return f"{opening}{scope}: at worst {amount}, for {where}." if where else f"{opening}{scope}: {amount}."


def _place(part: Subject, row: int) -> Place:
    positions = np.unravel_index(row, [part.size(dim) for dim in part.free])
    return dict(zip(part.free, map(int, positions), strict=True))


def _common(part: Subject, rows: np.ndarray) -> Place:
    """The levels of the design that all these rows share."""
    positions = np.unravel_index(rows, [part.size(dim) for dim in part.free])
    pairs = zip(part.free, positions, strict=True)
    return {dim: int(at[0]) for dim, at in pairs if dim not in part.own and (at == at[0]).all()}
