"""Several formulas for one model, as in "V ~ x + cs(z); scale ~ s"."""

import itertools
import re
from collections.abc import Collection
from dataclasses import replace

from study.errors import InputError, Problem
from study.regression.formula import Formula, Terms, brackets, masked, parse_formula

SPECIFIC = "cs"  # the name under which the terms that have an effect at each threshold are kept

_CALL = re.compile(r"(?<![\w.])cs\s*\(")


def _fault(message: str, text: str, span: tuple[int, int] | None = None) -> InputError:
    return InputError([Problem(message, source=text, span=span)])


def _split(text: str) -> list[str]:
    ends = [-1, *(mark.start() for mark in re.finditer(";", masked(text))), len(text)]
    return [text[start + 1 : end].strip() for start, end in itertools.pairwise(ends)]


def _take_specific(text: str) -> tuple[str, list[str]]:
    """The formula with a 1 in the place of each cs(...), and what stood inside those."""
    found = []
    while call := _CALL.search(masked(text)):
        pairs = brackets(text)
        end = pairs[call.end() - 1]
        is_inside = any(start < call.start() < stop for start, stop in pairs.items())
        stands_alone = text[: call.start()].rstrip().endswith(("~", "+")) and text[end + 1 :].lstrip()[:1] in ("", "+")
        if is_inside or not stands_alone or not text[call.end() : end].strip():
            raise _fault("cs() is a term of its own, as in y ~ z + cs(x) or cs(x*z).", text, (call.start(), end + 1))
        found.append(text[call.end() : end])
        text = f"{text[: call.start()]}1{text[end + 1 :]}"
    return text, found


def _plain_terms(formula: Formula, name: str) -> Terms:
    if formula.groups or formula.terms.offsets:
        raise _fault(f"the terms of {name} can hold no group term and no offset.", formula.text)
    return formula.terms


def main_formula(text: str) -> str:
    """The first formula, without cs(). One that has neither is returned as it is."""
    if not isinstance(text, str) or not (";" in masked(text) or _CALL.search(masked(text))):
        return text
    return _take_specific(_split(text)[0])[0]


def parse_formulas(text: str, variables: Collection[str] = ()) -> Formula:
    """The first formula, with the terms of cs() and of each further formula as its `others`."""
    main = parse_formula(main_formula(text), variables)
    if main_formula(text) == text:
        return main
    first, *further = _split(text)
    dotted = [name for name in variables if name not in main.outcome.names]
    others = {}
    if specific := _take_specific(first)[1]:
        others[SPECIFIC] = _plain_terms(parse_formula(f"{SPECIFIC} ~ {' + '.join(specific)}", dotted), "cs()")
    for each in further:
        if _CALL.search(masked(each)) or each.startswith(SPECIFIC):
            raise _fault("cs() belongs in the first formula, as in y ~ z + cs(x).", each)
        formula = parse_formula(each, dotted)
        if (name := formula.outcome.label) in others:
            raise _fault(f"{name} has two formulas. Join them into one.", each)
        others[name] = _plain_terms(formula, name)
    return replace(main, text=text, others=tuple(others.items()))
