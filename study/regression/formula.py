"""Parse a formula. formulaic expands its algebra; what stands inside a factor is our own expression language."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, NoReturn

from study import limits
from study.data.vectors import find_vectors
from study.errors import InputError, Problem
from study.expressions.parse import Expression, parse
from study.regression.foreign import foreign_call
from study.regression.vectors import write_out

_QUOTED = re.compile(r"`[^`]*`|'[^']*'|\"[^\"]*\"")
_STANDARDISED = re.compile(r"(?<![\w.])(center|scale|I)\s*\(")
_NAME = re.compile(r"\s*(?:`([^`]+)`|([^\W\d][\w.]*))\s*")
_CURVE = re.compile(r"(?<![\w.])(ns|poly)\s*\(")
_KEYWORD = re.compile(r"\s*([\w.]+)\s*=(?!=)")
SIZE_NAMES = {"ns": "df", "poly": "degree"}
_CURVE_ADVICE = {
    "ns": "Write it like ns(x, 3) or ns(x, df=3). Its knots are always at the sample's quantiles.",
    "poly": "Write it like poly(x, 2) or poly(x, degree=2). For raw powers write x + I(x**2).",
}


class Format1Formula(str):
    """The text of a formula in results of format 1, which keeps the meaning that it had when they were made.

    There `x^2` stood for x, and true and false were the numbers 1 and 0 in every term.
    """

    def __repr__(self) -> str:
        return f"Format1Formula({str(self)!r})"


@dataclass(frozen=True)
class Step:
    """A column that an expression reads: `center(x)` or `scale(x)`, under the name `name`."""

    name: str
    kind: str
    expression: Expression


@dataclass(frozen=True)
class Curve:
    """`ns` or `poly`. `size`, its number of columns, may read parameters."""

    kind: str
    size: Expression


@dataclass(frozen=True)
class Factor:
    """A column by name (then `expression` is None), or an expression of columns and of its `steps`.

    With a `curve` it stands for several columns, which are functions of that expression.
    """

    label: str
    expression: Expression | None = None
    steps: tuple[Step, ...] = ()
    as_categories: bool = False
    curve: Curve | None = None

    @property
    def key(self) -> tuple[str, bool]:
        """A variable may stand in one formula both as a number and, in C(), as categories."""
        return self.label, self.as_categories

    @property
    def names(self) -> frozenset[str]:
        if self.expression is None:
            return frozenset([self.label])
        read = self.expression.names.union(*(step.expression.names for step in self.steps))
        read |= self.curve.size.names if self.curve else frozenset()
        return frozenset(read - {step.name for step in self.steps})


@dataclass(frozen=True)
class Terms:
    """A right-hand side. Each term is a product of factors. With `logicals`, true and false count as categories."""

    intercept: bool
    products: tuple[tuple[Factor, ...], ...]
    offsets: tuple[Factor, ...]
    logicals: bool = True

    @property
    def factors(self) -> list[Factor]:
        return list({factor.key: factor for product in self.products for factor in product}.values())


@dataclass(frozen=True)
class GroupTerm:
    """`(terms | by)`, where the groups are the combinations of the variables `by`; `||` leaves out correlations."""

    terms: Terms
    by: tuple[str, ...]
    correlated: bool

    @property
    def label(self) -> str:
        return ":".join(self.by)


@dataclass(frozen=True)
class Formula:
    """That of a written model has no terms: it lists the names that are `written` in it, and its `ordinal` outcomes.

    `others` are the terms of cs() and of further formulas, by name.
    """

    text: str
    outcome: Factor
    terms: Terms
    groups: tuple[GroupTerm, ...]
    written: tuple[str, ...] | None = None
    ordinal: tuple[str, ...] = ()
    others: tuple[tuple[str, Terms], ...] = ()

    @property
    def predictors(self) -> list[Factor]:
        """The factors of all that is no group term."""
        return [factor for terms in (self.terms, *dict(self.others).values()) for factor in terms.factors]

    @property
    def factors(self) -> list[Factor]:
        sides = [self.terms, *dict(self.others).values(), *(group.terms for group in self.groups)]
        return [self.outcome, *(factor for side in sides for factor in (*side.factors, *side.offsets))]

    @property
    def grouping(self) -> list[str]:
        return list(dict.fromkeys(name for group in self.groups for name in group.by))

    @property
    def names(self) -> list[str]:
        """Every name that it reads: variables, and parameters inside expressions."""
        if self.written is not None:
            return list(self.written)
        return list(
            dict.fromkeys([*(name for factor in self.factors for name in sorted(factor.names)), *self.grouping])
        )

    @property
    def categorical(self) -> list[str]:
        """The variables wrapped in C()."""
        return [factor.label for factor in self.factors if factor.as_categories]


def _refuse(message: str, text: str, span: tuple[int, int] | None = None) -> NoReturn:
    raise InputError([Problem(message, source=text, span=span)])


def masked(text: str) -> str:
    return _QUOTED.sub(lambda match: "_" * len(match[0]), text)


def brackets(text: str) -> dict[int, int]:
    """Where each round bracket closes."""
    opened: list[int] = []
    pairs = {}
    for i, character in enumerate(masked(text)):
        if character in "([{":
            opened.append(i)
            if len(opened) > limits.FORMULA_DEPTH:
                _refuse(f"brackets nest at most {limits.FORMULA_DEPTH} deep; simplify the formula.", text, (i, i + 1))
        elif character in ")]}":
            if not opened:
                _refuse("this bracket closes nothing; remove it.", text, (i, i + 1))
            pairs[opened.pop()] = i
    if opened:
        _refuse("this bracket is never closed.", text, (opened[-1], opened[-1] + 1))
    return pairs


def _plain_name(text: str) -> str | None:
    match = _NAME.fullmatch(text)
    return (match[1] or match[2]) if match else None


def _argument(text: str, function: str) -> str | None:
    """What stands in the brackets, if all of `text` is one call of `function`."""
    start = len(function)
    whole = text.startswith(f"{function}(") and brackets(text).get(start) == len(text) - 1
    return text[start + 1 : -1] if whole else None


def _expression_factor(text: str) -> Factor:
    if curve := _CURVE.search(masked(text)):
        _refuse(
            f"{curve[1]}() gives several columns, so it cannot stand inside a function or an offset. Make it a term "
            f"of its own, as in {curve[1]}(log(x), 3) or z * {curve[1]}(x, 3).",
            text,
            curve.span(1),
        )
    label, steps = text.replace("`", ""), []
    while calls := list(_STANDARDISED.finditer(masked(text))):
        call = calls[-1]  # the last to open has none inside it
        end = brackets(text)[call.end() - 1]
        inner, name = text[call.end() : end], text[call.start() : end + 1].replace("`", "")
        if call[1] != "I":
            steps.append(Step(name, call[1], parse(inner)))
        text = text[: call.start()] + (f"({inner})" if call[1] == "I" else f"`{name}`") + text[end + 1 :]
    factor = Factor(label, parse(text), tuple(steps))
    if any(part.is_random for part in (factor.expression, *(step.expression for step in steps)) if part):
        _refuse("a formula cannot draw random numbers; make this a variable of its own.", label)
    return factor


def _split_arguments(text: str) -> list[str]:
    pairs = brackets(text).items()
    commas = [comma.start() for comma in re.finditer(",", masked(text))]
    marks = [-1, *(i for i in commas if not any(start < i < end for start, end in pairs)), len(text)]
    return [text[first + 1 : last].strip() for first, last in pairwise(marks)]


def _curve_factor(kind: str, inner: str, source: str) -> Factor:
    """Its label leaves out the keyword, so that ns(x, df=3) and ns(x, 3) are one term with the same names."""
    arguments = _split_arguments(inner)
    keywords = [_KEYWORD.match(argument) for argument in arguments]
    if [keyword and keyword[1] for keyword in keywords] not in ([None, None], [None, SIZE_NAMES[kind]]):
        _refuse(f"{kind}() takes one variable and its {SIZE_NAMES[kind]}. {_CURVE_ADVICE[kind]}", source)
    size = arguments[1][keywords[1].end() :].strip() if keywords[1] else arguments[1]
    curve = Curve(kind, parse(size))
    if curve.size.is_random:
        _refuse("a formula cannot draw random numbers; make this a parameter.", source)
    label = f"{kind}({arguments[0]}, {size})".replace("`", "")
    return replace(_expression_factor(arguments[0]), label=label, curve=curve)


def _factor(factor: Any, text: str) -> Factor:
    kind, source = factor.eval_method.value, factor.expr
    if kind == "lookup":
        return Factor(source)
    if kind == "literal":
        _refuse(f"{source} cannot be a term. For arithmetic write I(...), as in I(2*x).", text)
    if (name := source.partition("(")[0]) in SIZE_NAMES and (inner := _argument(source, name)) is not None:
        return _curve_factor(name, inner, source)
    if (inner := _argument(source, "C")) is None:
        return _expression_factor(source)
    if (name := _plain_name(inner)) is None:
        _refuse("C() takes one variable and nothing else; its first category is the reference.", source)
    return Factor(name, as_categories=True)


def _term_count(node: Any, names: int) -> float:
    """A bound on how many terms formulaic would write out, so that `(a + b + c)**99` is refused before it tries."""
    if not hasattr(node, "operator"):
        return 1
    symbol, total = node.operator.symbol, 0.0
    while symbol in ("+", "-") and len(node.args) == 2:  # long sums lean left; walk them without recursion
        total, node = total + _term_count(node.args[1], names), node.args[0]
        symbol = _symbol(node)
    sizes = [_term_count(argument, names) for argument in getattr(node, "args", ())]
    if symbol in ("**", "^"):
        power = str(getattr(node.args[1], "token", ""))
        size = min(max(sizes[0], 2), 1e9) ** (min(int(power[:9]), 30) if power.isdecimal() else 30)
    elif len(sizes) == 2 and symbol != "~":
        size = sizes[0] * sizes[1] + (0 if symbol == ":" else sum(sizes))
    else:
        size = names if symbol == "." else max(sum(sizes), 1)
    return min(total + size, 1e18)


def _nodes(node: Any) -> Iterator[Any]:
    """The nodes of formulaic's syntax tree, without recursion."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting.extend(getattr(node, "args", ()))


