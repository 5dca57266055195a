"""A block of samples made ready for one model: complete rows, weights, the centred design, the likelihood."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from study.data.table import Table
from study.distributions.univariate import Univariate
from study.errors import StudyError
from study.inference.priors import ScaledPriors
from study.jit.vectors import Floats, Integers
from study.regression.distributional.model import DistributionalModel
from study.regression.distributional.priors import regress_each, scale_each
from study.regression.likelihood.block import RowLikelihood, family_sums
from study.regression.likelihood.intercepts import InterceptLikelihood
from study.regression.likelihood.partial import PartialLikelihood, partial_likelihood
from study.regression.likelihood.rows import (
    OFFSET,
    TRIALS,
    WEIGHT,
    X,
    Y,
    centre,
    gather,
    sort_into_strata,
    without_outliers,
)
from study.regression.mixed.covariance import lkj_draws
from study.regression.model import Model, variables_read
from study.regression.priors import resolve_priors
from study.regression.row_faults import RowFaults, checked_outcome, require_flags, require_nesting
from study.regression.scales import Regression, regress, scale_priors
from study.regression.weights import margins_in, raked
from study.regression.written.model import WrittenModel
from study.regression.written.symbolic_model import SymbolicModel
from study.survey.calibration import calibration_residuals
from study.survey.design import SurveyDesign, first_groups, number_groups


@dataclass(frozen=True)
class Sample:
    """`sampled` holds every row, drawn by `sampling`. `table` holds those that are used, which are its rows `used`
    (None for all), and `y`, `weights`, `frequencies` and `clusters` follow its order.

    A replicate with an entry in `faults` cannot be fitted, and has no rows. Sampling weights have a mean of 1 in each
    replicate. `y` holds an ordinal outcome's positions. `clusters` numbers the groups through the whole block.
    `rows` and `bounds` are as in `likelihood.rows`; sorted row i is row order[i] of the table. `means` (R, p) are
    where the priors on the intercept and the thresholds apply.
    """

    model: Model
    sampled: Table
    sampling: SurveyDesign
    used: Integers | None
    table: Table
    faults: dict[int, str]
    y: Floats
    weights: Floats | None
    frequencies: Floats | None
    clusters: Integers | None
    rows: Floats
    bounds: Integers
    order: Integers | None
    means: Floats

    @property
    def replicates(self) -> int:
        return self.table.replicates

    @cached_property
    def n_used(self) -> Floats:
        if self.frequencies is None:
            return np.diff(self.table.starts).astype(np.float64)
        return np.bincount(self.table.owners(), self.frequencies, self.replicates).astype(np.float64)

    @cached_property
    def events(self) -> Floats:
        """How many uncensored observations each row stands for."""
        counts = np.ones(self.table.rows) if self.frequencies is None else self.frequencies
        for factor in self.model.censored.values():
            counts = counts * (self.model.context.values(factor, self.table) == 0)
        return counts

    @property
    def event_counts(self) -> Floats:
        return np.bincount(self.table.owners(), self.events, self.replicates).astype(np.float64)

    @cached_property
    def cluster_starts(self) -> Integers:
        assert self.clusters is not None
        return first_groups(self.table.starts, self.clusters)

    @cached_property
    def likelihood(self) -> RowLikelihood | InterceptLikelihood | PartialLikelihood:
        model, slopes = self.model, self.model.parameters.slopes
        if isinstance(model, SymbolicModel):
            return model.likelihood_of(self.table, self.rows, self.order, self.bounds)
        if model.family.is_partial:
            return partial_likelihood(self.rows, self.table.starts, self.events)
        sums = family_sums(model.family, model.link, model.recorded is not None)
        recorded = np.eye(2) if model.recorded is None else model.recorded
        layout = (slopes.start, *model.parameters.slots(len(model.groups)), recorded)
        logistic = model.family.has_thresholds and model.link.is_logistic and model.recorded is None
        if not model.groups:
            traits = (logistic, model.predictor_bounds, model.is_linear, model.recorded is not None)
            return RowLikelihood(sums, self.rows, self.bounds, layout, *traits)
        inner = RowLikelihood(sums, np.vstack([self.rows, np.ones(self.table.rows)]), self.bounds, layout, logistic)
        places = np.array([*range(slopes.stop), *range(slopes.stop + 1, len(model.names)), slopes.stop])
        return InterceptLikelihood(inner, self.cluster_starts, places)

    @cached_property
    def regression(self) -> Regression:
        if isinstance(self.model, DistributionalModel):
            return regress_each(self.model, self.rows, self.table.starts)
        return regress(self.model, self.rows, self.table.starts)

    @cached_property
    def priors(self) -> ScaledPriors:
        if any(prior.rule for prior in self.model.priors):
            if isinstance(self.model, DistributionalModel):
                uncensored = self.event_counts / np.maximum(self.n_used, 1) if self.model.censored else 1.0
                return scale_each(self.model, self.regression, self.rows, self.table.starts, uncensored)
            return scale_priors(self.model, self.regression, *without_outliers(self.rows, self.table.starts))
        shape = (self.replicates, len(self.model.names))
        return ScaledPriors(self.model.priors, np.zeros(shape), np.ones(shape))

    @cached_property
    def resolved_priors(self) -> list[Univariate]:
        """The first replicate's prior for each parameter, on the centred scale."""
        return resolve_priors(self.priors, 0)

    @cached_property
    def category_weights(self) -> Floats:
        """The weight in each category of an ordinal outcome (R, K)."""
        count = self.bounds.shape[1] - 1
        if self.weights is None and self.frequencies is None and not self.model.groups:
            return np.diff(self.bounds).astype(np.float64)
        cells = self.table.owners() * count + self.rows[Y].astype(np.int64)
        return np.bincount(cells, self.rows[WEIGHT], self.replicates * count).astype(np.float64).reshape(-1, count)

    def one(self, r: int) -> "Sample":
        if self.replicates == 1:
            return self
        return prepare(self.model, self.sampled.part(r, r + 1), self.sampling.part(r, r + 1))

    def sorted(self, column: NDArray) -> NDArray:
        return column if self.order is None else column[self.order]

    @property
    def outcomes(self) -> Floats:
        """The used rows' outcomes as they count in a mean."""
        if isinstance(self.model, SymbolicModel):
            return self.model.counted(self.y)
        return self.model.values[self.y.astype(np.intp)] if self.model.family.has_thresholds else self.y

    @cached_property
    def is_used(self) -> NDArray[np.bool_]:
        """Whether each sampled row is used."""
        return self.among_sampled(np.ones(self.table.rows)) > 0

    def among_sampled(self, values: Floats) -> Floats:
        """The used rows' values (..., rows) laid out over all sampled rows, with 0 for the others."""
        return scatter(values, self.used, self.sampled.rows)

    @cached_property
    def unit_design(self) -> SurveyDesign:
        """The design as it was drawn, unless the method names other clusters: nothing else is then known. A group term
        names them only where the design does not know its own."""
        model, columns, design = self.model, self.sampled.columns, self.sampling
        name = model.context.frequencies
        counts = None if name is None else np.nan_to_num(self.sampled.numbers(name))
        labels = columns[model.cluster] if model.cluster else None
        if labels is None and model.groups and design.may_cluster:
            labels = columns[model.groups[0].by[0]]
        if labels is not None and not (design.clusters is not None and np.array_equal(design.clusters, labels)):
            design = replace(design, clusters=labels, strata=None, assignments=(), population="infinite")
            counts = ~np.isnan(labels) * (1.0 if counts is None else counts)
        return replace(design, frequencies=counts)

    @cached_property
    def design(self) -> SurveyDesign:
        """The design that the fit's errors follow: all of it under `weights = "design"`, its strata under other
        weights, and without weights only the used rows in their clusters or groups."""
        model = self.model
        if model.weights == "design" or (model.is_weighted and model.cluster):
            return self.unit_design
        if model.is_weighted:
            return replace(self.unit_design, clusters=None, population="infinite")
        counts = self.among_sampled(np.ones(self.table.rows) if self.frequencies is None else self.frequencies)
        clusters = self.sampled.columns[model.cluster] if model.cluster else None
        if clusters is None and self.clusters is not None:
            clusters = self.among_sampled(self.clusters.astype(np.float64) + 1)
        return SurveyDesign(self.sampled.starts, clusters, frequencies=counts)

    def unsorted(self, values: Floats) -> Floats:
        """Sorted rows' values (k, rows) in the order of the sampled rows, with 0 for those not used."""
        return self.among_sampled(scatter(values, self.order, self.table.rows))

    def calibrated(self, influence: Floats) -> Floats:
        """Sampled rows' influences on the fit (k, rows), less the part that raking to margins removes."""
        if not self.model.margins:
            return influence
        margins, weights = margins_in(self.sampled, self.model.margins), self.unsorted(self.rows[WEIGHT])
        return calibration_residuals(influence, weights, margins, self.sampled.starts)

    def pointwise(self, draws: Floats) -> Floats:
        """The first replicate's weighted log-likelihood (rows, N) at original-scale draws; by group if it has any."""
        assert not isinstance(self.likelihood, PartialLikelihood)
        values = self.likelihood.pointwise(0, self.model.parameters.uncentre(draws.copy(), -self.means))
        return values if self.order is None or self.model.groups else values[np.argsort(self.order[: len(values)])]

    def prior_draws(self, count: int, rng: np.random.Generator) -> Floats:
        """(d, count) on the original scale, from the first replicate's priors. Thresholds are sorted."""
        draws = np.array([prior.quantile(rng.uniform(2.0**-53, 1, count)) for prior in self.resolved_priors])
        draws[self.model.parameters.ordered].sort(axis=0)
        draws[self.model.parameters.correlations] = lkj_draws(self.model.groups, count, rng)
        return self.model.parameters.uncentre(draws, self.means)


