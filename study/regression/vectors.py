"""A vector's name in a formula, which stands for all its columns."""

import re
from collections.abc import Collection

from study.data.vectors import find_vectors

# A call's opening bracket, a name with or without its position, or any other bracket.
_TOKEN = re.compile(
    r"""'[^']*'|"[^"]*"|(?P<opens>[\w.]+\s*\(|[({])|(?P<closes>[)}])"""
    r"|`(?P<quoted>[^`]+)`|(?<![\w.])(?P<name>[^\W\d][\w.]*(?:\[[^\[\]]*\])?)"
)


def write_out(terms: str, variables: Collection[str]) -> str:
    """The text with (`X[1]` + `X[2]` + ...) for each vector X, and `X[1]` for X[1].

    So X:z and X - X[1] mean what they would for those columns. The outcome's side and the inside of a function
    need one column, and are left as they are.
    """
    if not (vectors := find_vectors(variables)):
        return terms
    calls: list[bool] = []  # for each bracket that is open, whether it is a function's

    def replacement(token: re.Match[str]) -> str:
        name = token["quoted"] or token["name"]
        if token["opens"]:
            calls.append(token["opens"] != "(")
        elif token["closes"]:
            del calls[-1:]
        elif name and not any(calls):
            if name in vectors and "~" not in terms[token.end() :]:
                return "(" + " + ".join(f"`{column}`" for column in vectors[name]) + ")"
            if name.endswith("]"):
                return f"`{name}`"
        return token[0]

    return _TOKEN.sub(replacement, terms)
