"""Refit some of a run's replicates with PyMC, and compare."""

import logging
import os
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from study import limits
from study.api.results import Results, load, plan_to_repeat
from study.arguments import checked, checked_methods
from study.checks.gaps import REPEATS, STATISTICS, compare
from study.errors import Problems, StudyError, encodable, printable
from study.measures.layout import column_name
from study.plan.grid import Cell, locate
from study.plan.plan import Plan
from study.report.sheet import Sheet
from study.streams import generator, stream_key

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FALSE_ALARM = 0.01
NEGLIGIBLE = 0.1  # posterior SDs: such a gap moves the coverage of a 95% interval by half a point

_DIAGNOSTICS = {"error": 1, "pareto_k": 1, "ess": -1, "shortcut_error": 1, "rhat": 1}  # the sign of a bad value
_FIT = ["method", "cell", "replicate"]

_log = logging.getLogger("study")


@checked_methods
@dataclass(frozen=True, repr=False)
class Audit:
    """`gaps` has a row for each refitted replicate, quantity and statistic. Its `gap`, the Monte Carlo `error` of that
    and the most that is `allowed` are in posterior SDs. `unchecked` says which fits could not be compared, and why."""

    gaps: pd.DataFrame
    unchecked: tuple[str, ...]

    @property
    def passed(self) -> bool:
        return not self.gaps.flagged.any()

    @property
    def worst(self) -> pd.DataFrame:
        """For each fit, the row whose gap is largest beside what is allowed."""
        excess = (self.gaps.gap.abs() / self.gaps.allowed).fillna(np.inf)
        return self.gaps.loc[excess.groupby([self.gaps[name] for name in _FIT], sort=False).idxmax()]

    @property
    def verdict(self) -> str:
        rate = f"A right engine is flagged in about {FALSE_ALARM:.0%} of audits or fewer."
        flagged, count = int(self.worst.flagged.sum()), len(self.worst)
        if flagged:
            return f"Flagged: {flagged} of {count} fits lie further from PyMC's than Monte Carlo error explains. {rate}"
        return f"Passed: {count} of {count} fits agree with PyMC's within Monte Carlo error. {rate}"

    def text(self, width: int = 80) -> str:
        header, tables = ["replicate", "chosen", "furthest", "gap", "allowed", ""], []
        for (method, cell), fits in self.worst.groupby(_FIT[:2], sort=False):
            rows = [
                [
                    str(fit.replicate),
                    fit.chosen,
                    f"{fit.quantity}, {fit.statistic}",
                    f"{fit.gap:.2f}",
                    f"{fit.allowed:.2f}",
                    "!" * fit.flagged,
                ]
                for fit in fits.itertuples()
            ]
            sheet = Sheet(f"{method} at {cell}", header, rows, 3)
            tables.append((sheet if fits.flagged.any() else sheet.without("")).text(width))
        lines = ("Gaps are in posterior SDs.", *self.unchecked, self.verdict)
        return "\n\n".join([*tables, "\n".join(textwrap.fill(printable(line), width) for line in lines)])

    def __repr__(self) -> str:
        return encodable(self.text())

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """Every gap of every refitted replicate, beside what Monte Carlo error explains."""
        from study.report.checks import audit_gaps
        from study.report.style import saved

        return saved(audit_gaps(self.gaps.groupby(_FIT, sort=False)), path)


def _methods(plan: Plan, method: str | None) -> list[str]:
    if method is not None:
        plan.estimands_of(method)
    asked = {name: each for name, each in plan.spec.methods.items() if method in (None, name)}
    found = [name for name, each in asked.items() if each.formula and each.engine != "mle" and each.values is None]
    if not found:
        raise StudyError(
            f"{'This run has no method' if method is None else f'{method} is no method'} that PyMC can fit again. "
            "An audit needs a formula with priors, and an engine other than mle."
        )
    return found


