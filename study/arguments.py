"""Hold the arguments of a public function to its annotations, so that one of the wrong type gets our own error.

Ranges are left to pydantic. Types are not: it refuses an array for a Sequence but takes a text for one,
does not look inside a Collection or Iterable, and either takes True for 1 or refuses NumPy's integers.
"""

import functools
import inspect
import io
import os
import types
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Annotated, Any, TypeVar, Union, cast, get_args, get_origin

from study.errors import Problems

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)

Place = str | os.PathLike[str]

_NUMBERS = {int: Integral, float: Real}
_WORDS: dict[Any, str] = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    os.PathLike: "a path",
    Callable: "a function",
}


def checked(function: F) -> F:
    """Any list-like, such as an array, passes for a Sequence, and NumPy's numbers for Python's.

    An iterator is passed on as a list, an array of no dimensions as its value, and 1e4 as an int if one is wanted.
    """
    parameters = inspect.signature(function).parameters
    hints = {name: each.annotation for name, each in parameters.items() if each.annotation is not each.empty}

    def settled(name: str, value: Any, problems: Problems) -> Any:
        if hints.get(name, Any) is Any:
            return value
        value = _unwrapped(value)
        if _fits(value, hints[name]):
            return value
        if isinstance(value, float) and value.is_integer() and _fits(int(value), hints[name]):
            return int(value)
        problems.add(name, f"must be {_words(hints[name])}; got {_shown(value)}.")
        return value

    @functools.wraps(function, updated=())
    def call(*args: Any, **keywords: Any) -> Any:
        problems = Problems()
        named = [settled(name, value, problems) for name, value in zip(parameters, args, strict=False)]
        keywords = {name: settled(name, value, problems) for name, value in keywords.items()}
        problems.raise_any()
        return function(*named, *args[len(named) :], **keywords)

    return cast(F, call)


def checked_methods(cls: C) -> C:
    """Check the arguments of every public method that the class defines."""
    for name, member in list(vars(cls).items()):
        if inspect.isfunction(member) and not name.startswith("_"):
            setattr(cls, name, checked(member))
    return cls


def between(least: float, most: float, ends: bool = True) -> Any:
    """The range of a number, with or without its ends, as in `Annotated[int, between(0, 100)]`."""
    from pydantic import Field

    if ends:
        return Field(ge=least, le=most, description=f"from {least:,} to {most:,}")
    return Field(gt=least, lt=most, description=f"between {least:,} and {most:,}")


def listed(names: str | Iterable[str] | None) -> list[str] | None:
    """One name or several as a list, and none as None."""
    return None if names is None else [names] if isinstance(names, str) else list(names) or None


def _unwrapped(value: Any) -> Any:
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        return list(value)
    return value.item() if getattr(value, "ndim", None) == 0 else value


def _fits(value: Any, hint: Any) -> bool:
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind is Any or isinstance(kind, str):
        return True
    if kind in (Union, types.UnionType):
        return any(_fits(value, each) for each in inner)
    if kind is Annotated:
        from pydantic import TypeAdapter

        return TypeAdapter(hint).validator.isinstance_python(value, strict=True)
    if kind is bool:
        return isinstance(value, Hashable) and value in {False, True}
    if kind in _NUMBERS:
        return isinstance(value, _NUMBERS[kind]) and not isinstance(value, bool)
    if kind is Mapping:
        return isinstance(value, Mapping) and all(_fits(k, inner[0]) and _fits(v, inner[1]) for k, v in value.items())
    if _is_list(hint):
        if isinstance(value, str | bytes | Mapping) or getattr(value, "ndim", 1) != 1:
            return False
        if isinstance(value, Collection):
            return inner[0] is Any or all(_fits(item, inner[0]) for item in value)
    return isinstance(value, kind)


def _is_list(hint: Any) -> bool:
    kind = get_origin(hint)
    return kind is not None and issubclass(kind, Iterable)


def _words(hint: Any) -> str:
    kind, inner = get_origin(hint) or hint, get_args(hint)
    if kind in (Union, types.UnionType):
        is_path = any(get_origin(each) is os.PathLike for each in inner)
        return " or ".join(_words(each) for each in inner if each is not type(None) and not (is_path and each is str))
    if kind is Annotated:
        return f"{_words(inner[0])} {inner[1].description}"
    if kind is Mapping or _is_list(hint):
        name, item = ("a dict with names as keys", inner[1]) if kind is Mapping else ("a list", inner[0])
        return name if item is Any else f"{name} (each entry {_words(item)})"
    return _WORDS.get(kind) or f"a {kind.__name__}"


def _shown(value: Any) -> str:
    text = repr(value)
    return text if len(text) <= 60 and "\n" not in text else f"a {type(value).__name__}"
