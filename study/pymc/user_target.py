"""A user's PyMC model as a target for the ladder, if its priors are among ours and its likelihood can be translated.

Deriving a model's log density takes PyMC longer than a whole fit takes the ladder. So that is done once for each form
of the generative graph, with inputs in place of the data.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from study.distributions.continuous import CONTINUOUS
from study.distributions.univariate import Univariate
from study.errors import StudyError
from study.inference.gate import limit_error
from study.inference.importance.sampling import MIXTURE, STUDENT_T
from study.inference.ladder import climb
from study.inference.likelihood import Derivatives, Hazard, Likelihood
from study.inference.options import EngineOptions
from study.inference.priors import Prior, ScaledPriors
from study.inference.starts import prior_starts
from study.inference.target import Target
from study.jit.vectors import Floats, Integers
from study.pymc.compiling import compiled_once, quietly
from study.pymc.graphs import interpret, plain_value, value_of, walk
from study.pymc.translate import OtherShape, Translation, Unsupported, indices
from study.regression.likelihood.rows import X
from study.regression.written.likelihood import WrittenLikelihood
from study.symbolic.operations import evaluate
from study.symbolic.program import program_of
from study.symbolic.terms import BY_DRAW, Term, leaf

Answers = Callable[[Mapping[str, Floats]], dict[str, Floats]]  # the variables' draws to the estimands', each (N, ...)

_LADDER = (STUDENT_T, MIXTURE)  # each checks for mass that it has missed
_TOLERANCE = 1e-3  # of a log-likelihood; PyTensor works out some constants in single precision
_WIDEST = 20  # parameters
_RESAMPLED = 16  # times `draws`; even at random, so many would add only 3% to the error allowed

# By the name of PyTensor's random variable: our distribution, its arguments, and then any limits.
_PRIORS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "normal": lambda mean, sd: ("normal", mean, sd),
    "halfnormal": lambda zero, sd: ("half_normal", sd) if zero == 0 else ("",),
    "truncated_normal": lambda mean, sd, lower, upper: ("normal", mean, sd, lower, upper),
    "lognormal": lambda meanlog, sdlog: ("lognormal", meanlog, sdlog),
    "t": lambda df, location, scale: ("student_t", df, location, scale),
    "halfstudentt": lambda df, scale: ("student_t", df, 0, scale, 0),
    "cauchy": lambda location, scale: ("cauchy", location, scale),
    "halfcauchy": lambda scale: ("cauchy", 0, scale, 0),
    "uniform": lambda lower, upper: ("uniform", lower, upper),
    "exponential": lambda scale: ("exponential", 1 / scale),
    "gamma": lambda shape, scale: ("gamma", shape, 1 / scale),
    "beta": lambda a, b: ("beta", a, b),
}
_POSITIVE = ("halfnormal", "lognormal", "halfstudentt", "halfcauchy", "exponential", "gamma", "beta")

_forms: dict[Any, "Form | str"] = {}


@dataclass(frozen=True)
class _Product(Likelihood):
    """A factor for each observed variable and each potential."""

    factors: list[WrittenLikelihood]

    def at(self, r: int, draws: Floats) -> Floats:
        return reduce(np.add, (each.at(r, draws) for each in self.factors))

    def derivatives(self, which: Integers, theta: Floats, rough: bool = False) -> Derivatives:
        parts = zip(*(each.derivatives(which, theta) for each in self.factors), strict=True)
        values, gradients, hessians = (reduce(np.add, each) for each in parts)
        return values, gradients, hessians


@dataclass(frozen=True, kw_only=True, eq=False)
class UserTarget(Target):
    """One replicate, with a distribution for each parameter's prior."""

    distributions: list[Univariate]

    @cached_property
    def priors(self) -> ScaledPriors:
        own = tuple(Prior(self.names[j], slice(j, j + 1), each, False) for j, each in enumerate(self.distributions))
        return ScaledPriors(own, np.zeros((1, len(own))), np.ones((1, len(own))))

    @cached_property
    def guesses(self) -> list[Floats]:
        return prior_starts(self.likelihood, 1, self.distributions)

    def only(self, r: int) -> Self:
        return self


