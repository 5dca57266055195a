"""Refit some of a run's replicates with PyMC, and compare."""

import logging
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from study.arguments import Place, checked_methods
from study.checks.gaps import REPEATS, STATISTICS, compare
from study.errors import StudyError, encodable, printable
from study.measures.layout import column_name
from study.plan.grid import Cell, locate
from study.plan.plan import Plan
from study.report.sheet import Sheet
from study.results.results import Results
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
        flagged = int(self.worst.flagged.sum())
        count = len(self.worst)
        if flagged:
            return f"Flagged: {flagged} of {count} fits lie further from PyMC's than Monte Carlo error explains. {rate}"
        return f"Passed: {count} of {count} fits agree with PyMC's within Monte Carlo error. {rate}"

    def text(self, width: int = 80) -> str:
        header = ["replicate", "chosen", "furthest", "gap", "allowed", ""]
        tables = []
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

    def plot(self, path: Place | None = None) -> "Figure":
        """Every gap of every refitted replicate, beside what Monte Carlo error explains."""
        from study.report.checks import audit_gaps
        from study.report.style import saved

        return saved(audit_gaps(self.gaps.groupby(_FIT, sort=False)), path)


def _methods(plan: Plan, method: str | None) -> list[str]:
    if method is not None:
        plan.estimands_of(method)
    asked = {name: each for name, each in plan.spec.methods.items() if method in (None, name)}
    found = [name for name, each in asked.items() if not each.has_code and each.engine != "mle" and each.values is None]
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

    is_open = column("status") == "ok"
    chosen: dict[int, str] = {}
    badness = {name: sign * column(name) for name, sign in _DIAGNOSTICS.items() if column_name(dims, name) in fits}
    for name, values in list(badness.items()) * worst:
        candidates = np.flatnonzero(is_open & ~np.isnan(values))
        if len(chosen) < worst and candidates.size and np.ptp(values.flat[candidates]) > 0:
            place = candidates[np.argmax(values.flat[candidates])]
            is_open.flat[place] = False
            chosen[int(place)] = f"worst {name}"
    rng = generator(key, 0)
    by_cell = is_open.reshape(-1, is_open.shape[-1])
    wanted = min(random + worst, len(chosen) + is_open.sum())  # an engine without diagnostics gets more random ones
    while len(chosen) < wanted:
        for cell in rng.permutation(np.flatnonzero(by_cell.any(axis=1)))[: wanted - len(chosen)]:
            replicate = rng.choice(np.flatnonzero(by_cell[cell]))
            by_cell[cell, replicate] = False
            chosen[cell * by_cell.shape[1] + replicate] = "at random"
    return {tuple(map(int, np.unravel_index(place, is_open.shape))): chosen[place] for place in sorted(chosen)}


def _stored(results: Results, cell: Cell, method: str, replicate: int) -> dict[str, dict[str, Any]]:
    found = {}
    for name in results.plan.estimands_of(method):
        data, dims = results.replicates[name], results.plan.estimands[name].dims
        own = data.sel({**cell.coords, "method": method, "replicate": replicate})
        found[name] = {each: own[column_name(data.dims, each)].transpose(*dims).values.ravel() for each in STATISTICS}
    return found


def audit_run(
    results: Results, method: str | None, levels: Mapping[str, Any], random: int, worst: int, draws: int
) -> Audit:
    """Refit and compare. A gap may be `NEGLIGIBLE`, or t times its error, with t by Bonferroni's rule over all gaps."""
    plan = results.plan
    dims = list(plan.axes)
    fixed = plan.cells[locate(plan.axes, levels)].coords
    fits = results.fits.sel({dim: [fixed[dim]] for dim in levels})
    chosen = []
    for name in _methods(plan, method):
        own = fits.sel({"method": name})
        for (*places, place), why in _choose(own, dims, random, worst, stream_key(plan.spec.seed, "audit")).items():
            one = own.isel(dict(zip(dims, places, strict=True)) | {"replicate": place})
            cell = plan.cell(**{dim: one[dim].item() for dim in dims})
            chosen.append((name, cell, int(one["replicate"]), why, str(one[column_name(dims, "engine")].item())))
    tables = []
    unchecked = []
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
