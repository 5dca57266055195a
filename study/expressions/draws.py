"""The distributions as parts of an expression. Each builder takes its noise, then the call's arguments as nodes."""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from study import limits
from study.data.table import Levels, is_labelled
from study.distributions.categorical import LINKS, are_ordered, are_shares, draw_category, draw_ordinal, ordinal_shares
from study.distributions.continuous import CONTINUOUS
from study.distributions.counts import COUNTS
from study.distributions.definition import COUNT, Continuous
from study.distributions.rowwise import Array, Value
from study.errors import StudyError, suggest
from study.expressions.functions import gather, is_consecutive, numeric, operation, single, take
from study.expressions.nodes import BINARY, BalancedNoise, Constant, Node, Noise, Operation, constant, show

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
        mean = distribution.mean
        return Operation(
            apply=distribution.draw,
            children=(replace(noise, coarse=name == "bernoulli"), *arguments),
            levels=tuple(map(float, range(int(trials) + 1))) if trials and trials <= _LISTED_TRIALS else None,
            complaint=lambda _, *values: _objection(name, values) or f"{name} gave a value too large to hold.",
            mean=None if ends or mean is None else lambda _, *values: mean(*values),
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
    """`draw` gives positions, counted from its last argument."""
    codes = np.arange(len(levels), dtype=np.float64) if is_labelled(levels) else np.array(levels)
    consecutive = is_consecutive(levels)

    def apply(*values: Value) -> Array:
        return draw(*values, codes[0]) if consecutive else take(codes, draw(*values, 0.0))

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


def _ordinal(noise: Noise, /, eta: Node, cuts: Node, link: Node | None = None, values: Node | None = None) -> Node:
    def complaint(_: Value, eta: Value, cuts: Array) -> str:
        return f"ordinal's cuts must not cross: each must be at least the one before. They are {show(cuts)}."

    numeric(eta, cuts)
    single("ordinal's eta", eta)
    count = _list("ordinal's cuts", cuts) + 1
    if isinstance(cuts, Constant) and not are_ordered(cuts.value):
        raise StudyError(complaint(None, None, cuts.value))
    if link is not None and not (isinstance(link, Constant) and is_labelled(link.levels) and not link.shape):
        raise StudyError("ordinal's link must be a name in quotation marks, as in link='probit'.")
    name = str(link.levels[int(link.value)]) if link and link.levels else "logit"
    if name not in LINKS:
        raise StudyError(f"unknown link {name!r}. {suggest(name, LINKS)}")
    levels = tuple(_outcomes("ordinal's values", values) if values else map(float, range(1, count + 1)))
    if len(levels) != count or len(set(levels)) != count:
        raise StudyError(f"ordinal needs {count} different values for {count - 1} cuts; it got {len(set(levels))}.")
    return _of_categories(
        lambda u, eta, cuts, first: draw_ordinal(u, eta, cuts, name, first),
        lambda eta, cuts: ordinal_shares(eta, cuts, name),
        levels,
        (replace(noise, coarse=True), eta, cuts),
        complaint=complaint,
    )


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
    "categorical": _categorical,
    "choice": _choice,
    "ordinal": _ordinal,
    "assign": _assign,
}