def _choose(fits: xr.Dataset, dims: list[str], random: int, worst: int, key: int) -> dict[tuple[int, ...], str]:
    """Places among the cells' dims and the replicates, each with why it was chosen. Random ones visit cells in turn."""

    def column(name: str) -> Any:
        return fits[column_name(dims, name)].transpose(*dims, "replicate").values

    is_open, chosen = column("status") == "ok", dict[int, str]()
    badness = {name: sign * column(name) for name, sign in _DIAGNOSTICS.items() if column_name(dims, name) in fits}
    for name, values in list(badness.items()) * worst:
        candidates = np.flatnonzero(is_open & ~np.isnan(values))
        if len(chosen) < worst and candidates.size and np.ptp(values.flat[candidates]) > 0:
            place = candidates[np.argmax(values.flat[candidates])]
            is_open.flat[place], chosen[place] = False, f"worst {name}"
    rng, by_cell = generator(key, 0), is_open.reshape(-1, is_open.shape[-1])
    wanted = min(random + worst, len(chosen) + is_open.sum())  # an engine without diagnostics gets more random ones
    while len(chosen) < wanted:
        for cell in rng.permutation(np.flatnonzero(by_cell.any(axis=1)))[: wanted - len(chosen)]:
            replicate = rng.choice(np.flatnonzero(by_cell[cell]))
            by_cell[cell, replicate], chosen[cell * by_cell.shape[1] + replicate] = False, "at random"
    return {tuple(map(int, np.unravel_index(place, is_open.shape))): chosen[place] for place in sorted(chosen)}


def _stored(results: Results, cell: Cell, method: str, replicate: int) -> dict[str, dict[str, Any]]:
    found = {}
    for name in results.plan.estimands_of(method):
        data, dims = results.replicates[name], results.plan.estimands[name].dims
        own = data.sel({**cell.coords, "method": method, "replicate": replicate})
        found[name] = {each: own[column_name(data.dims, each)].transpose(*dims).values.ravel() for each in STATISTICS}
    return found


def _check_counts(random: int, worst: int, draws: int) -> None:
    problems = Problems()
    for name, value, least, most in (
        ("random", random, 0, limits.AUDITED_FITS),
        ("worst", worst, 0, limits.AUDITED_FITS),
        ("draws", draws, 1000, limits.RUN_DRAWS),
    ):
        if not least <= value <= most:
            problems.add(name, f"must be a whole number from {least:,} to {most:,}; got {value!r}.")
    if not problems and not random + worst:
        problems.add("random", "and worst are both 0, which leaves nothing to audit.")
    problems.raise_any()


@checked
def audit(
    source: Results | str | os.PathLike[str],
    method: str | None = None,
    *,
    random: int = 3,
    worst: int = 3,
    draws: int = 2000,
    where: Mapping[str, Any] | None = None,
    **levels: Any,
) -> Audit:
    """Fit again with PyMC, for each Bayesian method of a run, `random` replicates and the `worst` by diagnostics.

    `draws` is the accuracy asked of PyMC. Keywords, as in `n=100`, or `where` keep to some of the cells.
    This runs the code that is stored in the folder, so trust it as you would a script.
    """
    _check_counts(random, worst, draws)
    results = source if isinstance(source, Results) else load(source)
    plan, levels = plan_to_repeat(results), {**(where or {}), **levels}
    fixed, dims = plan.cells[locate(plan.axes, levels)].coords, list(plan.axes)
    fits, chosen = results.fits.sel({dim: [fixed[dim]] for dim in levels}), []
    for name in _methods(plan, method):
        own = fits.sel({"method": name})
        for (*places, place), why in _choose(own, dims, random, worst, stream_key(plan.spec.seed, "audit")).items():
            one = own.isel(dict(zip(dims, places, strict=True)) | {"replicate": place})
            cell = plan.cell(**{dim: one[dim].item() for dim in dims})
            chosen.append((name, cell, int(one["replicate"]), why, str(one[column_name(dims, "engine")].item())))
    tables, unchecked = [], []
    for count, (name, cell, replicate, why, engine) in enumerate(chosen, 1):
        label = f"replicate {replicate} of {name} at {cell.label}"
        _log.info(f"PyMC is fitting {label} ({count} of {len(chosen)}).")
        try:
            table = compare(plan, cell, name, replicate, _stored(results, cell, name, replicate), draws)
        except StudyError as error:
            unchecked.append(f"Not checked: {label}, since {error}.")
            continue
        about = {"method": name, "cell": cell.label, "replicate": replicate, "chosen": why, "engine": engine}
        tables.append(table.assign(**about)[[*about, *table]])
    if not tables:
        raise StudyError("\n".join(unchecked) or "No fit has succeeded there, so there is nothing to audit.")
    gaps = pd.concat(tables, ignore_index=True)
    gaps["allowed"] = np.maximum(-stdtrit(REPEATS, FALSE_ALARM / (2 * len(gaps))) * gaps.error, NEGLIGIBLE)
    return Audit(gaps.assign(flagged=~(gaps.gap.abs() <= gaps.allowed)), tuple(unchecked))