def _prior_name(variable: Any) -> str:
    op = variable.owner.op
    name = str(getattr(op, "name", "")).lower()
    if name not in _PRIORS or not type(op).__module__.startswith(("pymc.distributions.continuous", "pytensor.")):
        raise Unsupported(f"the prior of {variable.name}")
    return name


def _has_usual_transform(variable: Any, transform: Any) -> bool:
    """Another, such as `ordered`, may cut the prior's range."""
    from pymc.distributions.transforms import _default_transform

    def kind(each: Any) -> Any:
        return type(each), getattr(getattr(each, "args_fn", None), "__code__", None)

    return transform is None or kind(transform) == kind(_default_transform(variable.owner.op, variable))


def _distribution(kind: str, *parameters: float) -> Univariate:
    name, *values = _PRIORS[kind](*parameters)
    keys = CONTINUOUS[name].domains
    return Univariate(name, dict(zip(keys, values, strict=False)), *values[len(keys) :])


def _prior_shape(size: Any, parameters: list[Any], known: dict[Any, Any]) -> tuple[int, ...]:
    given = interpret(size, known)
    shapes = [np.shape(interpret(each, known)) for each in parameters]
    return np.broadcast_shapes(*shapes, () if given is None else tuple(given))


def _outputs(model: Any) -> list[list[Any]]:
    """The model's graph: its free, observed and deterministic variables, its potentials, and the observed values."""
    observed = [model.rvs_to_values[each] for each in model.observed_RVs]
    return [model.free_RVs, model.observed_RVs, model.deterministics, model.potentials, observed]


def _summands(variable: Any) -> Iterator[Any]:
    """Arrays whose elements add up to those of a log density."""
    op = variable.owner.op if variable.owner else None
    name = type(op if variable.ndim else getattr(op, "scalar_op", op)).__name__
    if name in ("Sum", "Add", "Sub", "ViewOp"):
        for position, each in enumerate(variable.owner.inputs):
            yield from (-part if name == "Sub" and position else part for part in _summands(each))
    else:
        yield variable