def scatter(values: Floats, places: Integers | None, size: int) -> Floats:
    """Values (..., k) put at these of `size` places, with 0 at the others. Without places they are all, in order."""
    if places is None:
        return values
    out = np.zeros((*values.shape[:-1], size))
    out[..., places] = values
    return out


def given_weights(model: Model, table: Table, design: SurveyDesign) -> Floats:
    """Each sampled row's weight before any raking."""
    if not isinstance(model.weights, str):
        return np.ones(table.rows) if model.weights is None else model.context.values(model.weights, table)
    if design.inclusion is None:
        raise StudyError("weights = 'design' needs a selection scheme. For real data, name the column of weights.")
    return 1 / design.inclusion


def _complete(model: Model, table: Table, weights: Floats | None) -> NDArray[np.bool_] | None:
    """Which rows have every value, and a weight and a frequency other than 0. None if all do."""
    columns = [table.columns[name] for name in model.variables]
    gaps = [np.isnan(column) for column in columns if np.isnan(column @ column)]
    if gaps and isinstance(model, WrittenModel):
        gaps = [np.isnan(table.columns[name]) for name in variables_read(model, with_formula=False)]
        gaps.append(~model.usable_rows(table))
    if model.context.frequencies is not None:
        gaps.append(table.numbers(model.context.frequencies) == 0)
    if weights is not None and not weights.all():
        gaps.append(weights == 0)
    return ~np.logical_or.reduce(gaps) if gaps else None


