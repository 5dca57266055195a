"""One replicate of a study, fitted again in the foreground."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

from study.errors import StudyError
from study.fitted.bound_data import BoundData
from study.fitted.fit import Fit
from study.fitted.header import first_record
from study.measures.layout import column_name
from study.measures.selecting import selecting
from study.methods.method import Estimates
from study.plan.grid import Cell, locate
from study.plan.plan import Plan
from study.results.results import Results

_log = logging.getLogger("study")


@dataclass
class Replay:
    """One method's fit of one replicate. `stored` is why it failed in the run, if it did."""

    plan: Plan
    cell: Cell
    method: str
    replicate: int
    stored: str = ""
    results: Results | None = None

    def __repr__(self) -> str:
        return f"<Replay of {self.label}>"

    @property
    def label(self) -> str:
        return f"replicate {self.replicate} at {self.cell.label}, by {self.method}"

    @cached_property
    def data(self) -> pd.DataFrame:
        """The rows that the method saw."""
        return self.plan.simulate(self.cell, self.replicate)

    @cached_property
    def _outcome(self) -> tuple[Estimates | None, BaseException | None]:
        with threadpool_limits(1):
            try:
                return self.plan.compute(self.cell, [self.method], [self.replicate], strict=True)[self.method], None
            except (Exception, SystemExit) as error:
                return None, error

    @property
    def error(self) -> BaseException | None:
        """What made the fit fail, with its traceback."""
        return self._outcome[1]

    @property
    def record(self) -> dict[str, Any]:
        """The fit's status, engine, warning and diagnostics."""
        estimates, error = self._outcome
        return {"status": "failed", "reason": str(error)} if estimates is None else first_record(estimates.fits)

    @cached_property
    def estimates(self) -> dict[str, xr.Dataset]:
        """For each estimand, its estimate, sd, limits and truth. A failed fit has none."""
        estimates, _ = self._outcome
        found = {}
        for name, columns in estimates.estimates.items() if estimates else ():
            estimand, truth = self.plan.estimands[name], self.plan.truth(self.cell, name)
            variables = {
                column_name(estimand.dims, column): (estimand.dims, values.reshape(estimand.shape))
                for column, values in (columns | ({} if truth is None else {"truth": truth.value})).items()
            }
            found[name] = selecting(xr.Dataset(variables, estimand.coords))
        return found

    def warn_of_change(self) -> None:
        """Say so if a user's function no longer gives the run's estimates."""
        estimates, results = self.estimates, self.results
        if results is None or not self.plan.inputs.functions or self.replicate >= results.fits.sizes["replicate"]:
            return
        at = {**self.cell.coords, "method": self.method, "replicate": self.replicate}
        for name, again in estimates.items():
            stored = results.replicates[name]
            old = stored[column_name(stored.dims, "estimate")].sel(at).values.ravel()
            new = again[column_name(again.dims, "estimate")].values.ravel()
            for i in np.flatnonzero(~np.isclose(old, new, rtol=1e-6, atol=1e-9) & ~np.isnan(old))[:1]:
                _log.warning(
                    f"This is not the run's fit: the estimate of {name} was {old[i]:.7g}, and is now {new[i]:.7g}. A "
                    "function is not repeatable, or a file, an environment variable or a library has changed."
                )
                return

    @cached_property
    def fit(self) -> Fit | None:
        """The very draws behind the estimates, for a method with a formula whose fit succeeded."""
        if self.plan.spec.methods[self.method].has_code or self.error:
            return None
        with threadpool_limits(1):
            fitted = self.plan.refit(self.cell, self.method, self.replicate)
        table = self.plan.bound_cell(self.cell).sample(np.array([self.replicate])).table
        return Fit(BoundData.of_replicate(fitted, table, self.plan.spec.seed), fitted.fits)


def choose_replicate(
    plan: Plan,
    results: Results | None,
    replicate: int | None,
    method: str | None,
    failed: bool,
    levels: Mapping[str, Any],
) -> Replay:
    """A Replay that has not fitted anything yet."""
    if not plan.methods:
        raise StudyError("The spec has no method to replay. `study simulate` gives a replicate's rows.")
    cell = plan.cells[locate(plan.axes, levels)]
    plan.estimands_of(method or plan.methods[0])
    if failed:
        if results is None:
            raise StudyError("Only a run knows which fits failed: give its folder in place of the spec.")
        given = {dim: cell.coords[dim] for dim in levels} | {"method": method, "replicate": replicate}
        at = _first_failure(results, {dim: level for dim, level in given.items() if level is not None})
        method, replicate, cell = at.pop("method"), at.pop("replicate"), plan.cells[locate(plan.axes, at)]
    elif replicate is None:
        raise StudyError("Say which replicate to replay: by its number (--replicate), or as the first --failed.")
    assert replicate is not None
    found = Replay(plan, cell, method or plan.methods[0], replicate, results=results)
    found.data  # noqa: B018
    if results and len(results.failures()) and replicate < results.fits.sizes["replicate"]:
        reasons = results.fits[column_name(plan.axes, "reason")]
        found.stored = str(reasons.sel({**cell.coords, "method": found.method, "replicate": replicate}).item())
    return found


def _first_failure(results: Results, given: Mapping[str, Any]) -> dict[str, Any]:
    status = results.fits[column_name(results.fits.dims, "status")]
    status = status.isel({dim: status[dim].values == level for dim, level in given.items()})
    failures = np.argwhere(status.values == "failed")
    if not len(failures):
        raise StudyError(f"No fit in {results.folder} failed{' there' * bool(given)}.")
    return {
        str(dim): status[dim].values[i : i + 1].tolist()[0] for dim, i in zip(status.dims, failures[0], strict=True)
    }
