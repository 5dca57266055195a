"""The distributions as parts of an expression. Each builder takes its noise, then the call's arguments as nodes."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from study import limits
from study.data.table import Levels, is_labelled
from study.distributions.categorical import (
    LINKS,
    adjacent_shares,
    are_ordered,
    are_shares,
    draw_category,
    draw_ordinal,
    ordinal_shares,
    sequential_shares,
)
from study.distributions.continuous import CONTINUOUS
from study.distributions.counts import COUNTS
from study.distributions.definition import COUNT, Continuous
from study.distributions.rowwise import Array, Value
from study.errors import StudyError, suggest
from study.expressions.functions import gather, is_consecutive, numeric, operation, single, take
from study.expressions.nodes import BINARY, BalancedNoise, Constant, Node, Noise, Operation, constant, show, undefined
from study.expressions.vectors import mvnormal

DISTRIBUTIONS = {**CONTINUOUS, **COUNTS}  # those of numbers, by the names that users write
_LISTED_TRIALS = 100  # a binomial of up to so many trials has its counts as categories


def _fixed(node: Node) -> Value:
    return node.value if isinstance(node, Constant) else None


def _objection(name: str, values: Sequence[Value]) -> str | None:
    """What is wrong with a distribution's arguments, of which those that are None are not known."""
    distribution = DISTRIBUTIONS[name]
    for (key, domain), value in zip(distribution.domains.items(), values, strict=False):
        if value is not None and not domain.holds(value):
            return f"{name}'s {key} must be {domain.wording}; it is {show(value)}."
    truncated = len(values) > len(distribution.domains)
    if name == "uniform" and values[0] is not None and values[1] is not None and values[0] > values[1]:
        return f"uniform's lower end, {show(values[0])}, is above its upper end, {show(values[1])}."
    if truncated and values[-2] is not None and values[-1] is not None and not values[-2] < values[-1]:
        return f"{name}'s min, {show(values[-2])}, must be below its max, {show(values[-1])}."
    known = truncated and all(value is not None for value in values)
    if known and isinstance(distribution, Continuous) and not np.isfinite(distribution.log_mass(*values)):
        return f"{name} has no probability from {show(values[-2])} to {show(values[-1])}. Widen min and max."
    return None


def _of_numbers(name: str) -> Callable[..., Node]:
    distribution = DISTRIBUTIONS[name]
    keys = list(distribution.domains)

    def build(noise: Noise, *own: Node, min: Node | None = None, max: Node | None = None) -> Node:
        ends = (min or constant(-math.inf), max or constant(math.inf)) if min or max else ()
        arguments = (*own, *ends)
        numeric(*arguments)
        single(f"each argument of {name}", *arguments)
        if objection := _objection(name, [_fixed(node) for node in arguments]):
            raise StudyError(objection)
        trials = 1 if name == "bernoulli" else _fixed(own[0]) if name == "binomial" else None
        # A random argument enters the mean by its own mean, which need not be whole.
        random = {key for key, node in zip(keys, own, strict=True) if node.is_random}
        domains = {key: replace(each, whole=False) for key, each in distribution.domains.items() if key in random}
        averaged = replace(distribution, domains={**distribution.domains, **domains})
        return Operation(
            apply=distribution.draw,
            children=(replace(noise, coarse=name == "bernoulli"), *arguments),
            levels=tuple(map(float, range(int(trials) + 1))) if trials and trials <= _LISTED_TRIALS else None,
            complaint=lambda _, *values: _objection(name, values) or f"{name} gave a value too large to hold.",
            mean=None if ends else lambda _, *values: averaged.expected(*values),
            linear=(0, *(1 + keys.index(key) for key in distribution.linear)),
        )

    slot = inspect.Parameter
    defaults = {key: constant(value) for key, value in distribution.defaults.items()}
    slots = [slot(key, slot.POSITIONAL_OR_KEYWORD, default=defaults.get(key, slot.empty)) for key in keys]
    if isinstance(distribution, Continuous):
        slots += [slot(key, slot.KEYWORD_ONLY, default=None) for key in ("min", "max")]
    build.__signature__ = inspect.Signature([slot("noise", slot.POSITIONAL_ONLY), *slots])  # type: ignore[attr-defined]
    return build


