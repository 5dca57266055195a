"""A block of samples as a `Target` for inference."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.errors import StudyError
from study.inference.likelihood import Hazard
from study.inference.priors import ScaledPriors
from study.inference.starts import prior_starts
from study.inference.target import Target
from study.jit.lanes import in_lanes
from study.jit.vectors import Floats, Integers
from study.regression.distributional.model import DistributionalModel
from study.regression.distributional.priors import first_guess, further_guesses
from study.regression.likelihood.rows import OFFSET, X, Y
from study.regression.mixed.factor import cross_products, factorise
from study.regression.mixed.structure import grouping_of
from study.regression.sample import Sample
from study.regression.scales import starting_points
from study.regression.written.model import WrittenModel
from study.regression.written.symbolic_model import SymbolicModel

_IMPROPER = (
    "the model fits the outcome exactly, so sigma has no posterior; check that the outcome varies (within groups, "
    "if there are any) and that no predictor is made from it"
)


@dataclass(frozen=True, kw_only=True, eq=False)
class RegressionTarget(Target):
    """Its parameters are those for centred predictors."""

    sample: Sample

    @property
    def priors(self) -> ScaledPriors:
        return self.sample.priors

    @property
    def observations(self) -> Floats:
        return self.sample.n_used

    @property
    def units(self) -> Floats:
        return np.diff(self.sample.cluster_starts).astype(np.float64) if self.sample.model.groups else self.observations

    @cached_property
    def _shares(self) -> Floats:
        """The smoothed share of the rows below each threshold (R, K - 1)."""
        running = np.cumsum(self.sample.category_weights + 0.5, axis=1)
        return running[:, :-1] / running[:, -1:]

    @cached_property
    def anchors(self) -> Integers:
        """The threshold nearest to the median."""
        if not self.sample.model.family.is_cumulative:
            return super().anchors
        return self.thresholds.start + np.abs(self._shares - 0.5).argmin(axis=1)

    @cached_property
    def guesses(self) -> list[Floats]:
        model = self.sample.model
        if isinstance(model, WrittenModel):
            priors = [prior.distribution for prior in model.priors]
            return prior_starts(self.likelihood, self.rows.size, priors, [each.thresholds for each in model.outcomes])
        if isinstance(model, DistributionalModel):
            fit = self.sample.regression
            cuts = model.link.apply(self._shares) + fit.offset[:, None] if model.family.is_cumulative else None
            first, *safer = first_guess(model, fit, cuts)
            return [first, *(further_guesses(model, fit, first) if self.hazard == Hazard.PEAKS else safer)]
        if model.family.is_partial:
            return [np.zeros((self.rows.size, len(self.names)))]
        if not model.family.has_thresholds:
            return starting_points(model, self.sample.regression)
        start = np.zeros((self.rows.size, len(self.names)))
        start[:, self.thresholds] = model.link.apply(self._shares)
        start[:, self.group_sds] = 0.7
        if model.design.has_offset:
            start[:, self.thresholds] += self.sample.regression.offset[:, None]
        return [start]

    def only(self, r: int) -> "RegressionTarget":
        return target_of(self.sample.one(r), self.power, self.cube_root)

    def original(self, r: int, theta: Floats) -> Floats:
        return self.sample.model.parameters.uncentre(theta, self.sample.means[r : r + 1])

    def centred(self, r: int, draws: Floats) -> Floats:
        return self.sample.model.parameters.uncentre(draws, -self.sample.means[r : r + 1])

    def why_improper(self, r: int) -> str | None:
        """A normal model that leaves no residual, with rows to spare, lets sigma fall to 0 if its prior does."""
        sample, model = self.sample, self.sample.model
        if not model.family.is_normal:
            return None
        span = slice(*sample.table.starts[r : r + 2])
        rows = sample.rows[:, span]
        prior = next(prior.distribution for prior in model.priors if prior.span == self.scale)
        y = model.link.apply(rows[Y]) - rows[OFFSET]
        if prior.lower > 0 or prior.name in ("lognormal", "gamma", "weibull", "beta") or not np.isfinite(y).all():
            return None
        columns = np.vstack([y, rows[X:], np.ones((int(model.design.has_intercept), y.size))])
        sizes = np.maximum(np.abs(columns).max(axis=1, keepdims=True), 1e-300)
        absorbed = 0
        if not model.integrates_groups and _effects_fit_exactly(sample, r, columns / sizes):
            return _IMPROPER
        if model.has_one_intercept_term and sample.clusters is not None:
            own = sample.sorted(sample.clusters)[span] - sample.cluster_starts[r]
            columns -= np.array([np.bincount(own, column) / np.bincount(own) for column in columns])[:, own]
            absorbed = own.max() + 1
        columns /= sizes
        rounding = 1e-14 * y.size**0.5
        rank = np.linalg.matrix_rank(columns[1:], rounding) if len(columns) > 1 else 0
        is_exact_fit = np.linalg.matrix_rank(columns, rounding) == rank
        return _IMPROPER if is_exact_fit and sample.n_used[r] > rank + absorbed else None


def _effects_fit_exactly(sample: Sample, r: int, columns: Floats) -> bool:
    """Whether the groups' effects and the other columns (p, n) leave nothing of the first, with rows to spare. The
    penalised residual then falls in proportion as the SDs grow."""
    try:
        structure = grouping_of(sample).structure(r, np.roll(columns, -1, axis=0).T)
    except StudyError:
        return False
    own = structure.columns[:, : -len(columns)]
    roots = in_lanes(np.diag(1 / np.maximum(abs(own).max(axis=0), 1e-300))[..., None] * [1e3, 1e4])
    residuals = factorise(structure, cross_products(structure, np.ones(len(own))), roots)[-1]
    return bool(sample.n_used[r] >= structure.effects + len(columns) and residuals[0] > 8 * residuals[1])


def target_of(sample: Sample, power: float = 1.0, cube_root: bool = False) -> RegressionTarget:
    model, parameters = sample.model, sample.model.parameters
    is_written = isinstance(model, WrittenModel)
    return RegressionTarget(
        sample=sample,
        names=model.names,
        likelihood=sample.likelihood,
        rows=np.diff(sample.table.starts),
        hazard=model.hazard,
        coefficients=parameters.unknowns if is_written else slice(0, parameters.slopes.stop),
        thresholds=parameters.ordered,
        scale=parameters.auxiliary,
        group_sds=parameters.sds,
        is_normal_given_scale=model.is_linear,
        has_hard_bounds=model.predictor_bounds is not None,
        has_walls=isinstance(model, DistributionalModel) and bool(model.distribution.walls),
        allows_hmc=not (model.recorded is not None or model.selects or model.misclassifies or model.groups),
        priors_give_ranges=isinstance(model, SymbolicModel),
        power=power,
        cube_root=cube_root,
    )
