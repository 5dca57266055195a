"""Look at a study before running it."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from study.arguments import Place, checked_methods
from study.checks import check_text, forecast
from study.errors import encodable
from study.plan.description import Description, describe
from study.plan.grid import Cell
from study.plan.plan import Plan
from study.plan.sample_statistics import describe_samples, described_cells, parameters_of
from study.report.design import samples_sheet
from study.report.labels import Labels, point_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SETTINGS = 12  # of the parameters, where the grid has more
_SECONDS = 8  # for all the large samples of slow methods


@checked_methods
@dataclass(frozen=True, repr=False)
class Check:
    """What can be known of a study in seconds. Each part is computed when it is first asked for; `print` shows all."""

    plan: Plan

    @cached_property
    def description(self) -> Description:
        return describe(self.plan)

    @cached_property
    def _groups(self) -> list[list[Cell]]:
        return described_cells(self.plan)

    @cached_property
    def truths(self) -> pd.DataFrame:
        """Each quantity's truth and its error. One that varies by replicate has its mean and `sd` over 200 of them."""
        rows = []
        for (cell, *_), (name, estimand) in itertools.product(
            forecast.spread(self._groups, _SETTINGS), self.plan.estimands.items()
        ):
            if (truth := self.plan.truth(cell, name)) is not None:
                values = zip(truth.value, truth.error, np.zeros(estimand.size), strict=True)
            else:
                each = forecast.varying_truths(self.plan, cell, name)
                sd = each.std(axis=0, ddof=1)
                values = zip(each.mean(axis=0), sd / np.sqrt(len(each)), sd, strict=True)
            rows += [
                (*parameters_of(cell).values(), name, at, *own)
                for at, own in zip(point_names(estimand.coords), values, strict=True)
            ]
        return pd.DataFrame(
            rows, columns=[*parameters_of(self.plan.cells[0]), "estimand", "at", "truth", "truth_error", "sd"]
        )

    @cached_property
    def samples(self) -> pd.DataFrame:
        """Means, SDs and shares in the population and in each scheme's samples, at the grid's last parameter values."""
        process = self.plan.process(self.plan.cells[0])
        names = process.names if process.file is None else self.description.nodes
        return describe_samples(self.plan, self._groups[-1], names)

    @cached_property
    def bias(self) -> pd.DataFrame:
        """Each method's `bias` in large samples, of size `n`: the part that a simple random sample would have too
        (`bias_random`), and the part that selection adds (`bias_selection`), each with its Monte Carlo error."""
        rows, plan = [], self.plan
        trials = list(itertools.product(itertools.chain(*forecast.spread(self._groups, _SETTINGS)), plan.methods))
        for cell, method in trials:
            if not any(plan.estimands[name].has_truth for name in plan.estimands_of(method)):
                continue
            own, random = forecast.large_sample_bias(plan, cell, method, min(max(_SECONDS / len(trials), 0.3), 2))
            for name, (bias, error, shared) in own.estimands.items():
                base, base_error, _ = random.estimands.get(name, np.full((3, bias.size), np.nan))
                added = bias - base, np.hypot(error, base_error) * (own is not random)
                error, base_error = np.hypot(error, shared), np.hypot(base_error, shared)
                place = (cell.selection, *parameters_of(cell).values(), method, name)
                quantities = zip(
                    point_names(plan.estimands[name].coords), bias, error, base, base_error, *added, strict=True
                )
                rows += [(*place, at, own.n, *values) for at, *values in quantities]
        measures = [name + twin for name in ("bias", "bias_random", "bias_selection") for twin in ("", "_mcse")]
        return pd.DataFrame(
            rows, columns=["selection", *parameters_of(plan.cells[0]), "method", "estimand", "at", "n", *measures]
        )

    @cached_property
    def cost(self) -> forecast.Cost:
        """The run's `seconds` on one core and its `bytes` on disk, and the `failures` of the trial that timed it."""
        return forecast.estimate_cost(self.plan)

    def dag(self, path: Place | None = None) -> "Figure":
        from study.report.plots.dag import dag
        from study.report.style import saved

        names = {name: label for name, label in self.plan.spec.labels.items() if isinstance(label, str)}
        return saved(dag(self.description, Labels(names)), path)

    def sections(self, width: int = 80) -> Iterator[str]:
        """The text, a part at a time."""
        plan, count = self.plan, len(self._groups)
        some = f"Of the grid's {count:,} settings of the parameters, {_SETTINGS} are shown." * (count > _SETTINGS)
        yield check_text.design(plan, self.description, width)
        if len(self.samples):
            yield samples_sheet(self.samples, parameters_of(self._groups[-1][0]), Labels()).text(width) + "\n"
        if self.truths["truth"].notna().any():
            yield check_text.truths(self.truths, some, width)
        if not (plan.methods and plan.estimands):
            yield "There is nothing to run yet: a study needs a method and an estimand.\n"
            return
        cost = self.cost
        if len(self.bias):
            yield check_text.bias(self.bias, some, width)
        yield check_text.cost(plan, cost, width)

    def __repr__(self) -> str:
        return encodable("\n".join(self.sections()))
