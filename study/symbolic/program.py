"""From a row's log density to the source of four short loops, each over one tile of rows or of draws.

What does not depend on the unknowns is worked out beforehand, as columns and constants. A part that is linear in
several unknowns becomes a predictor, ψ = Σ column × θ, which shared kernels sum and differentiate. So the loops depend
only on a few inputs, which are those predictors and the other unknowns, however many coefficients there are.

A loop reads and writes one array: a head of single numbers, and then slots of TILE numbers. At such fixed distances
LLVM can see that nothing overlaps, and vectorises.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from study import limits
from study.errors import StudyError
from study.jit.vectors import TILE, Integers
from study.symbolic.operations import OPERATIONS
from study.symbolic.terms import BY_DRAW, BY_ROW, ONE, ZERO, Term, derivatives, fold, leaf, ordered, substitute, where

LinearForm = dict[Term, Term]  # the factor of each unknown, and under ONE the rest

HOIST, OVER_DRAWS, OVER_ROWS, EXPAND = range(4)  # the loops
_SPECIAL = ("exp", "expm1", "log", "log1p", "logistic", "softplus", "log_normal_cdf", "inverse_mills", "lgamma")
_STAGES = 4
_PREDICTOR = 3  # unknowns, from which on a linear part is a predictor


def _linear_form(node: Term, *parts: LinearForm | None) -> LinearForm | None:
    """None if the node is not linear in the unknowns."""
    if not node.varies & BY_DRAW:
        return {ONE: node}
    if not parts:
        return None if node.varies & BY_ROW else {node: ONE}
    forms = [part for part in parts if part is not None]
    if len(forms) < len(parts):
        return None
    keys = dict.fromkeys(key for form in forms for key in form)
    fixed = [each for each in node.arguments if not each.varies & BY_DRAW]
    match node.operation:
        case "add":
            return {key: forms[0].get(key, ZERO) + forms[1].get(key, ZERO) for key in keys}
        case "negative":
            return {key: -factor for key, factor in forms[0].items()}
        case "multiply" if fixed:
            return {key: fixed[0] * factor for key, factor in forms[node.arguments[0] in fixed].items()}
        case "where" if node.arguments[0] in fixed:
            return {key: where(node.arguments[0], forms[1].get(key, ZERO), forms[2].get(key, ZERO)) for key in keys}
    return None


@dataclass(frozen=True, eq=False)
class Program:
    """The head of the array holds the `constants`. What follows depends on the loop:

    HOIST, OVER_DRAWS  head: a row's `columns` and weight.  Slots: the inputs, the total, what HOIST writes.
    OVER_ROWS, EXPAND  head: the scalar inputs.  Slots: the inputs, the columns, the weights, and the weighted value.
                       EXPAND goes on with its derivative by each input, and its second by each of `pairs`.

    The first `scalars` inputs are single unknowns. Input j is Σ factors[e] × θ[unknowns[e]], for e from starts[j] to
    starts[j + 1], where an unknown of -1 stands for the number 1.
    """

    constants: tuple[Term, ...]
    columns: tuple[Term, ...]
    factors: tuple[Term, ...]
    unknowns: Integers
    starts: Integers
    scalars: int
    pairs: Integers
    head: int
    slots: int
    sources: tuple[str, ...]  # of the loops


def _loop(statements: Mapping[str, Term], reads: Mapping[Term, str], looped: int) -> list[str]:
    """Lines that end each of `statements` with its term's value. What does not vary as `looped` comes first."""
    names: dict[Term, str] = {}
    before: list[str] = []
    inside: list[str] = []
    for node in ordered(statements.values(), reads):
        if node in reads:
            text = reads[node]
        elif node.arguments:
            text = OPERATIONS[node.operation][0].format(*(names[each] for each in node.arguments))
        else:
            text = repr(node.value) if math.isfinite(node.value) else repr(node.value).replace("inf", "math.inf")
            text = text.replace("nan", "math.nan")
        names[node] = f"v{len(names)}"
        (inside if node.varies & looped else before).append(f"{names[node]} = {text}")
    inside += [f"{target} {names[term]}" for target, term in statements.items()]
    return [*before, "for i in range(size):", *(f"    {line}" for line in inside or ["pass"])]


