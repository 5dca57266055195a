"""A Sheet as LaTeX tables for the booktabs package. What would run off an article's page goes on in a further table."""

import re
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace

from study.errors import printable
from study.report.sheet import Sheet

_PAGE_LETTERS, _PAGE_LINES = 78, 36  # in \small
_HEAD_LETTERS = 10  # a heading is not wrapped more narrowly
_RULE_LINES = 3  # the room that the rules take
_MOST_FLOATS = 12  # then a page ends: LaTeX holds only so many at a time

_SIGNS = {"−": "-", "≤": r"\le", "≥": r"\ge", "≠": r"\ne", "≈": r"\approx", "∞": r"\infty", "√": r"\surd", "′": "'"}
_SIGNS |= {"ς": r"\varsigma", "ϕ": r"\phi", "ϵ": r"\epsilon", "ο": "o", "∼": r"\sim", "∑": r"\sum", "∈": r"\in"}
# pdfLaTeX knows Greek letters only by name, and not the capitals that look like Latin ones.
_GREEK = {c: unicodedata.name(c).split()[-1].lower().replace("lamda", "lambda") for c in "αβγδεζηθικλμνξπρστυφχψω"}
_SIGNS |= {c: f"\\{name}" for c, name in _GREEK.items()} | {c: f"\\{_GREEK[c.lower()].title()}" for c in "ΓΔΘΛΞΠΣΥΦΨΩ"}
_SIGNS |= {c: f"_{{{plain}}}" for c, plain in zip("₀₁₂₃₄₅₆₇₈₉ᵢⱼₖₙₜ", "0123456789ijknt", strict=True)}
_SIGNS |= {c: f"^{{{plain}}}" for c, plain in zip("⁰⁴⁵⁶⁷⁸⁹⁺⁻", "0456789+-", strict=True)}
_ESCAPES = {
    **{c: f"${sign}$" for c, sign in _SIGNS.items()},
    **dict(zip("ΑΒΕΖΗΙΚΜΝΟΡΤΧ", "ABEZHIKMNOPTX", strict=True)),
    **{c: f"\\{c}" for c in "&%$#_{}"},
    **{c: f"{{{c}}}" for c in "[]*"},  # after a line's end, a bare [ or * would be read as its argument
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r'\texttt{"}',
}


def latex(sheets: Sequence[Sheet]) -> str:
    tables = [table for sheet in sheets for table in _tables(sheet)]
    pages = ("\n\n".join(tables[i : i + _MOST_FLOATS]) for i in range(0, len(tables), _MOST_FLOATS))
    return "\n\n\\clearpage\n\n".join(pages)


def _tables(sheet: Sheet) -> Iterator[str]:
    """The sheet's `table` environments. Each holds as many blocks as fit its page."""
    pages: list[list[str]] = []
    room = 0
    for block in _blocks(sheet):
        headings = _headings(block)
        height = len(block.rows) + max(map(len, headings), default=0) + _RULE_LINES
        if height > room:
            pages.append([])
            room = _PAGE_LINES
        pages[-1].append(_tabular(block, headings))
        room -= height
    for number, page in enumerate(pages):
        caption = ". ".join(filter(None, (sheet.caption, "Continued." if number else sheet.note)))
        opening = [r"\begin{table}", r"\centering\small\setlength{\tabcolsep}{4pt}", rf"\caption{{{_text(caption)}}}"]
        yield "\n".join([*opening, "\n\\par\\medskip\n".join(page), r"\end{table}"])


def _blocks(sheet: Sheet) -> Iterator[Sheet]:
    """The sheet cut into parts that each fit a page and repeat the key columns."""
    widest = replace(sheet, header=[max(lines, key=len, default="") for lines in _headings(sheet)])
    most = _PAGE_LINES - _RULE_LINES - 3
    for columns in widest.column_groups(_PAGE_LETTERS):
        part = sheet.only(columns)
        for first in range(0, max(len(part.rows), 1), most):
            yield replace(part, rows=part.rows[first : first + most])


def _headings(sheet: Sheet) -> list[list[str]]:
    """Each heading's lines, wrapped to the width of its column."""
    widths = (max([_HEAD_LETTERS, *(len(row[i]) for row in sheet.rows)]) for i in range(len(sheet.header)))
    pairs = zip(sheet.header, widths, strict=True)
    return [textwrap.wrap(printable(head), width, break_long_words=False) for head, width in pairs]


def _tabular(sheet: Sheet, headings: Sequence[Sequence[str]]) -> str:
    sides = "l" * sheet.keys + "r" * (len(sheet.header) - sheet.keys)
    header = []
    for side, lines in zip(sides, headings, strict=True):
        text = r"\\".join(map(_text, lines))
        header.append(rf"\begin{{tabular}}[b]{{@{{}}{side}@{{}}}}{text}\end{{tabular}}" if len(lines) > 1 else text)
    rows = [[*map(_text, row[: sheet.keys]), *map(_number, row[sheet.keys :])] for row in sheet.grouped()]
    head, *body = (" & ".join(row) + r" \\" for row in (header, *rows))
    lines = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines)


def _number(text: str) -> str:
    return _text(re.sub(r"^-(?=[\d.])", "−", text))


def _text(text: str) -> str:
    escaped = "".join(_ESCAPES.get(c, c) for c in unicodedata.normalize("NFC", printable(text)))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would be set as a dash
