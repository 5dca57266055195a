"""The samples of one cell: a process, a scheme and a size."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from study import limits
from study.data.table import Table
from study.distributions.rowwise import Array
from study.errors import Problems, StudyError
from study.process.finite import FiniteSelection
from study.process.frame import Index
from study.process.infinite import InfiniteSelection
from study.process.process import Process
from study.process.rows import Rows
from study.process.scheme import Scheme, bind_scheme
from study.streams import stream_key
from study.survey.design import Assignment, SurveyDesign, collapse_strata

_RECYCLED_BYTES = 30 << 20


@dataclass(frozen=True)
class Drawn:
    """A block of samples. `table` is what methods see: no hidden variable, and NaN for what is not observed."""

    table: Table
    rows: Rows
    replicates: Index
    selection: FiniteSelection | InfiniteSelection
    scheme: Scheme

    @property
    def parameters(self) -> Mapping[str, Array]:
        return self.rows.parameters

    @property
    def populations(self) -> Index | None:
        return self.selection.populations(self.replicates)

    @cached_property
    def inclusion(self) -> Array:
        """Each row's chance of being in its sample. From an infinite population, only their ratios have meaning."""
        chances = self.selection.inclusion(self.rows, self.replicates)
        return self.rows.thinned(self.rows.in_rows(chances, self.scheme.tier))

    def design(self, variables: Collection[str], with_inclusion: bool) -> SurveyDesign:
        """The design as a method that reads these variables may know it. Chances of inclusion are dear, so optional."""
        rows, scheme, process = self.rows, self.scheme, self.scheme.process
        design = SurveyDesign(self.table.starts, inclusion=self.inclusion if with_inclusion else None)
        if process.unit is not None:
            design = replace(design, clusters=rows.thinned(rows.column(process.unit)))
        if (positions := scheme.strata(rows)) is not None:
            strata = collapse_strata(scheme.quotas)[positions.astype(np.int64)]
            design = replace(design, strata=rows.in_rows(strata, process.units.outermost))
        if process.finite and not process.replace:
            is_fixed = process.file is not None and process.sources([scheme.quota_variable]) <= process.given
            design = replace(design, population="fixed" if is_fixed else "redrawn")
        assignments = tuple(
            self._assignment(name, shares)
            for name, shares in scheme.assigned_shares.items()
            if name in process.sources(variables) and not process.units.is_shared(process.tiers[name])
        )
        may_cluster = process.unit is None and process.calls_user(variables)
        return replace(design, assignments=assignments, may_cluster=may_cluster)

    def _assignment(self, name: str, shares: Array) -> Assignment:
        rows, process = self.rows, self.rows.process
        unit = process.tiers[name][-1] if name in process.unit_level else None
        sizes = rows.unit_sizes(unit) if unit is not None and unit != process.unit else None
        return Assignment(name, rows.column(name).astype(np.int64), shares, unit is not None and sizes is None, sizes)


class Sampler:
    """A sample depends on the seed, n, the scheme, the parameters that these read and its replicate's number."""

    def __init__(
        self, process: Process, n: int, weight: str | None = None, by: str | None = None, shares: str | None = None
    ) -> None:
        if not 1 <= n <= limits.SAMPLE_ROWS:
            raise StudyError(f"n must be from 1 to {limits.SAMPLE_ROWS:,}; it is {n:,}.")
        self.process, self.n = process, int(n)
        scheme = self._scheme = bind_scheme(process, self.n, weight, by, shares)
        self.used = scheme.used
        rule = scheme.weight.expression.canonical if scheme.weight and scheme.weight.expression else None
        values = {name: process.parameters[name] for name in self.used}
        self.key = stream_key(process.key, "sample", scheme.quotas, rule, by, values)
        self._selection = (FiniteSelection if process.finite else InfiniteSelection)(scheme, self.key)
        # Once it has freed one block this large, glibc keeps smaller ones instead of faulting in fresh pages each time.
        np.empty(_RECYCLED_BYTES, np.uint8)

    @cached_property
    def rows(self) -> int:
        """About how many rows a sample has."""
        return round(self.n * self._scheme.unit_rows)

    @cached_property
    def leaves_out(self) -> bool:
        """Whether some trial rows have no chance of selection, so that no weights can restore the population."""
        scheme = self._scheme
        rows = scheme.trial(scheme.trial_size, stream_key(self.key, "check"))
        weights, strata = scheme.weights(rows), scheme.strata(rows)
        unsampled = strata is not None and not np.isin(strata, np.flatnonzero(scheme.quotas)).all()
        return unsampled or (weights is not None and not weights.all())

    def sample(self, replicates: Index) -> Drawn:
        replicates = np.ascontiguousarray(replicates, np.int64)
        rows = self._selection.select(replicates, self.process.draw_parameters(self.key, replicates))
        table = rows.select(self.process.visible)
        masked = {name: self._masked(rows, name) for name in self.process.observed}
        table = replace(table, columns={**table.columns, **masked})
        return Drawn(table, rows, replicates, self._selection, self._scheme)

    def _masked(self, rows: Rows, name: str) -> Array:
        rule = self.process.observed[name]
        seen = rows.in_rows(rows.value(rule), rule.tier)
        return rows.thinned(np.where(seen == 1, rows.column(name), np.nan))

    def check(self) -> None:
        """Raise the faults that show in trial rows, such as a negative sd or a scheme that can never fill n."""
        process, problems = self.process, Problems()
        if self.rows > limits.SAMPLE_ROWS:
            raise StudyError(f"a sample would have about {self.rows:,} rows; the limit is {limits.SAMPLE_ROWS:,}.")
        if (values := self.rows * len(process.vector_columns)) > limits.VECTOR_VALUES:
            raise StudyError(f"a sample's vectors would have {values:,} values; the limit is {limits.VECTOR_VALUES:,}.")
        rows = self._scheme.trial(self._scheme.trial_size, stream_key(self.key, "check"))
        for name in process.variables:
            with problems.at(""):
                rows.own(name)
        for rule in process.observed.values():
            with problems.at(""):
                rows.value(rule)
        problems.raise_any()
        self._selection.check()
        if any(variable.assigns for variable in process.variables.values()):
            _ = self.sample(np.zeros(1, np.int64)).rows.table