def _sampling_weights(
    model: Model, table: Table, given: Floats, frequencies: Floats | None, faults: RowFaults
) -> Floats:
    """Raked to any margins, and scaled to a mean of 1 in each replicate."""
    faults.require(
        table, (given > 0) & (given < np.inf), lambda i: f"a weight is {given[i]:g}; none may be negative or infinite"
    )
    counts = np.ones(table.rows) if frequencies is None else frequencies
    totals, reasons = raked(given * counts, margins_in(table, model.margins), table.starts)
    faults.found = reasons | faults.found
    owners = table.owners()
    return totals / counts * (np.bincount(owners, counts) / np.bincount(owners, totals))[owners]


def cluster_codes(table: Table, names: tuple[str, ...]) -> Integers:
    """Number the combinations of these variables in sorted order, and on through the replicates."""
    return number_groups(table.starts, [table.columns[name] for name in names])


def _arrange(model: Model, table: Table, y: NDArray, clusters: Integers | None) -> tuple[Integers | None, Integers]:
    """The order of the rows, and the bounds of their strata."""
    starts, order = table.starts, None
    if clusters is not None:
        order = np.argsort(clusters, kind="stable")
        starts, y = np.concatenate([[0], np.cumsum(np.bincount(clusters))]).astype(np.int64), y[order]
    if not model.family.is_polytomous:
        return order, np.column_stack([starts[:-1], starts[1:]])
    within, bounds = sort_into_strata(y, starts, len(model.categories or ()))
    return within if order is None else order[within], bounds