class Form:
    """What the models of one form share. `data` are the leaves of this model's graph that differ in the others."""

    def __init__(self, model: Any, data: list[Any]) -> None:
        import pymc as pm
        from pytensor.graph import clone_replace

        self._inputs = [each.type() for each in data]
        self._positions: dict[Any, Any] = {}
        self._priors: list[tuple[str, Any, list[Any], tuple[int, ...]]] = []
        self.width = 0
        swaps = dict(zip(data, self._inputs, strict=True))
        free, *others = _outputs(model)
        for variable in free:
            swaps[variable] = self._add_unknown(variable, swaps, data)
        cloned = iter(clone_replace([each for group in others for each in group], swaps))
        observed, deterministics, potentials, values = [[next(cloned) for _ in group] for group in others]
        self.translation = Translation(self.known(data), self._positions)
        self.variables = {each.name: swaps[each] for each in free}
        self.variables |= {each.name: own for each, own in zip(model.deterministics, deterministics, strict=True)}
        densities = [pm.logp(each, value, warn_rvs=False) for each, value in zip(observed, values, strict=True)]
        self._densities = [*densities, *potentials]
        self._factors = [self._factor(each) for density in self._densities for each in _summands(density)]
        if not self._factors:
            raise Unsupported("no likelihood")

    def _add_unknown(self, variable: Any, swaps: dict[Any, Any], data: list[Any]) -> Any:
        """A free variable in terms of the unknowns. A hierarchical normal is mean + sd × z, for independent z."""
        import pytensor.tensor as pt
        from pytensor.graph import clone_replace

        kind = _prior_name(variable)
        node = variable.owner
        size, *parameters = clone_replace([node.op.size_param(node), *node.op.dist_params(node)], swaps)
        shape = _prior_shape(size, parameters, self.known(data))
        if not 0 < math.prod(shape) <= _WIDEST - self.width:
            raise Unsupported("too many parameters")
        level = Translation(self.known(data), self._positions).level
        value = unknown = variable.type()
        if any(level(each) == 2 for each in parameters):
            if kind != "normal" or (level(parameters[1]) == 2 and not self._is_positive(parameters[1])):
                raise Unsupported("a prior that depends on another unknown")
            mean, sd = parameters
            size = pt.shape(pt.broadcast_arrays(mean, sd)[0]) if size.type == pt.NoneConst.type else size
            value = variable.type.filter_variable(mean + (sd * unknown if level(sd) == 2 else unknown))
            parameters = [pt.constant(0.0), pt.constant(1.0) if level(sd) == 2 else sd]
        self._positions[unknown] = self.width + np.arange(math.prod(shape)).reshape(shape)
        self._priors.append((kind, size, parameters, shape))
        self.width += math.prod(shape)
        return value

    def _is_positive(self, variable: Any) -> bool:
        """Whether it is an unknown whose prior has no mass below 0."""
        while variable.owner and type(variable.owner.op).__name__ == "DimShuffle":
            variable = variable.owner.inputs[0]
        kinds = {unknown: prior[0] for unknown, prior in zip(self._positions, self._priors, strict=True)}
        return kinds.get(variable) in _POSITIVE

    def _factor(self, density: Any) -> tuple[Term, int]:
        """A row's log density and the number of rows, which lie along the longest axis."""
        shape = self.translation.shape(density)
        elements = indices(shape, int(np.argmax(shape)) if shape else None)
        term = reduce(Term.__add__, (self.translation.term(density, index) for index in elements))
        if not term.varies & BY_DRAW:
            raise Unsupported("a factor without unknowns")
        program_of(term)  # which refuses one that is too large
        return term, max(shape, default=1)

    def known(self, data: list[Any]) -> dict[Any, Any]:
        """The values of the inputs in one model of this form. Those of the unknowns only lend their shapes."""
        unknowns = {each: np.full(places.shape, 0.5) for each, places in self._positions.items()}
        return dict(zip(self._inputs, map(value_of, data), strict=True)) | unknowns

    def log_likelihood(self, known: dict[Any, Any], theta: Floats) -> float:
        """At one point (d,), by PyTensor's own operations."""
        values = {each: known[each] for each in self._inputs}
        values |= {each: np.asarray(theta[places]) for each, places in self._positions.items()}
        return float(sum(np.sum(interpret(each, values)) for each in self._densities))

    def target(self, known: dict[Any, Any]) -> UserTarget:
        distributions = []
        for kind, size, parameters, shape in self._priors:
            if _prior_shape(size, parameters, known) != shape:
                raise OtherShape
            columns = [np.broadcast_to(interpret(each, known), shape).ravel().tolist() for each in parameters]
            distributions += [_distribution(kind, *map(float, own)) for own in zip(*columns, strict=True)]
        factors = [
            WrittenLikelihood.of(
                term, self.translation.leaves([term], known), np.ones((X, rows)), np.array([[0, rows]])
            )
            for term, rows in self._factors
        ]
        return UserTarget(
            names=[str(j) for j in range(self.width)],
            likelihood=_Product(factors),
            rows=np.array([sum(rows for _, rows in self._factors)]),
            hazard=Hazard.PEAKS,
            priors_give_ranges=True,
            distributions=distributions,
        )


class _Variables(Mapping[str, Floats]):
    """The draws (N, ...) of a model's named variables at parameters (d, N). Only those asked for are worked out."""

    def __init__(self, form: Form, known: dict[Any, Any], theta: Floats) -> None:
        self._form = form
        self._known = known
        self._theta = theta

    def __getitem__(self, name: str) -> Floats:
        variable = self._form.variables[name]
        translation = self._form.translation
        shape = translation.shape(variable)
        roots = [translation.term(variable, index) for index in np.ndindex(shape)]
        leaves = {leaf("unknown", j, BY_DRAW): row for j, row in enumerate(self._theta)}
        values = evaluate(roots, leaves | translation.leaves(roots, self._known))
        return np.array(np.broadcast_arrays(self._theta[0], *values)[1:]).T.reshape(-1, *shape)

    def __contains__(self, name: object) -> bool:
        return name in self._form.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._form.variables)

    def __len__(self) -> int:
        return len(self._form.variables)


