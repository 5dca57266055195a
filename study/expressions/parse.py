"""Text to a checked syntax tree. Nothing here, or after it, runs the text as code."""

import ast
import re
import sys
import warnings
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from study import limits
from study.errors import InputError, Problem

Span = tuple[int, int]

_FILE = "<study expression>"
_WORD = r"[^\W\d][\w.]*(?:\[[^\[\]]*\])?"
_TOKEN = re.compile(
    rf"""(?P<text>'[^']*'|"[^"]*")(?P<key>(?=\s*=[^=]))?
    |(?P<kept>(?:[0-9][0-9_]*\.?[0-9_]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|(?:and|or|not|in|True|False)\b)
    |(?P<name>`[^`]+`|{_WORD}(?::{_WORD})*)
    |(?P<space>\s)
    |(?P<sign>[-+*/%<>=!(),\[\]])
    |(?P<stray>.)""",
    re.VERBOSE,
)
_ALLOWED = (
    ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Call, ast.keyword, ast.List, ast.Name, ast.Constant, ast.Load,
    ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.Pow, ast.UAdd, ast.USub, ast.Not, ast.And, ast.Or,
    ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE, ast.In, ast.NotIn,
)  # fmt: skip
_ADVICE = {
    "^": "Write a power as x**2.",
    "&": "Write 'and'.",
    "|": "Write 'or'.",
    "'": "A quotation mark is not closed.",
    '"': "A quotation mark is not closed.",
    "−": "Write a minus with the plain hyphen, -.",
}
_SYNTAX_ADVICE = {
    r"\bif\b": "Write a condition as where(condition, a, b).",
    r"!(?!=)": "Write 'not'.",
    r"\b[0-9.]+ *(?![eE][-+0-9]|(?:and|or|in|not)\b)[A-Za-z(]": "Write a product with *, as in 2*x.",
    r"^[^(]*[^=!<>(]=[^=]": "Write a comparison with ==.",
}


@dataclass(frozen=True)
class Expression:
    """In `tree`, numbers are floats and column offsets count the characters of `text`."""

    text: str
    tree: ast.expr = field(compare=False, repr=False)

    @cached_property
    def names(self) -> frozenset[str]:
        """The variables and parameters that it reads."""
        return names_in(self.tree)

    @cached_property
    def functions(self) -> frozenset[str]:
        return frozenset(called(node) for node in ast.walk(self.tree) if isinstance(node, ast.Call))

    @property
    def is_random(self) -> bool:
        from study.expressions.draws import DRAWS

        return not self.functions.isdisjoint(DRAWS)

    @cached_property
    def canonical(self) -> str:
        """A form shared by texts that differ only in spaces, brackets, quotation marks or a number's spelling."""
        every_field = {"show_empty": True} if sys.version_info >= (3, 13) else {}  # so that all Pythons key alike
        return ast.dump(self.tree, annotate_fields=False, **every_field)

    def fault(self, message: str, node: ast.AST | None = None) -> InputError:
        return _fault(message, self.text, None if node is None else _span(node))


def called(call: ast.Call) -> str:
    return call.func.id  # type: ignore[attr-defined]


def names_in(tree: ast.AST) -> frozenset[str]:
    functions = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in functions)


def _span(node: ast.AST) -> Span:
    return node.col_offset, node.end_col_offset  # type: ignore[attr-defined]


def _fault(message: str, text: str, span: Span | None = None) -> InputError:
    return InputError([Problem(message, source=text, span=span)])


