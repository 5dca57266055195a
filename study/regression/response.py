"""A model's mean or category probabilities for given rows: in a typical unit, or averaged over units."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from study.data.table import Table
from study.distributions.rowwise import whole_vectors
from study.jit.vectors import Floats, Integers
from study.posterior.ranges import Range
from study.regression.distributional.density import SCALE
from study.regression.distributional.model import DistributionalModel
from study.regression.model import Model
from study.regression.written.symbolic_model import SymbolicModel
from study.symbolic.elementwise import Elementwise
from study.symbolic.operations import evaluate
from study.symbolic.terms import EFFECT

Typical = Callable[[Floats], Floats]

# The trapezoidal rule over a standard normal. With 25 nodes it keeps 4 digits of a logistic mean up to an SD of 4
# between units, where Gauss-Hermite keeps 2. Its step is halved each time that the SD doubles beyond that.
_STEPS, _WIDEST, _MOST_HALVINGS = 24, 4.0, 3


@dataclass(frozen=True)
class Response:
    """A model's prediction for rows: (rows, C, N), where C is the number of categories, or 1 for a mean."""

    model: Model
    by_category: bool
    over_units: bool
    is_compiled: bool = False  # for many rows, each at many draws; that rounds otherwise

    @property
    def width(self) -> int:
        return len(self.model.categories or (0, 1)) if self.by_category else 1

    @property
    def is_linear(self) -> bool:
        return self.model.link.is_identity

    @property
    def integrates(self) -> bool:
        return self.over_units and bool(self.model.groups) and not self.model.link.is_identity

    @cached_property
    def has_slopes(self) -> bool:
        return self.integrates and any(group.design.names for group in self.model.groups)

    @property
    def reads_columns(self) -> bool:
        """Whether a row matters through more than its η, as under random slopes: through the columns of `effects`."""
        return self.has_slopes

    @cached_property
    def variables(self) -> set[str]:
        """The variables that a prediction depends on."""
        model = self.model
        read = {*model.design.variables, *(model.trials.names if model.trials else ())}
        read.update(name for group in model.groups if self.integrates for name in group.design.variables)
        return read.intersection(model.variables)

    @property
    def others(self) -> range:
        """The parameters that its value depends on other than through η: thresholds, and the groups' spread."""
        first = self.model.parameters.slopes.stop
        return range(first, len(self.model.names) if self.integrates or self.model.family.has_thresholds else first)

    @cached_property
    def bounds(self) -> tuple[float, float]:
        """The bounds within which a link other than the identity keeps a prediction."""
        if self.model.family.has_thresholds and not self.by_category:
            return float(self.model.values.min()), float(self.model.values.max())
        return 0.0, np.inf if self.model.link.is_logarithm or self.model.trials is not None else 1.0

    @property
    def range(self) -> Range:
        """The range of a prediction. A binomial's mean has an upper bound only if all rows have the same trials."""
        model, own = self.model, self.model.mean_range
        if self.by_category or model.trials is None:
            return Range(0.0, 1.0) if self.by_category else own
        is_fixed = model.trials.names.isdisjoint(model.variables)
        return Range(0.0, float(model.trials_of(Table({}, {}, np.array([0, 1])))[0]) if is_fixed else np.inf)

    def room(self, values: Floats) -> Floats:
        """How freely a value can move within the bounds: the slope of the value by its logit, or by its log."""
        low, high = self.bounds
        return values if high == np.inf else (values - low) * (high - values)

    def design(self, table: Table, reference: Table | None) -> Floats:
        """The columns (p, rows) that add up to η: the intercept's if there is one, the design's, and the offset."""
        x, offset = self.model.design.matrix(table, reference)
        return np.concatenate([np.ones((self.model.parameters.slopes.start, offset.size)), x, offset[None]])

    def inputs(self, table: Table, reference: Table | None) -> list[Floats]:
        """The columns that a typical unit's prediction reads beside η."""
        return []

    def effects(self, table: Table, reference: Table | None) -> list[Floats]:
        """The `inputs` and, if there are random slopes, the groups' effects' columns in the order of their SDs."""
        groups, ones = self.model.groups if self.has_slopes else (), [np.ones(table.rows)]
        own = [each for g in groups for each in ones * g.design.has_intercept + g.design.columns(table, reference)]
        return self.inputs(table, reference) + own

    def _spread(self, draws: Floats, effects: list[Floats]) -> Floats:
        """The SD of η between units: √(zᵀΣz), summed over the group terms."""
        sds = draws[self.model.parameters.sds]
        parts = [column * sd for column, sd in zip(effects, sds, strict=True)] if effects else list(sds)
        variance, first = sum(part**2 for part in parts), 0
        correlations = iter(draws[self.model.parameters.correlations])
        for group in self.model.groups:
            own, first = parts[first : first + len(group.effects)], first + len(group.effects)
            for one, other in itertools.combinations(own if group.correlated else (), 2):
                variance = variance + 2 * next(correlations) * one * other
        return np.sqrt(np.maximum(variance, 0))

    def _typical(self, draws: Floats, effects: list[Floats], rows: int) -> tuple[Typical, list[Floats]]:
        """The predictions as a function of η, and the columns that are left for the groups."""
        if self.by_category:
            return lambda eta: self.model.probabilities_at(eta, draws), effects
        return lambda eta: self.model.mean_at(eta, draws)[:, None], effects

    def at(self, eta: Floats, draws: Floats, effects: list[Floats]) -> Floats:
        """The predictions for η (rows, N), averaged over N(0, spread²) group effects if it `integrates`."""
        return self._averaged(eta, draws, effects, 0)

    def _noise(self, draws: Floats, effects: list[Floats]) -> Floats | float:
        """The scale of η on which a chance changes, in the link's own."""
        return 1.0

    def _averaged(self, eta: Floats, draws: Floats, effects: list[Floats], halvings: int) -> Floats:
        typical, columns = self._typical(draws, effects, len(eta))
        if not self.integrates:
            return typical(eta)
        spread = self._spread(draws, columns)
        if self.model.link.is_logarithm:
            return typical(eta + 0.5 * spread**2)
        nodes = np.linspace(-4.8, 4.8, (_STEPS << halvings) + 1)
        weights = np.exp(-0.5 * nodes**2) / np.exp(-0.5 * nodes**2).sum()
        total = weights[0] * typical(eta + nodes[0] * spread)
        for node, weight in zip(nodes[1:], weights[1:], strict=True):
            total += weight * typical(eta + node * spread)
        is_coarse = np.broadcast_to(spread > _WIDEST * 2**halvings * self._noise(draws, effects), eta.shape)
        if halvings < _MOST_HALVINGS and (some := np.flatnonzero(is_coarse.any(axis=0))).size:
            padded = whole_vectors(some)
            own = [each.take(padded, axis=-1) if each.shape[-1] > 1 else each for each in effects]
            finer = self._averaged(eta.take(padded, axis=1), draws.take(padded, axis=1), own, halvings + 1)
            total[..., some] = np.where(is_coarse[:, None, some], finer[..., : some.size], total[..., some])
        return total

    def of_rows(self, eta: Floats, parameters: Floats, starts: Integers, effects: list[Floats]) -> Floats:
        """(C, rows) for η (rows,), where rows starts[r] to starts[r + 1] have the parameters[:, r].

        The rows stand in for the kernels' draws, and are padded to whole vectors so that all are rounded alike.
        """
        padded, *columns = map(whole_vectors, (eta, *effects))
        draws = np.empty((len(parameters), padded.size))
        for j in self.others:
            draws[j] = whole_vectors(np.repeat(parameters[j], np.diff(starts)))
        return np.ascontiguousarray(self.at(padded[None], draws, columns)[0, :, : eta.size])


