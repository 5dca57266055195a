"""One outcome of a written model: its log density, its mean, and how to simulate it."""

import ast
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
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
from study.regression.written.densities import DENSITIES, in_domain, normal_interval, pick, provided
from study.regression.written.ordinal import Chances, adjacent, cumulative, multinomial, sequential
from study.regression.written.translate import Position, Translation, arguments_of
from study.symbolic.operations import evaluate
from study.symbolic.terms import BY_DRAW, ZERO, Term, exp, log, number, where

# The distributions of ordered categories, with their arguments in order.
ORDERED = {
    "ordinal": ("eta", "cuts", "link", "values", "scale"),
    "adjacent": ("eta", "cuts", "values"),
    "sequential": ("eta", "cuts", "link", "values"),
}
_OF_CATEGORIES = ("bernoulli", *ORDERED, "categorical", "choice")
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
    zero: Term = ZERO  # the chance of a structural zero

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

    @cached_property
    def roots(self) -> list[Term]:
        """What a prediction reads: the categories' chances, all NaN if one is negative; or `zero` and the arguments."""
        if self.categories is None:
            return [self.zero, *self.arguments]
        are_chances = reduce(Term.__mul__, (share >= 0 for share in self.arguments))
        return [where(are_chances, share, np.nan) for share in self.arguments]

    def probabilities(self, leaves: Mapping[Term, Any], shape: tuple[int, ...]) -> Floats:
        """Each category's chance (rows, K, N), for leaves that broadcast to `shape` (rows, N)."""
        return np.stack([np.broadcast_to(each, shape) for each in evaluate(self.roots, leaves)], axis=1)

    def mean(self, found: Any) -> Floats:
        """E[y], from the values of its `roots`."""
        if self.categories is not None:
            return reduce(np.add, map(np.multiply, found, self.values))
        mean: Any = DISTRIBUTIONS[self.distribution].mean
        return mean(*found[1:]) * (1 - found[0])

    def simulate(self, leaves: Mapping[Term, Any], shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
        """Values or positions (rows, N); NaN where an argument is missing or not allowed."""
        u = rng.uniform(2.0**-53, 1, shape)
        if self.categories is not None:
            running = np.cumsum(self.probabilities(leaves, shape), axis=1)
            return (running[:, :-1] < u[:, None]).sum(axis=1) + 0 * running[:, -1]
        zero, *arguments = evaluate(self.roots, leaves)
        arguments = [np.broadcast_to(each, shape).flatten() for each in arguments]
        drawn = DISTRIBUTIONS[self.distribution].draw(u.ravel(), *arguments).reshape(shape)
        return drawn if self.zero is ZERO else np.where(rng.random(shape) < zero, 0.0, drawn)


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
        if kind == "choice" or "values" in arguments_of(call, ORDERED.get(kind, ())):
            raise StudyError(f"{name} holds labels, so list those as the values, as in {[*map(str, declared)]}.")
        if len(declared) != len(levels):
            raise StudyError(f"{name} has {len(declared)} categories, and this distribution has {len(levels)}.")
        levels = declared
    position = translation.column(Position(name, levels))
    thresholds: tuple[int, ...] = ()
    if kind in ORDERED:
        density, shares, thresholds = _ordinal(position, whole, call, translation)
    else:
        density, shares = _shares(position, whole, call, len(levels), translation)
    values = np.array([0.0, 1.0]) if kind == "bernoulli" else scores(levels)
    support = "one of the categories " + ", ".join(map(level_name, levels))
    mean_range = Range(float(values.min()), float(values.max()))
    return Outcome(
        name, kind, position, density, tuple(shares), position >= 0, support, mean_range, False, levels, thresholds
    )


def _shares(position: Term, whole: Expression, call: ast.Call, count: int, translation: Translation) -> Chances:
    """The log density and each category's chance, of a distribution that is given its chances."""
    kind = called(call)
    p = arguments_of(call, ("p",) if kind == "bernoulli" else ("values", "p")).get("p")
    shares: Any
    if kind == "categorical":
        shares = [translation.single(whole, keyword.value) for keyword in call.keywords]
    else:
        shares = [number(1 / count)] * count if p is None else translation.term(whole, p)
    if kind == "bernoulli":
        both = [1 - shares, shares]
        return provided(in_domain(kind, [shares]), log(pick(position, both))), both
    if len(shares) != count:
        raise whole.fault("each of choice's values must be listed once.")
    if isinstance(p, ast.Call) and called(p) == "softmax":  # whose logarithm need not underflow
        return multinomial(position, translation.predictors(whole, p))
    total = reduce(Term.__add__, shares)
    conditions = [*(share >= 0 for share in shares), total > 1 - _SUM_ERROR, total < 1 + _SUM_ERROR]
    return provided(conditions, log(pick(position, shares))), shares


def _ordinal(
    position: Term, whole: Expression, call: ast.Call, translation: Translation
) -> tuple[Term, list[Term], tuple[int, ...]]:
    """The log density and each category's chance, from (cutₖ - η) / exp(scale); the unknowns that must rise."""
    kind = called(call)
    given = arguments_of(call, ORDERED[kind])
    syntax = given.get("link", ast.Constant("logit"))
    link = str(syntax.value) if isinstance(syntax, ast.Constant) else _label(whole, syntax, translation)
    eta = translation.single(whole, given["eta"])
    cuts: Any = translation.term(whole, given["cuts"])
    thresholds = [cut - eta for cut in cuts]
    if "scale" in given:
        precision = exp(-translation.single(whole, given["scale"]))
        thresholds = [each * precision for each in thresholds]
    if kind == "adjacent":
        return *adjacent(position, thresholds), ()
    if kind == "sequential":
        return *sequential(position, thresholds, link), ()
    density, shares = cumulative(position, thresholds, link)
    density = provided([high >= low for low, high in itertools.pairwise(cuts)], density)
    return density, shares, tuple(int(cut.value) for cut in cuts if cut.operation == "unknown")


def _label(whole: Expression, syntax: ast.expr, translation: Translation) -> str:
    """The text that a parameter holds."""
    node: Any = bind(Expression(whole.text, syntax), Scope(translation.context.parameters))
    return str(node.levels[int(node.value)])
