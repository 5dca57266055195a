"""One block of simulation-based calibration: predictors, then parameters, then outcomes, then ranks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from study.data.table import Table, is_labelled
from study.errors import StudyError
from study.expressions.evaluate import PerReplicate, evaluate
from study.expressions.parse import parse
from study.inference.fits import Fits
from study.jit.vectors import Floats, Integers
from study.methods.formula import FormulaMethod
from study.methods.method import Method
from study.plan.grid import Cell
from study.plan.plan import Plan
from study.process.sampler import Drawn
from study.regression.distributional.model import DistributionalModel
from study.regression.formula import Factor
from study.regression.group_effects import new_effects
from study.regression.mixed.covariance import lkj_draws
from study.regression.model import Model
from study.regression.priors import Prior
from study.regression.sample import Sample
from study.regression.written.model import WrittenModel
from study.streams import generator, stream_key
from study.symbolic.terms import EFFECT

LIKELIHOOD = "log-likelihood"
UNUSABLE = "the simulated outcomes are beyond what a float can hold"

_OUTCOME = "(outcome)"
_LIKELIHOOD_DRAWS = 63  # a rank is uniform among any number of draws, and each costs a pass over the rows
_CANDIDATES = (1, 64, 1024, 16_384)  # draws from the prior, in turn, to find one that keeps every mean in its range


def calibration_obstacle(method: Method, engine: str | None) -> str | None:
    """Why calibration cannot test a method with that engine, or its own, if it cannot."""
    if not isinstance(method, FormulaMethod):
        return "it has no formula to simulate from. Draw the spec's parameters from its priors, and read its coverage"
    if method.options.log_likelihood is not None:
        return "nothing can be simulated from a log_likelihood. Draw the spec's parameters from its priors instead"
    if method.model.family.is_partial:
        return "a partial likelihood has no posterior and simulates no times. Its coverage in `study run` tests it"
    if (engine or method.settings.engine) == "mle" or method.model.is_weighted:
        return "maximum likelihood and weighted fits give no true posterior. Their coverage in `study run` tests them"
    if method.follows_draws or method.options.given("values", "frequencies"):
        return "it uses a drawn parameter, a list of values or frequencies. Calibrate the same model without them"
    return None


def _frozen(method: FormulaMethod, table: Table) -> FormulaMethod:
    """Defaults that follow the data are no priors to draw from, so they stay as they are for this one sample."""
    model = method.model
    sample = method.prepare(table)
    if sample.faults:
        raise StudyError(f"The method cannot take the process's first sample: {sample.faults[0]}.")
    resolved, priors = sample.resolved_priors, []
    for prior in model.priors:
        each = [Prior(prior.key, slice(j, j + 1), resolved[j], True) for j in range(prior.span.start, prior.span.stop)]
        priors += each if prior.rule else [prior]
    return replace(method, model=replace(model, priors=tuple(priors)))


def _positions(weights: Floats, rng: np.random.Generator) -> Integers:
    """A category for each row, with chances in proportion to the weights (rows, K)."""
    running = np.cumsum(weights, axis=1)
    return (running[:, :-1] < rng.random((len(running), 1)) * running[:, -1:]).sum(axis=1)


@dataclass(frozen=True)
class Simulation:
    """Parameters are drawn from the method's priors, but for those that `priors` replaces."""

    plan: Plan
    cell: Cell
    method: str
    engine: str
    priors: Mapping[str, str]

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker binds the method for itself, so what is cached is not sent."""
        return Simulation, (self.plan, self.cell, self.method, self.engine, self.priors)

    @cached_property
    def _first(self) -> Table:
        return self.plan.bound_cell(self.cell).sample(np.zeros(1, np.int64)).table

    @cached_property
    def _method(self) -> FormulaMethod:
        return self.plan.regression(self.cell, self.method).changed(engine=self.engine)

    @cached_property
    def _natural(self) -> FormulaMethod:
        """With fixed priors, for the process's own outcome."""
        return _frozen(self._method, self._first)

    @cached_property
    def _simulated(self) -> FormulaMethod:
        """With fixed priors, and its outcome read from the column of simulated ones."""
        model = self._natural.model
        if isinstance(model, WrittenModel):
            return self._natural
        categories = tuple(model.values.tolist()) if model.family.is_polytomous else None
        formula = replace(model.formula, outcome=Factor(_OUTCOME))
        model = replace(model, formula=formula, categories=categories, variables=(*model.variables, _OUTCOME))
        model = replace(model, censored={side: Factor(f"({side})") for side in model.censored})
        return replace(self._natural, model=model)

    @property
    def model(self) -> Model:
        return self._simulated.model

    @cached_property
    def sources(self) -> tuple[Prior, ...]:
        """The priors that the parameters are drawn from."""
        priors = {**(self._method.options.priors or {}), **self.priors}
        return _frozen(self._method.changed(priors=priors), self._first).model.priors

    @property
    def quantities(self) -> list[str]:
        return self.model.names + [LIKELIHOOD] * self.model.integrates_groups

    @cached_property
    def selects_on_outcome(self) -> bool:
        scheme, process = self.plan.bound_cell(self.cell).scheme, self.plan.process(self.cell)
        read = {*(parse(scheme.weight).names if scheme.weight else ()), scheme.by}
        outcomes = self._natural.model.formula.outcome.names.union(self._method.options.likelihood or ())
        return not read.isdisjoint(process.descendants(outcomes & set(process.names)))

    @cached_property
    def applies_selection(self) -> bool:
        """Whether simulated outcomes pass through the scheme, which takes a weight for each row and category."""
        scheme = self.plan.bound_cell(self.cell).scheme
        process = self.plan.process(self.cell)
        model = self._natural.model
        levels = process.levels.get(model.outcome)
        if not self.selects_on_outcome or scheme.weight is None or scheme.by or process.opaque or process.observed:
            return False
        weight = parse(scheme.weight)
        same = (
            levels == (model.categories or (0, 1))
            and model.family.has_categories
            and not self._method.options.is_written
            and not (isinstance(model, DistributionalModel) and model.recording)
        )
        return same and not weight.is_random and process.unit is None and process.file is None

    def _chances(self, drawn: Drawn) -> Floats:
        """Each row's weight in the scheme, had it each category (rows, K)."""
        process, name = self.plan.process(self.cell), self._natural.model.outcome
        weight, levels = parse(str(self.plan.bound_cell(self.cell).scheme.weight)), process.levels[name]
        values = {**process.parameters, **{key: PerReplicate(each) for key, each in drawn.parameters.items()}}
        codes, read = range(len(levels)) if is_labelled(levels) else levels, weight.names & set(process.names)
        return np.column_stack([evaluate(weight, values, drawn.rows.under({name: float(k)}, read)) for k in codes])

    def _draw(self, count: int, means: Floats, rng: np.random.Generator) -> Floats:
        """(d, count) on the original scale."""
        parameters, draws = self.model.parameters, np.empty((len(self.model.names), count))
        for prior in self.sources:
            shape = (prior.span.stop - prior.span.start, count)
            draws[prior.span] = prior.distribution.quantile(rng.uniform(2.0**-53, 1, shape).ravel()).reshape(shape)
        draws[parameters.ordered].sort(axis=0)
        draws[parameters.correlations] = lkj_draws(self.model.groups, count, rng)
        return parameters.uncentre(draws, means)

    def _simulate(
        self, table: Table, means: Floats, chances: Floats | None, rng: np.random.Generator
    ) -> tuple[Floats, dict[str, Floats]]:
        """Parameters (d, 1) and outcomes by column. The prior is cut to where every row's distribution is possible."""
        model, family = self.model, self.model.family
        x, offset = model.design.matrix(table)
        for count in _CANDIDATES:
            for theta in self._draw(count, means, rng).T[:, :, None]:
                if isinstance(model, WrittenModel):
                    if (columns := model.resimulated(table, theta, rng)) is None:
                        continue
                    return theta, columns
                eta = model.predictor(x, offset, theta)
                for column, codes, effects in new_effects(model, table, table, theta, rng):
                    eta += column[:, None] * effects[codes]
                if isinstance(model, DistributionalModel):
                    if np.isnan(y := model.simulate(table, table, theta, rng, eta)[:, 0]).any():
                        continue
                    if chances is not None:
                        leaves = model.leaves_at(table, table, theta) | {EFFECT: eta}
                        shares = model.predicted.probabilities(leaves, eta.shape)
                        y = _positions(shares[..., 0] * chances, rng).astype(np.float64)
                    return theta, self._censored(model.counted(y), table)
                mean = model.mean_at(eta, theta)
                if mean.min() < family.mean_range.low or mean.max() > family.mean_range.high:
                    continue
                if chances is None:
                    return theta, {_OUTCOME: model.simulate_at(eta, theta, rng, model.trials_of(table))[:, 0]}
                shares = model.probabilities_at(eta, theta)[..., 0]
                if model.recorded is not None:  # its own account of the selection gives way to the scheme's
                    shares = shares @ (model.recorded / model.recorded.sum(axis=1, keepdims=True))
                return theta, {_OUTCOME: model.values[_positions(shares * chances, rng)]}
        raise StudyError("Hardly any draw from these priors keeps the outcome's mean in its range. Narrow the priors.")

    def _censored(self, y: Floats, table: Table) -> dict[str, Floats]:
        """The outcome and its flags. A row that the process censored keeps its limit, and the others have none."""
        model, flags = self._natural.model, {}
        limits = model.context.values(model.formula.outcome, table)
        for side, factor in model.censored.items():
            is_beyond = (model.context.values(factor, table) != 0) & (y > limits if side == "right" else y < limits)
            y = np.where(is_beyond, limits, y)
            flags[f"({side})"] = 1.0 * is_beyond
        return {_OUTCOME: y, **flags}

    def ranks(self, replicates: Integers) -> tuple[Floats, list[str]]:
        """Each quantity's true value as a share of its posterior (R, Q), and why a replicate has none."""
        drawn = self.plan.bound_cell(self.cell).sample(replicates)
        natural = self._natural.prepare(drawn.table)
        table, chances = natural.table, self._chances(drawn) if self.applies_selection else None
        names = self._method.options.likelihood or [_OUTCOME, *(flag.label for flag in self.model.censored.values())]
        outcomes = {name: np.zeros(table.rows) for name in names}
        truths = {}
        key = stream_key(self.plan.spec.seed, "calibrate")
        generators = [generator(key, number) for number in replicates.tolist()]
        for r in set(range(replicates.size)) - set(natural.faults):
            row_chances = None if chances is None else chances[drawn.table.starts[r] : drawn.table.starts[r + 1]]
            truths[r], ys = self._simulate(table.part(r, r + 1), natural.means[r : r + 1], row_chances, generators[r])
            for name, y in ys.items():
                is_lost = abs(y) >= 2.0**53 if name != _OUTCOME else ~(abs(y) < 2.0**53)  # a gap stays one
                outcomes[name][table.starts[r] : table.starts[r + 1]] = np.where(is_lost, np.inf, y)
        sample = self._simulated.prepare(Table({**table.columns, **outcomes}, table.levels, table.starts))
        fits = self._simulated.solve(sample, key, replicates)
        ranks = np.full((replicates.size, len(self.quantities)), np.nan)
        for r in np.flatnonzero(fits.ok).tolist():
            ranks[r] = self._rank(truths[r], sample, fits, r, generators[r])
        reasons = dict(enumerate(fits.records["reason"])) | dict.fromkeys(sample.faults, UNUSABLE) | natural.faults
        return ranks, list(reasons.values())

    def _rank(self, theta: Floats, sample: Sample, fits: Fits, r: int, rng: np.random.Generator) -> list[float]:
        """A rank among N draws is spread over its (N + 1)th of the unit interval, and ties are broken at random."""

        def share(truth: float, values: Floats, weights: Floats) -> float:
            below, level = weights @ (values < truth), weights @ (values == truth)
            return (below * weights.size + rng.random() * (level * weights.size + 1)) / (weights.size + 1)

        span = slice(fits.starts[r], fits.starts[r + 1])
        draws, weights = fits.draws[:, span], fits.weights[span]
        ranks = [share(truth, values, weights) for truth, values in zip(theta[:, 0], draws, strict=True)]
        if LIKELIHOOD in self.quantities:
            chosen = np.hstack([theta, draws[:, rng.choice(weights.size, _LIKELIHOOD_DRAWS, p=weights)]])
            centred = self.model.parameters.uncentre(np.ascontiguousarray(chosen), -sample.means[r : r + 1])
            values = sample.likelihood.at(r, centred)
            ranks.append(share(values[0], values[1:], np.full(_LIKELIHOOD_DRAWS, 1 / _LIKELIHOOD_DRAWS)))
        return ranks