def _lone_power(tree: Any) -> str | None:
    """What to write for a power of a single term, if there is one. Crossed with itself, that is just the term."""
    for node in _nodes(tree):
        if _symbol(node) not in ("**", "^"):
            continue
        base = list(_nodes(node.args[0]))
        symbols = set(map(_symbol, base))
        factors = [each.token for each in reversed(base) if not _symbol(each) and each.kind.value != "value"]
        factors = list(dict.fromkeys(factors))
        if factors and "." not in symbols and (len(factors) == 1 or symbols <= {"", ":", "**", "^"}):
            product = "*".join(f"`{name}`" if " " in name and "(" not in name else name for name in factors)
            power = "2" if _symbol(node.args[1]) else node.args[1].token
            return f"I({product}**{power})" if len(factors) == 1 else f"I(({product})**{power})"
    return None


def _symbol(node: Any) -> str:
    return node.operator.symbol if hasattr(node, "operator") else ""


def _expand(text: str, shown: str, variables: tuple[str, ...]) -> Any:
    from formulaic import Formula as Expanded
    from formulaic.parser import DefaultFormulaParser

    context, parser = (
        {"__formulaic_variables_available__": list(variables)},
        DefaultFormulaParser(feature_flags={"twosided"}),
    )
    try:
        tree = parser.get_ast(text, context=context)
        remedy = None if isinstance(shown, Format1Formula) else _lone_power(tree)
        if (written := write_out(text, variables)) != text:
            tree = parser.get_ast(written, context=context)
        if remedy is None and _term_count(tree, len(variables)) <= limits.FORMULA_TERMS:
            return Expanded(written, _parser=parser, _context=context)
    except Exception as error:  # formulaic lets Python's own syntax, value and recursion errors through
        cause = str(error).partition("\n")[0].rstrip(".")
        is_power = re.search(r"(\^|\*\*)\s*-", masked(text))
        advice = "A power goes inside I(), as in I(x**-1)." if is_power else "Write it like y ~ x + a*b."
        _refuse(f"cannot read this formula: {cause}. {advice}", shown)
    if remedy:
        _refuse(
            f"in a formula, ^ and ** cross terms, so a single term would lose its power. Use I(), as in {remedy}.",
            shown,
        )
    _refuse(f"this formula expands to more than {limits.FORMULA_TERMS:,} terms; use fewer interactions.", shown)