def prepare(model: Model, table: Table, sampling: SurveyDesign | None = None) -> Sample:
    """Drop incomplete rows, and set aside with its reason each replicate whose rows the model cannot take."""
    sampling = replace(sampling or SurveyDesign(table.starts), weights_by_design=model.weights == "design")
    with np.errstate(all="ignore"):
        weights = given_weights(model, table, sampling) if model.is_weighted else None
        return _prepare(model, table, sampling, weights, _complete(model, table, weights), {})


def _prepare(
    model: Model,
    sampled: Table,
    sampling: SurveyDesign,
    given: Floats | None,
    keep: NDArray[np.bool_] | None,
    earlier: dict[int, str],
) -> Sample:
    table = sampled if keep is None else sampled.where(keep)
    used = None if keep is None else np.flatnonzero(keep)
    faults, name = RowFaults(), model.context.frequencies
    frequencies = None if name is None else table.numbers(name)
    if frequencies is not None:
        whole = (frequencies > 0) & (frequencies < np.inf) & (frequencies == np.floor(frequencies))
        faults.require(
            table, whole, lambda i: f"the frequencies {name} must be whole numbers from 0 up; one is {frequencies[i]:g}"
        )
    trials = 1.0 if model.trials is None else model.trials_of(table)
    y, weights = checked_outcome(model, table, trials, faults), None
    if given is not None:
        weights = _sampling_weights(model, table, given if used is None else given[used], frequencies, faults)
    for design in (model.design, *(group.design for group in model.groups)):
        faults.found = design.faults(table) | faults.found
    columns, offset = model.design.columns(table), model.design.offset(table)
    for label, column in zip([*model.design.names, "the offset"], [*columns, offset], strict=True):
        if column is not None:
            faults.require_finite(table, label, column)
    require_flags(model, table, faults)
    if model.groups and model.cluster:
        require_nesting(model, table, cluster_codes(table, model.groups[0].by), faults)
    if faults.found:
        keep = ~np.isin(sampled.owners(), list(faults.found)) & (True if keep is None else keep)
        return _prepare(model, sampled, sampling, given, keep, earlier | faults.found)

    clusters = cluster_codes(table, model.groups[0].by) if model.groups else None
    order, bounds = _arrange(model, table, y, clusters)
    weight = weights if frequencies is None else frequencies if weights is None else weights * frequencies
    rows, y = np.empty((X + len(columns), table.rows)), y.astype(np.float64, copy=False)
    sources = {
        Y: y,
        TRIALS: trials,
        OFFSET: 0.0 if offset is None else offset,
        WEIGHT: 1.0 if weight is None else weight,
    }
    for j, source in (sources | dict(enumerate(columns, X))).items():
        if order is None or isinstance(source, float):
            rows[j] = source
        else:
            gather(rows[j], np.ascontiguousarray(source), order)
    centred = model.center_priors and model.design.has_intercept
    means = centre(rows, table.starts) if centred else np.zeros((table.replicates, len(columns)))
    for j in model.parameters.uncentred if isinstance(model, DistributionalModel) else ():
        rows[X + j] = columns[j] if order is None else columns[j][order]
        means[:, j] = 0
    empty = dict.fromkeys(
        np.flatnonzero(np.diff(table.starts) == 0).tolist(), "no row is complete, so there is nothing to fit"
    )
    chosen = (sampled, sampling, used, table)
    return Sample(model, *chosen, empty | earlier, y, weights, frequencies, clusters, rows, bounds, order, means)