def _mask(text: str) -> tuple[str, dict[int, str]]:
    """The text with x for each character of a name or label, and those words by where they start.

    Python's parser then accepts `lambda`, `air.temp`, `S[female]` and `air temp` in backticks as plain names.
    """
    parts, words = [], {}
    for token in _TOKEN.finditer(text):
        word, start = token.group(), token.start()
        if token["stray"]:
            advice = _ADVICE.get(word, "Put a name that holds it in backticks.")
            raise _fault(f"{word!r} has no meaning in an expression. {advice}", text, token.span())
        if token["name"] or token["text"]:
            words[start] = word[1:-1] if word[0] in "`'\"" else word
            is_label = token["text"] and token["key"] is None
            word = f"'{'x' * (len(word) - 2)}'" if is_label else "z" * len(word)
        parts.append(" " if token["space"] else word)
    return "".join(parts), words


def _read(masked: str, text: str) -> ast.expr:
    indent = len(masked) - len(masked.lstrip())
    # Python warns of `1and 2`. With `catch_warnings`, two threads could leave all the program's warnings ignored.
    warnings.filterwarnings("ignore", module=_FILE)
    try:
        tree = ast.parse(masked[indent:], _FILE, "eval").body
    except (RecursionError, MemoryError):
        raise _too_deep(text) from None
    except SyntaxError as error:
        if "too many nested" in error.msg:
            raise _too_deep(text) from None
        advice = next((advice for sign, advice in _SYNTAX_ADVICE.items() if re.search(sign, text)), "")
        place = min(indent + (error.offset or len(text)), len(text))
        cause = error.msg.split(". ")[0].split(";")[0]
        raise _fault(f"cannot be read: {cause}. {advice}".strip(), text, (place - 1, place)) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.expr | ast.keyword):
            node.col_offset, node.end_col_offset = (offset + indent for offset in _span(node))
    return tree


def _too_deep(text: str) -> InputError:
    message = f"has more than {limits.EXPRESSION_DEPTH} operations within each other. Split it into hidden variables."
    return _fault(message, text)


def _restore(node: ast.AST, text: str, words: dict[int, str]) -> None:
    """Put the user's words back into one node, and refuse it if the language does not have it."""
    if isinstance(node, ast.Name | ast.keyword) or (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        start, end = _span(node)
        word = words.get(start)
        if word is None or (
            not isinstance(node, ast.keyword) and end - start > len(word) + 2 * (text[start] in "`'\"")
        ):
            raise _fault("cannot be read: an operator or a comma is missing.", text, (start, end))
        setattr(node, {ast.Name: "id", ast.keyword: "arg", ast.Constant: "value"}[type(node)], word)
    elif isinstance(node, ast.Constant):
        if not isinstance(node.value, int | float) or node.value > 1e308:
            raise _fault("this is not a number that can be held: the largest is 1e308.", text, _span(node))
        node.value = float(node.value)
    elif isinstance(node, ast.Call) and not isinstance(node.func, ast.Name):
        raise _fault("only a function can be called. Write a product with *, as in 2*(x + 1).", text, _span(node))
    elif isinstance(node, ast.Tuple):
        raise _fault("write a list in square brackets, and a decimal with a point.", text, _span(node))
    elif not isinstance(node, _ALLOWED):
        advice = " Pick from a list with lookup(position, list)." if isinstance(node, ast.Subscript) else ""
        span = _span(node) if isinstance(node, ast.expr) else None
        raise _fault(f"this is not part of the language of expressions.{advice}", text, span)


@lru_cache(maxsize=4096)
def parse(text: str) -> Expression:
    if len(text) > limits.EXPRESSION_LENGTH:
        message = f"has {len(text):,} characters; the limit is {limits.EXPRESSION_LENGTH:,}. Move lists to parameters."
        raise _fault(message, text)
    if not text.strip():
        raise _fault("is empty. Give a number or an expression.", "")
    masked, words = _mask(text)
    tree = _read(masked, text)
    waiting: list[tuple[ast.AST, int]] = [(tree, 0)]
    while waiting:
        node, depth = waiting.pop()
        if depth > limits.EXPRESSION_DEPTH:
            raise _too_deep(text)
        _restore(node, text, words)
        waiting.extend((child, depth + 1) for child in ast.iter_child_nodes(node))
    return Expression(text, tree)