def form_of(model: Any) -> tuple[Form, dict[Any, Any]]:
    """The model's form and its inputs' values. Whole numbers that may set a shape belong to the form."""
    from pytensor.tensor import TensorType

    if not all(_has_usual_transform(each, model.rvs_to_transforms[each]) for each in model.free_RVs):
        raise Unsupported("a transform")
    groups = _outputs(model)
    steps, leaves = walk([each for group in groups for each in group])
    leaves = [each for each in leaves if isinstance(each.type, TensorType)]
    is_fixed = [not hasattr(each, "get_value") and plain_value(each) is not None for each in leaves]
    data = [each for each, fixed in zip(leaves, is_fixed, strict=True) if not fixed]
    marks = [
        value.item() if fixed or (value.size == 1 and value.dtype.kind == "i") else value.shape
        for value, fixed in zip(map(value_of, leaves), is_fixed, strict=True)
    ]
    names = [tuple(each.name for each in group) for group in groups[:-1]]

    def translate() -> Form | str:
        try:
            return Form(model, data)
        except (Unsupported, StudyError) as error:
            return str(error)

    form = compiled_once(_forms, (steps, *names, *marks, *is_fixed), translate)
    if isinstance(form, str):
        raise Unsupported(form)
    return form, form.known(data)


def _reported_error(reported: Mapping[str, Floats], weights: Floats, options: EngineOptions) -> float:
    """The gate's error for the estimands' draws (N, ...). An indicator has no limits to err, and rests on ESS."""
    rows = np.vstack([each.reshape(weights.size, -1).T for each in reported.values()])
    if not np.isfinite(rows).all():
        return math.inf
    rows = rows[[np.unique(row[weights > 0][:256]).size > 2 for row in rows]]
    return limit_error(rows, weights, options.draws, options.level) if rows.size else 0.0


def _climb(model: Any, answers: Answers, options: EngineOptions, key: int, number: int) -> tuple[Any, Any]:
    form, known = form_of(model)
    target = form.target(known)
    for growth in (1, 4):
        asked = replace(options, draws=growth * options.draws)
        attempt = dict(climb(_LADDER, target, np.zeros(1, np.int64), asked, key, [number])).get(0)
        if attempt is None or attempt.draws is None or attempt.weights is None:
            break
        weights = attempt.weights
        point = attempt.draws[:, [weights.argmax()]]
        if not abs(target.likelihood.at(0, point)[0] - form.log_likelihood(known, point[:, 0])) < _TOLERANCE:
            raise Unsupported("a log-likelihood that differs from PyMC's, as when a predictor is NaN")
        reported = answers(_Variables(form, known, attempt.draws))
        error = max(_reported_error(reported, weights, options), attempt.record["error"] / math.sqrt(growth))
        if error <= 1:
            count = _RESAMPLED * options.draws
            chosen = np.searchsorted(np.cumsum(weights), (np.arange(count) + 0.5) / count)
            record = {**attempt.record, "engine": attempt.engine, "error": error, "points": weights.size}
            return {name: each[chosen] for name, each in reported.items()}, record
    raise Unsupported("a posterior that fails the gate")


def climb_model(
    model: Any, answers: Answers, options: EngineOptions, key: int, number: int
) -> tuple[dict[str, Floats], dict[str, Any]]:
    """The estimands' draws, systematically resampled to equal weights, and the diagnostics; none if it takes chains."""
    # A graph may hold any operation. Chains can sample it, or will say what is wrong with it.
    with quietly(), suppress(Exception):
        try:
            return _climb(model, answers, options, key, number)
        except OtherShape:
            _forms.popitem()  # the one just used
            return _climb(model, answers, options, key, number)
    return {}, {}