def _terms(side: Any, text: str) -> Terms:
    intercept, products, offsets = False, [], []
    for term in side:
        sources = [factor.expr for factor in term.factors]
        if sources == ["1"]:
            intercept = True
        elif len(sources) == 1 and (inner := _argument(sources[0], "offset")) is not None:
            offsets.append(_expression_factor(inner))
        else:
            products.append(tuple(_factor(factor, text) for factor in term.factors))
    return Terms(intercept, tuple(products), tuple(offsets), not isinstance(text, Format1Formula))


def _take_groups(text: str, columns: tuple[str, ...]) -> tuple[str, list[GroupTerm]]:
    """The formula with each group term cut out, and those terms."""
    hidden, pairs, groups, rest, done = masked(text), brackets(text), [], "", 0
    for bar in re.finditer(r"\|+", hidden):
        around = [start for start, end in pairs.items() if start < bar.start() < end]
        before = hidden[done : around[0]].rstrip() if len(around) == 1 and around[0] >= done else ""
        if not before.endswith(("+", "~")) or not re.match(r"\s*([+-]|$)", hidden[pairs[around[0]] + 1 :]):
            _refuse(
                "| belongs in a group term, as in y ~ x + (1 | person). Trials and weights are options, and "
                "zero inflation has a formula of its own: zero ~ z.",
                text,
                bar.span(),
            )
        start, end = around[0], pairs[around[0]]
        marks = [bar.end() - 1, *(i for i in range(bar.end(), end) if hidden[i] in ":/"), end]
        names = [_plain_name(text[first + 1 : last]) or "" for first, last in pairwise(marks)]
        if not all(names):
            _refuse("a group is a variable, as in (1 | person), or several joined by : or /.", text, (bar.end(), end))
        terms = _terms(_expand(text[start + 1 : bar.start()], text, columns), text)
        if terms.offsets or not (terms.intercept or terms.products):
            _refuse("a group term needs an intercept or a slope, and takes no offset.", text, (start, end + 1))
        ends = [k for k in range(1, len(marks)) if hidden[marks[k]] != ":"]
        groups += [GroupTerm(terms, tuple(names[:k]), bar[0] == "|") for k in ends]
        rest, done = (
            rest + (text[done : done + len(before) - 1] if before.endswith("+") else text[done:start] + "1"),
            end + 1,
        )
    return rest + text[done:], groups


