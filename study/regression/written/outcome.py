"""One outcome of a written model: its log density, its mean, and how to simulate it."""

import ast
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from study import limits
from study.data.table import Levels, is_labelled, scores
from study.errors import StudyError
from study.expressions.bind import Scope, bind
from study.expressions.draws import DISTRIBUTIONS
from study.expressions.parse import Expression, called, parse
from study.jit.vectors import Floats
from study.posterior.ranges import Range
from study.regression.design import level_name
from study.regression.written.densities import DENSITIES, INTERVALS, in_domain, normal_interval, pick, provided
from study.regression.written.translate import Position, Translation, arguments_of
from study.symbolic.operations import evaluate
from study.symbolic.terms import BY_DRAW, ZERO, Term, exp, log, number

_OF_CATEGORIES = ("bernoulli", "ordinal", "categorical", "choice")
_SUM_ERROR = 1e-6  # of chances that add up to 1


@dataclass(frozen=True)
class Outcome:
    """`observed` is the leaf of its values or, if it has `categories`, of their positions. `arguments` are those of
    its `distribution`, or else each category's chance. `thresholds` are the unknowns that must be in rising order."""

    name: str
    distribution: str
    observed: Term
    density: Term
    arguments: tuple[Term, ...]
    is_supported: Term  # of the data alone
    support: str
    mean_range: Range
    is_continuous: bool = False
    categories: Levels | None = None
    thresholds: tuple[int, ...] = ()

    @property
    def values(self) -> Floats:
        """What its categories count as in a mean."""
        return np.array([0.0, 1.0]) if self.distribution == "bernoulli" else scores(self.categories or ())

    @property
    def has_mean(self) -> bool:
        """Whether that is finite and has a closed form. A truncated normal has two more arguments."""
        if self.categories is not None:
            return True
        return self.distribution != "cauchy" and len(self.arguments) == len(DISTRIBUTIONS[self.distribution].domains)

    def probabilities(self, leaves: Mapping[Term, Any], shape: tuple[int, ...]) -> Floats:
        """Each category's chance (rows, K, N), for leaves that broadcast to `shape` (rows, N)."""
        shares = np.stack([np.broadcast_to(each, shape) for each in evaluate(self.arguments, leaves)], axis=1)
        return np.where((shares >= 0).all(axis=1, keepdims=True), shares, np.nan)

    def mean(self, leaves: Mapping[Term, Any], shape: tuple[int, ...]) -> Floats:
        """E[y] (rows, N)."""
        if self.categories is not None:
            return np.einsum("rkn,k->rn", self.probabilities(leaves, shape), self.values)
        mean: Any = DISTRIBUTIONS[self.distribution].mean
        return np.broadcast_to(mean(*evaluate(self.arguments, leaves)), shape).copy()

    def simulate(self, leaves: Mapping[Term, Any], shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Values or positions (rows, N); NaN where an argument is missing or not allowed."""
        u = rng.uniform(2.0**-53, 1, shape)
        if self.categories is not None:
            running = np.cumsum(self.probabilities(leaves, shape), axis=1)
            return (running[:, :-1] < u[:, None]).sum(axis=1) + 0 * running[:, -1]
        arguments = (np.broadcast_to(each, shape).flatten() for each in evaluate(self.arguments, leaves))
        return DISTRIBUTIONS[self.distribution].draw(u.ravel(), *arguments).reshape(shape)


def define_outcome(name: str, expression: Expression, translation: Translation) -> Outcome:
    context = translation.context
    context.require(name)
    columns = dict.fromkeys([*context.variables, *translation.unknowns], ())
    node = bind(expression, Scope(context.parameters, columns, context.levels, may_draw=True))
    call = expression.tree
    if not isinstance(call, ast.Call) or called(call) not in (*DENSITIES, *_OF_CATEGORIES):
        known = ", ".join([*DENSITIES, *_OF_CATEGORIES])
        raise expression.fault(
            f"must be one distribution, as in normal(a + b*x, sigma). Choose from {known}; or give a log_likelihood."
        )
    if any(Expression(expression.text, each).is_random for each in (*call.args, *(k.value for k in call.keywords))):
        raise expression.fault("a distribution's arguments cannot be random. Write a mixture as a log_likelihood.")
    if called(call) in _OF_CATEGORIES:
        assert node.levels is not None
        return _of_categories(name, expression, call, node.levels, translation)
    return _of_numbers(name, expression, call, translation)


def _of_numbers(name: str, whole: Expression, call: ast.Call, translation: Translation) -> Outcome:
    kind = called(call)
    distribution = DISTRIBUTIONS[kind]
    support, log_density = DENSITIES[kind]
    y = translation.single(column := parse(f"`{name}`"), column.tree)
    given = {
        key: translation.single(whole, each)
        for key, each in arguments_of(call, [*distribution.domains, "min", "max"]).items()
    }
    if kind == "uniform" and given.keys() == {"min", "max"}:
        given = dict(zip(distribution.domains, given.values(), strict=True))
    arguments = [given.get(key) or number(distribution.defaults[key]) for key in distribution.domains]
    is_supported = support.holds(y, *arguments)
    if is_supported.varies & BY_DRAW:
        raise whole.fault("a binomial's trials must be known. Give a variable or a number.")
    conditions = in_domain(kind, arguments)
    density = log_density(y, *arguments)
    if given.keys() & {"min", "max"}:
        if kind != "normal":
            raise whole.fault("only a normal outcome can have a min or a max here. Write this as a log_likelihood.")
        mean, sd = arguments
        low, high = given.get("min", number(-np.inf)), given.get("max", number(np.inf))
        ends = [(given.get(key, mean) - mean) / sd for key in ("min", "max")]
        density -= normal_interval(*ends, number("min" in given), number("max" in given))  # type: ignore[call-arg]
        conditions += [y >= low, y <= high]
        arguments += [low, high]
    density = provided(conditions, density)
    return Outcome(
        name,
        kind,
        y,
        density,
        tuple(arguments),
        is_supported,
        support.wording,
        support.mean_range,
        support.is_continuous,
    )


def _of_categories(name: str, whole: Expression, call: ast.Call, levels: Levels, translation: Translation) -> Outcome:
    """A column of labels may stand for a distribution's numbers, in its own order."""
    kind = called(call)
    declared = translation.context.levels.get(name) or ()
    if len(levels) > limits.WRITTEN_CATEGORIES:
        raise whole.fault(f"a written outcome has at most {limits.WRITTEN_CATEGORIES} categories. Merge some.")
    if is_labelled(levels) and not is_labelled(declared):
        raise StudyError(f"{name} holds numbers, and this distribution gives labels. Use choice([...], p=[...]).")
    if is_labelled(declared) and not is_labelled(levels):
        if kind == "choice" or "values" in arguments_of(call, ("eta", "cuts", "link", "values")):
            raise StudyError(f"{name} holds labels, so list those as the values, as in {[*map(str, declared)]}.")
        if len(declared) != len(levels):
            raise StudyError(f"{name} has {len(declared)} categories, and this distribution has {len(levels)}.")
        levels = declared
    position = translation.column(Position(name, levels))
    thresholds: tuple[int, ...] = ()
    if kind == "ordinal":
        density, shares, thresholds = _ordinal(position, whole, call, translation)
    else:
        shares = _shares(whole, call, len(levels), translation)
        total = reduce(Term.__add__, shares)
        conditions = [*(share >= 0 for share in shares), total > 1 - _SUM_ERROR, total < 1 + _SUM_ERROR]
        density = provided(
            in_domain(kind, shares[1:]) if kind == "bernoulli" else conditions, log(pick(position, shares))
        )
    values = np.array([0.0, 1.0]) if kind == "bernoulli" else scores(levels)
    support = "one of the categories " + ", ".join(map(level_name, levels))
    mean_range = Range(float(values.min()), float(values.max()))
    return Outcome(
        name, kind, position, density, tuple(shares), position >= 0, support, mean_range, False, levels, thresholds
    )


def _shares(whole: Expression, call: ast.Call, count: int, translation: Translation) -> list[Term]:
    if called(call) == "categorical":
        return [translation.single(whole, keyword.value) for keyword in call.keywords]
    p = arguments_of(call, ("p",) if called(call) == "bernoulli" else ("values", "p")).get("p")
    found = [number(1 / count)] * count if p is None else translation.term(whole, p)
    if not isinstance(found, list):
        return [1 - found, found]
    if len(found) != count:
        raise whole.fault("each of choice's values must be listed once.")
    return found


def _ordinal(
    position: Term, whole: Expression, call: ast.Call, translation: Translation
) -> tuple[Term, list[Term], tuple[int, ...]]:
    """log(F(cutₖ - η) - F(cutₖ₋₁ - η)) for the category k; each category's chance; the unknowns that are cuts."""
    given = arguments_of(call, ("eta", "cuts", "link"))
    link = given.get("link", ast.Constant("logit"))
    interval = INTERVALS[str(link.value) if isinstance(link, ast.Constant) else _label(whole, link, translation)]
    eta = translation.single(whole, given["eta"])
    cuts: Any = translation.term(whole, given["cuts"])
    lows, highs = [ZERO, *cuts], [*cuts, ZERO]
    density = interval(pick(position, lows) - eta, pick(position, highs) - eta, position > 0, position < len(cuts))
    shares = [
        exp(interval(low - eta, high - eta, number(k > 0), number(k < len(cuts))))
        for k, (low, high) in enumerate(zip(lows, highs, strict=True))
    ]
    density = provided([high >= low for low, high in itertools.pairwise(cuts)], density)
    return density, shares, tuple(int(cut.value) for cut in cuts if cut.operation == "unknown")


def _label(whole: Expression, syntax: ast.expr, translation: Translation) -> str:
    """The text that a parameter holds."""
    node: Any = bind(Expression(whole.text, syntax), Scope(translation.context.parameters))
    return str(node.levels[int(node.value)])
