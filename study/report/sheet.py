"""A table of finished text, and its forms: terminal, Markdown and HTML. In each a user's text stays text."""

import html
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len

from study.errors import printable

NARROWEST = 20  # columns of a terminal
_GAP = "  "


@dataclass(frozen=True)
class Sheet:
    """A table of texts. The first `keys` columns say what a row is about; the rest are numbers."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    keys: int
    note: str = ""

    def without(self, column: str) -> "Sheet":
        return self.only([i for i, name in enumerate(self.header) if name != column or i < self.keys])

    def only(self, kept: Sequence[int]) -> "Sheet":
        return replace(self, header=[self.header[i] for i in kept], rows=[[row[i] for i in kept] for row in self.rows])

    def grouped(self) -> list[list[str]]:
        """The rows, with a key left blank where it and all before it repeat the row above."""
        rows, above = [], [None] * self.keys
        for row in self.rows:
            same = next((i for i in range(self.keys - 1) if row[i] != above[i]), max(self.keys - 1, 0))
            rows.append([""] * same + list(row[same:]))
            above = row  # type: ignore[assignment]
        return rows

    def columns(self) -> list[list[str]]:
        """Each column, header first, padded to one width; numbers line up on their decimal points."""
        columns = []
        for index, column in enumerate(zip(self.header, *self.grouped(), strict=True)):
            head, *cells = map(printable, column)
            cells = _on_points(cells) if index >= self.keys else cells
            size = max(map(cell_len, [head, *cells]))
            columns.append([cell + " " * (size - cell_len(cell)) for cell in (head, *cells)])
        return columns

    def width(self, gap: str = _GAP) -> int:
        return cell_len(gap.join(column[0] for column in self.columns()))

    def column_groups(self, width: int, gap: str = _GAP) -> list[list[int]]:
        """The columns of as many tables as it takes for each to fit the width. Each starts with the keys."""
        heads, groups = [column[0] for column in self.columns()], [list(range(self.keys))]
        for index in range(self.keys, len(heads)):
            if len(groups[-1]) > self.keys and cell_len(gap.join(heads[i] for i in [*groups[-1], index])) > width:
                groups.append(list(range(self.keys)))
            groups[-1].append(index)
        return groups

    def text(self, width: int = 80) -> str:
        """The table for a terminal. Columns that do not fit go on in a second one; only then are long names cut."""
        width = max(width, NARROWEST)
        sheet, longest = self, width
        while longest > 6 and sheet._narrowest() > width:
            longest = longest * 3 // 4
            rows = [[*(shorten(cell, longest) for cell in row[: self.keys]), *row[self.keys :]] for row in self.rows]
            sheet = replace(self, header=[shorten(name, longest) for name in self.header], rows=rows)
        columns, gap = sheet.columns(), " " if sheet.width(" ") <= width < sheet.width() else _GAP
        tables = []
        for group in sheet.column_groups(width, gap):
            ruled = [[head, "-" * cell_len(head), *cells] for head, *cells in (columns[i] for i in group)]
            tables.append("\n".join(gap.join(row).rstrip() for row in zip(*ruled, strict=True)))
        caption, note = (textwrap.fill(printable(text), width) for text in (self.caption, self.note))
        return "\n".join(filter(None, (caption, "\n\n".join(tables), note)))

    def _narrowest(self) -> int:
        widths = [cell_len(column[0]) + len(_GAP) for column in self.columns()]
        return sum(widths[: self.keys]) + max(widths[self.keys :], default=0) - len(_GAP)

    def markdown(self) -> str:
        rule = [":--" if i < self.keys else "--:" for i in range(len(self.header))]
        header, *rows = ([_markdown(cell) for cell in row] for row in (self.header, *self.grouped()))
        table = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        caption = f"**{_markdown(self.caption.strip())}**" if self.caption else ""
        return "\n\n".join(filter(None, (caption, table, _markdown(self.note))))

    def html(self) -> str:
        def line(row: Sequence[str], tag: str) -> str:
            sides = ("left" if i < self.keys else "right" for i in range(len(row)))
            cells = (f'<{tag} style="text-align:{s}">{html.escape(c)}</{tag}>' for s, c in zip(sides, row, strict=True))
            return f"<tr>{''.join(cells)}</tr>"

        caption = f"<caption>{html.escape(self.caption)}</caption>" if self.caption else ""
        body = "\n".join(line(row, "td") for row in self.grouped())
        note = f'<p class="note">{html.escape(self.note)}</p>' if self.note else ""
        table = f"<table>{caption}<thead>{line(self.header, 'th')}</thead><tbody>{body}</tbody></table>{note}"
        return f'<div class="sheet tex2jax_ignore mathjax_ignore">{table}</div>'  # a notebook would typeset $...$


def _on_points(cells: list[str]) -> list[str]:
    """Numbers, indented to line up on their points. A long whole number does not push the others along."""
    whole = [len(re.split(r"[. *]", cell)[0]) for cell in cells]
    pointed = [digits for digits, cell in zip(whole, cells, strict=True) if not cell.isdigit()]
    most = max(pointed or whole, default=0)
    return [" " * (most - digits) + cell for digits, cell in zip(whole, cells, strict=True)]


def shorten(text: str, longest: int) -> str:
    """Cut the middle out of a long text, since names that differ tend to do so at one end."""
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-((longest - 1) // 2) :]}"


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|$~&#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))