def _list(role: str, node: Node) -> int:
    if len(node.shape) != 1:
        raise StudyError(f"{role} must be a list of single values, such as [1, 2, 3].")
    if node.shape[0] > limits.CATEGORIES:
        raise StudyError(f"{role} has {node.shape[0]:,} values; the limit is {limits.CATEGORIES:,}.")
    return node.shape[0]


def _outcomes(role: str, values: Node) -> list[Any]:
    _list(role, values)
    if not isinstance(values, Constant):
        raise StudyError(f"{role} must be fixed: they cannot depend on variables or drawn parameters.")
    labels = values.levels if is_labelled(values.levels) else None
    return [labels[int(k)] for k in values.value] if labels else values.value.tolist()


def _of_categories(
    draw: Callable[..., Array], shares: Callable[..., Array], levels: Levels, children: Sequence[Node], **traits: Any
) -> Node:
    """`draw` gives positions, counted from its argument `first`."""
    codes = np.arange(len(levels), dtype=np.float64) if is_labelled(levels) else np.array(levels)
    consecutive = is_consecutive(levels)

    def apply(*values: Value) -> Array:
        return draw(*values, first=codes[0]) if consecutive else take(codes, draw(*values, first=0.0))

    def each_share(_: Value, *values: Value) -> Array:
        return shares(*values).reshape(codes.size, -1)

    def mean(*values: Value) -> Value:
        return sum(code * share for code, share in zip(codes, each_share(*values), strict=True))

    return Operation(
        apply=apply, children=tuple(children), levels=levels, shares=each_share, mean=mean, linear=(0,), **traits
    )


def _by_shares(name: str, noise: Noise, shares: Node, levels: Levels) -> Node:
    def complaint(_: Value, values: Array) -> str:
        found = f"{show(values)} add up to {show(values.sum())}"
        return f"{name}'s probabilities must be 0 or more and add up to 1; {found}."

    numeric(shares)
    if isinstance(shares, Constant) and not are_shares(shares.value):
        raise StudyError(complaint(None, shares.value))
    return _of_categories(
        draw_category, lambda p: np.where(are_shares(p), p, np.nan), levels, (noise, shares), complaint=complaint
    )


def _categorical(noise: Noise, /, **shares: Node) -> Node:
    if not shares:
        raise StudyError("categorical needs a probability for each label, as in categorical(a=0.2, b=0.8).")
    numeric(*shares.values())
    single("each probability of categorical", *shares.values())
    return _by_shares("categorical", replace(noise, coarse=True), gather(list(shares.values())), tuple(shares))


def _choice(noise: Noise, /, values: Node, p: Node | None = None) -> Node:
    outcomes = _outcomes("choice's values", values)
    p = p or constant(np.full(len(outcomes), 1 / len(outcomes)))
    if _list("choice's p", p) != len(outcomes):
        raise StudyError(f"choice needs {len(outcomes)} probabilities, one for each value; it got {p.shape[0]}.")
    position = {level: k for k, level in enumerate(dict.fromkeys(outcomes))}

    def pool(shares: Array) -> Array:
        pooled = np.zeros((len(position), *shares.shape[1:]))
        np.add.at(pooled, [position[outcome] for outcome in outcomes], np.where(shares < 0, -np.inf, shares))
        return pooled

    numeric(p)
    pooled = p if len(position) == len(outcomes) else operation(pool, p, shape=(len(position),))
    return _by_shares("choice", replace(noise, coarse=True), pooled, tuple(position))


def _link(name: str, link: Node | None) -> str:
    if link is None:
        return "logit"
    if not (isinstance(link, Constant) and link.levels and is_labelled(link.levels) and not link.shape):
        raise StudyError(f"{name}'s link must be a name in quotation marks, as in link='probit'.")
    label = str(link.levels[int(link.value)])
    if label not in LINKS:
        raise StudyError(f"unknown link {label!r}. {suggest(label, LINKS)}")
    return label


