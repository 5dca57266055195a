"""A process as the user states it, for one cell."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from study.data.table import Table


@dataclass(frozen=True)
class UserFunction:
    """`categories` is a list for one variable, and a list for each of some columns for a whole process."""

    function: Callable[..., Any]
    categories: Any = None


@dataclass(frozen=True)
class Units:
    rows: str
    index: str | None = None
    variables: Mapping[str, str | UserFunction] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Definition:
    """`drawn` holds the parameters that differ by replicate. `size` or `file` makes the population finite."""

    seed: int = 0
    parameters: Mapping[str, Any] = field(default_factory=dict)
    drawn: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str | UserFunction] = field(default_factory=dict)
    observed: Mapping[str, str] = field(default_factory=dict)
    units: Mapping[str, Units] = field(default_factory=dict)
    size: int | None = None
    file: Table | None = None
    replace: bool = False
    function: UserFunction | None = None