@dataclass(frozen=True)
class SymbolicResponse(Response):
    """A row's mean is a function of its columns and of all the unknowns. Its η is only what groups add."""

    model: SymbolicModel

    is_linear = False
    reads_columns = True

    @property
    def others(self) -> range:
        return range(len(self.model.names))

    @cached_property
    def bounds(self) -> tuple[float, float]:
        return self.range.low, self.range.high

    def design(self, table: Table, reference: Table | None) -> Floats:
        return 0 * super().design(table, reference)

    def inputs(self, table: Table, reference: Table | None) -> list[Floats]:
        return self.model.input_values(table, reference)

    def _typical(self, draws: Floats, effects: list[Floats], rows: int) -> tuple[Typical, list[Floats]]:
        self.model.require_mean()
        outcome, inputs = self.model.predicted, self.model.inputs
        columns, loop = dict(zip(inputs, effects, strict=False)), None
        if self.is_compiled:
            data = {**self.model.constants, **{leaf: column[:, 0] for leaf, column in columns.items()}}
            loop = Elementwise(outcome.roots, data, rows).at(draws)

        def typical(eta: Floats) -> Floats:
            found = loop(eta) if loop else evaluate(outcome.roots, self.model.at_draws(columns | {EFFECT: eta}, draws))
            with np.errstate(all="ignore"):
                parts = found if self.by_category else [outcome.mean(found)]
            return np.stack([np.broadcast_to(each, eta.shape) for each in parts], axis=1)

        return typical, effects[len(inputs) :]

    def _noise(self, draws: Floats, effects: list[Floats]) -> Floats | float:
        assert isinstance(self.model, DistributionalModel)
        places = (place for place in self.model.parameters.places if place.predictor.name == SCALE.name)
        pairs = (pair for own in places for pair in zip(effects[1:][own.columns], draws[own.slopes], strict=True))
        return np.exp(sum(column * slope for column, slope in pairs))


@dataclass(frozen=True)
class _RecordedResponse(Response):
    """A row's chance of being recorded, up to a factor."""

    width = 1

    def at(self, eta: Floats, draws: Floats, effects: list[Floats]) -> Floats:
        assert self.model.recorded is not None
        return (super().at(eta, draws, effects) * self.model.recorded.sum(axis=1)[:, None]).sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class _SymbolicRecordedResponse(SymbolicResponse):
    model: DistributionalModel

    width = 1

    @cached_property
    def variables(self) -> set[str]:
        assert self.model.recording is not None
        return {*self.model.design.variables, *self.model.recording.variables}.intersection(self.model.variables)

    def inputs(self, table: Table, reference: Table | None) -> list[Floats]:
        return [*super().inputs(table, reference), *self.model.recording_values(table).values()]

    def at(self, eta: Floats, draws: Floats, effects: list[Floats]) -> Floats:
        model = self.model
        assert model.recording is not None
        leaves = model.at_draws(dict(zip([*model.inputs, *model.recording.columns], effects, strict=True)), draws)
        chance = evaluate([model.recording.chance(model.predicted.arguments)], leaves)[0]
        return np.broadcast_to(chance, eta.shape)[:, None]


def recording_response(model: Model) -> Response:
    """Σₖ P(y = k | x) × the chance that k is recorded, for a model that `selects`."""
    if isinstance(model, DistributionalModel):
        return _SymbolicRecordedResponse(model, False, True)
    return _RecordedResponse(model, True, True)


def response_of(model: Model, by_category: bool, over_units: bool) -> Response:
    kind: type[Response] = SymbolicResponse if isinstance(model, SymbolicModel) else Response
    return kind(model, by_category, over_units)