def _ordered_levels(name: str, eta: Node, cuts: Node, values: Node | None) -> Levels:
    """The categories of an ordered outcome, once the arguments that all its models share are checked."""
    numeric(eta, cuts)
    if eta.shape:
        advice = "For an effect that differs by category, let the cuts vary, as in cuts - [0, 0.3]*x."
        raise StudyError(f"{name}'s eta must be one value, not a list. {advice}")
    count = _list(f"{name}'s cuts", cuts) + 1
    levels = tuple(_outcomes(f"{name}'s values", values) if values else map(float, range(1, count + 1)))
    if len(levels) != count or len(set(levels)) != count:
        raise StudyError(f"{name} needs {count} different values for {count - 1} cuts; it got {len(set(levels))}.")
    return levels


def _crossed(cuts: Array, by_row: bool = True) -> str:
    found = f"{'In one row they' if by_row else 'They'} are {show(cuts)}"
    advice = "Move them apart, or limit what they depend on" if by_row else "List them from lowest to highest"
    return (
        f"ordinal's cuts must not cross: each must be at least the one before. {found}. {advice}; "
        "the cuts of adjacent and sequential need no order."
    )


def _ordinal(
    noise: Noise,
    /,
    eta: Node,
    cuts: Node,
    link: Node | None = None,
    values: Node | None = None,
    scale: Node | None = None,
) -> Node:
    levels = _ordered_levels("ordinal", eta, cuts, values)
    if isinstance(cuts, Constant) and not are_ordered(cuts.value):
        raise StudyError(_crossed(cuts.value, by_row=False))
    scales = [] if scale is None else [scale]
    numeric(*scales)
    single("ordinal's scale", *scales)
    name = _link("ordinal", link)
    return _of_categories(
        partial(draw_ordinal, link=name),
        partial(ordinal_shares, link=name),
        levels,
        (replace(noise, coarse=True), eta, cuts, *scales),
        complaint=lambda _, eta, cuts, *scale: undefined(eta, cuts, *scale) if are_ordered(cuts) else _crossed(cuts),
    )


def _by_formula(shares: Callable[..., Array], levels: Levels, noise: Noise, *arguments: Node) -> Node:
    """Categories whose probabilities are `shares` of the arguments."""

    def draw(u: Array, *values: Value, first: float) -> Array:
        return draw_category(u, shares(*values), first)

    return _of_categories(
        draw,
        shares,
        levels,
        (replace(noise, coarse=True), *arguments),
        complaint=lambda _, *values: undefined(*values),
    )


def _adjacent(noise: Noise, /, eta: Node, cuts: Node, values: Node | None = None) -> Node:
    return _by_formula(adjacent_shares, _ordered_levels("adjacent", eta, cuts, values), noise, eta, cuts)


def _sequential(noise: Noise, /, eta: Node, cuts: Node, link: Node | None = None, values: Node | None = None) -> Node:
    shares = partial(sequential_shares, link=_link("sequential", link))
    return _by_formula(shares, _ordered_levels("sequential", eta, cuts, values), noise, eta, cuts)


def _assign(noise: Noise, /, p: Node | None = None, *, counts: Node | None = None, within: Node | None = None) -> Node:
    total = None
    if counts is not None and p is None:
        numeric(counts)
        sizes = np.array(_outcomes("assign's counts", counts))
        if not COUNT.holds(sizes).all() or not sizes.any():
            raise StudyError(f"assign's counts must be whole numbers, 0 or more; they are {show(sizes)}.")
        p, total = constant(sizes / sizes.sum()), int(sizes.sum())
    elif counts is not None or p is None:
        raise StudyError("assign needs either a share, as in assign(0.5), or counts, as in assign(counts=[4, 8]).")
    numeric(p)
    shares = p if p.shape else operation(lambda share: np.stack([1 - share, share]), p, shape=(2,))
    levels = tuple(map(float, range(_list("assign's shares", shares)))) if p.shape else BINARY
    blocks = () if within is None or isinstance(within, Constant) else (within,)
    return _by_shares("assign", BalancedNoise(number=noise.number, children=blocks, total=total), shares, levels)


DRAWS: dict[str, Callable[..., Node]] = {
    **{name: _of_numbers(name) for name in DISTRIBUTIONS},
    "mvnormal": mvnormal,
    "categorical": _categorical,
    "choice": _choice,
    "ordinal": _ordinal,
    "adjacent": _adjacent,
    "sequential": _sequential,
    "assign": _assign,
}
