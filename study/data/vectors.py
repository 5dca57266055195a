"""The names of a vector's columns: X stands for X[1], X[2] and so on."""

import re
from collections.abc import Iterable

_ELEMENT = re.compile(r"(.+)\[([0-9]{1,9})\]")


def split_element(name: str) -> tuple[str, int] | None:
    """The vector and the position, from 1, of a name such as X[2]."""
    match = _ELEMENT.fullmatch(name)
    return match and (match[1], int(match[2]))


def stem(name: str) -> str:
    """The name without its square brackets, if it has any."""
    return name.partition("[")[0]


def find_vectors(names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """The columns, in order, of each vector that has some among these names and is not itself one of them."""
    known = set(names)
    found: dict[str, list[str]] = {}
    for (vector, _), name in sorted((own, name) for name in known if (own := split_element(name))):
        if vector not in known:
            found.setdefault(vector, []).append(name)
    return {vector: tuple(columns) for vector, columns in found.items()}


def vector_advice(name: str, names: Iterable[str]) -> str | None:
    """What to write for a whole vector, or for a column that it lacks, where one of `names` is needed."""
    vector = stem(name)
    if not (columns := find_vectors(set(names) - {vector}).get(vector)):
        return None
    return f"{vector} is a vector, with the columns {columns[0]} to {columns[-1]}. Name one of them."