def parse_formula(text: str, variables: Collection[str] = ()) -> Formula:
    """`variables` are what a dot stands for, less the outcome and the groups. They hold the columns of any vectors."""
    if not isinstance(text, str) or len(text) > limits.FORMULA_LENGTH:
        raise InputError([Problem(f"must be text of at most {limits.FORMULA_LENGTH:,} characters, like 'y ~ x'.")])
    return _parse(text, tuple(variables) if "." in text or find_vectors(variables) else ())


@lru_cache(maxsize=256, typed=True)
def _parse(text: str, variables: tuple[str, ...]) -> Formula:
    if masked(text).count("~") != 1 or not text.partition("~")[0].strip():
        _refuse("a formula has an outcome, one ~ and predictors, as in y ~ x + z (or y ~ 1 for none).", text)
    if foreign := foreign_call(masked(text)):
        _refuse(foreign[0], text, foreign[1])
    rest, groups = _take_groups(text, tuple(name for columns in find_vectors(variables).values() for name in columns))
    expanded = _expand(rest, text, tuple(name for name in variables if all(name not in group.by for group in groups)))
    outcomes = [factor for term in getattr(expanded, "lhs", ()) for factor in term.factors]
    if len(outcomes) != 1:
        _refuse("a formula has one outcome. For arithmetic on it write I(...), as in I(after - before) ~ x.", text)
    outcome = _factor(outcomes[0], text)
    if outcome.curve:
        _refuse(f"{outcome.curve.kind}() gives several columns, so it belongs after the ~.", text)
    return Formula(text, outcome, _terms(expanded.rhs, text), tuple(groups))