def source_of(statements: Mapping[str, Term], reads: Mapping[Term, str], looped: int, spare: Iterator[str]) -> str:
    """The function that runs `statements`. Special functions of special functions go in stages, through `spare` slots:
    a processor can overlap the passes of a short loop, and not those of a long one."""
    nodes = ordered(statements.values(), reads)
    if len(nodes) > limits.COMPILED_OPERATIONS:
        raise StudyError(
            f"with its derivatives, this takes {len(nodes):,} operations for each row; the limit is "
            f"{limits.COMPILED_OPERATIONS:,}. Write it with fewer unknowns outside sums such as a + b*x + c*z."
        )
    special = {node for node in nodes if node not in reads and node.varies & looped and node.operation in _SPECIAL}
    depths = fold(nodes, dict.fromkeys(reads, 0), lambda node, *below: max(below, default=0) + (node in special))
    lines = []
    for depth in range(1, min(max(depths.values()), _STAGES)):
        stored = {node: next(spare) for node in nodes if node in special and depths[node] == depth}
        lines += _loop({f"{place} =": node for node, place in stored.items()}, reads, looped)
        reads = {**reads, **stored}
    return "\n    ".join(["def loop(w, size):", *lines, *_loop(statements, reads, looped)])


def inputs_of(roots: Sequence[Term], whole_draws: bool = False) -> tuple[list[list[Term]], dict[Term, LinearForm]]:
    """The constants, columns, scalars and predictors that a loop reads, and their linear forms. A scalar is an unknown
    or, with `whole_draws`, anything that varies only by draw."""

    def is_input(node: Term, form: LinearForm | None) -> bool:
        if node.varies == BY_DRAW:
            return whole_draws or not node.arguments
        return form is not None and (not node.varies & BY_DRAW or len(form.keys() - {ONE}) >= _PREDICTOR)

    ends = {node: form or {} for node, form in fold(roots, {}, _linear_form).items() if is_input(node, form)}
    forms = {node: ends[node] for node in ordered(roots, ends) if node in ends and node.operation != "number"}
    return [[node for node in forms if node.varies == kind] for kind in range(4)], forms


@lru_cache(maxsize=256)
def program_of(density: Term) -> Program:
    """For a log density whose unknowns are the leaves that vary by draw."""
    (constants, columns, scalars, predictors), ends = inputs_of([density])
    inputs = scalars + predictors
    leaves = {node: leaf("cut", position, node.varies) for position, node in enumerate(ends)}
    value = substitute(density, leaves)
    weight = leaf("weight", 0, BY_ROW)
    head = 8 * math.ceil((len(constants) + max(len(columns) + 1, len(scalars))) / 8)

    def in_head(terms: list[Term]) -> dict[Term, str]:
        return {leaves.get(term, term): f"w[{place}]" for place, term in enumerate(constants + terms)}

    def in_slots(terms: list[Term], first: int = 0) -> dict[Term, str]:
        return {leaves.get(term, term): slot(number) for number, term in enumerate(terms, first)}

    def slot(number: int) -> str:
        return f"w[{head + number * TILE} + i]"

    # Over draws: what no row changes is computed once for a tile.
    total = weight * value
    used = dict.fromkeys(each for node in ordered([total]) if node.varies & BY_ROW for each in node.arguments)
    hoisted = in_slots([each for each in used if each.varies == BY_DRAW and each.arguments], len(inputs) + 1)
    reads = in_head([*columns, weight]) | in_slots(inputs)
    by_draw = itertools.count(len(inputs) + 1 + len(hoisted))  # the spare slots
    hoist = source_of({f"{place} =": term for term, place in hoisted.items()}, reads, BY_DRAW, map(slot, by_draw))
    over_draws = source_of({f"{slot(len(inputs))} +=": total}, reads | hoisted, BY_DRAW, map(slot, by_draw))

    # Over rows: the value, and its derivatives.
    first = [derivatives([value], leaves[each])[0] for each in inputs]
    second = {
        (j, k): term
        for k, each in enumerate(inputs)
        for j, term in enumerate(derivatives(first[k:], leaves[each]), k)
        if term is not ZERO
    }
    outputs = [value, *first, *second.values()]
    start = len(inputs) + len(columns) + 1
    reads = in_slots([*inputs, *columns, weight]) | in_head(scalars)
    by_row = itertools.count(start + len(outputs))
    written = [(f"{slot(place)} =", weight * term) for place, term in enumerate(outputs, start)]
    over_rows, expand = (source_of(dict(each), reads, BY_ROW, map(slot, by_row)) for each in (written[:1], written))

    entries = [[(key, factor) for key, factor in ends[each].items() if factor is not ZERO] for each in inputs]
    return Program(
        constants=tuple(constants),
        columns=tuple(columns),
        factors=tuple(factor for own in entries for _, factor in own),
        unknowns=np.array([-1 if key is ONE else key.value for own in entries for key, _ in own], np.int64),
        starts=np.cumsum([0, *map(len, entries)]),
        scalars=len(scalars),
        pairs=np.array(list(second), np.int64).reshape(-1, 2),
        head=head,
        slots=max(next(by_draw), next(by_row)),
        sources=(hoist, over_draws, over_rows, expand),
    )
