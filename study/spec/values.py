"""The kinds of value that a spec holds, each checked by a function whose message says what to write instead."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator

from study import limits
from study.errors import suggest

_GROUP_NAME = re.compile(r"\w[^/\\]*")
_REFERENCE = re.compile(r".+\.py:\w+")
_WANTED = {
    "int_type": "must be a whole number",
    "float_type": "must be a number",
    "finite_number": "must be a finite number",
    "string_type": "must be text in quotes",
    "bool_type": "must be true or false",
    "list_type": "must be a list",
    "dict_type": "must be a table",
    "model_type": "must be a table",
    "greater_than": "must be above {gt:g}",
    "greater_than_equal": "must be at least {ge:,}",
    "less_than": "must be below {lt:g}",
    "less_than_equal": "must be at most {le:,}, which is the limit",
    "literal_error": "must be {expected}",
}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)

    def given(self, *keys: str) -> list[str]:
        """Those of `keys` that the spec sets."""
        return [key for key in keys if key in self.model_fields_set and getattr(self, key) is not None]


def shown(value: Any) -> str:
    text = str(value).lower() if isinstance(value, bool) else repr(value)
    return text if len(text) <= 60 else text[:57] + "..."


def explained(fault: Any) -> str:
    """One of pydantic's faults in our own words."""
    kind = fault["type"]
    context = fault.get("ctx", {})
    if kind == "value_error":
        return str(context["error"])
    wanted = _WANTED[kind].format(**context) if kind in _WANTED else fault["msg"]
    hint = suggest(str(fault["input"]), re.findall(r"\w+(?=')", wanted)) if kind == "literal_error" else ""
    return f"{wanted}; it got {shown(fault['input'])}." + (f" {hint}" if hint.startswith("Did") else "")


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_code(value: Any) -> bool:
    return callable(value) or (isinstance(value, str) and _REFERENCE.fullmatch(value) is not None)


def _finite(value: float) -> float:
    if not abs(value) <= 1e308:
        raise ValueError(f"must be a finite number; it got {shown(value)}.")
    return value


def _whole(value: Any) -> Any:
    """TOML reads 1e6 as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _level(value: float) -> float:
    if not 0 < value < 1:
        raise ValueError(f"must lie between 0 and 1, as in 0.95; it got {shown(value)}.")
    return value


def _numbers(value: Any) -> Any:
    import numpy as np

    try:
        np.array(value, np.float64)
    except (TypeError, ValueError):
        raise ValueError(f"must be a number or a list of numbers; it got {shown(value)}.") from None
    return value


def _name(value: Any) -> str:
    if not (isinstance(value, str) and 0 < len(value) <= 100 and value.isprintable() and value == value.strip()):
        raise ValueError(f"{shown(value)} cannot be a name: use 1 to 100 characters, with no space at either end.")
    return value


def _group_name(value: Any) -> str:
    """It also names a group of a netCDF file."""
    if not _GROUP_NAME.fullmatch(_name(value)):
        raise ValueError(
            f"{shown(value)} cannot be a name here: start with a letter, and use no slash. [labels] takes any text."
        )
    return value


def _code(value: Any) -> Any:
    if not is_code(value):
        raise ValueError(f'must name a function in a Python file, as "file.py:name"; it got {shown(value)}.')
    return value


def _constant(value: Any) -> Any:
    """A number, an expression, or a list of those."""
    if isinstance(value, list):
        if not value:
            raise ValueError("a list needs at least one value.")
        return [_constant(item) for item in value]
    if isinstance(value, bool):
        return int(value)
    if not (is_number(value) or isinstance(value, str)):
        raise ValueError(f"must be a number, a list or an expression in quotes; it got {shown(value)}.")
    return value if isinstance(value, str) else _finite(value)


def as_text(value: Any) -> str:
    """A constant as an expression."""
    return f"[{', '.join(map(as_text, value))}]" if isinstance(value, list) else str(value)


def as_expression(value: Any) -> str:
    return as_text(_constant(value))


def _parameter(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return _constant(value)
    if list(value) != ["draw"] or not isinstance(value["draw"], str):
        raise ValueError(f'a table here must be like {{ draw = "beta(1, 1)" }}; it got {shown(value)}.')
    return value


def _is_range(value: Any) -> bool:
    return isinstance(value, Mapping) and bool({"from", "to", "points"} & set(value)) and not _is_scenarios(value)


def _is_scenarios(value: Mapping[str, Any]) -> bool:
    return all(isinstance(level, Mapping) for level in value.values())


def _range(value: Mapping[str, Any]) -> list[float]:
    if set(value) != {"from", "to", "points"} or not all(map(is_number, value.values())):
        raise ValueError(
            f"a range is three numbers, as in {{ from = 16, to = 30, points = 29 }}; it got {shown(value)}."
        )
    first, last, points = _finite(value["from"]), _finite(value["to"]), _whole(value["points"])
    if not (isinstance(points, int) and 2 <= points <= limits.RANGE_POINTS):
        raise ValueError(f"points must be a whole number from 2 to {limits.RANGE_POINTS:,}; it got {shown(points)}.")
    if first == last or not math.isfinite((float(last) - first) * points):
        raise ValueError(f"a range needs two different ends of a usual size; it got {first} and {last}.")
    # Rounding gives 0.3 for 0.30000000000000004, so that a level can be selected by the value that one would type.
    return [float(f"{(first * (points - 1 - i) + last * i) / (points - 1):.14g}") for i in range(points)]


def _distinct(values: list[Any]) -> list[Any]:
    if not values:
        raise ValueError("a list needs at least one value.")
    seen = set()
    for value in values:
        mark = as_text(value) if isinstance(value, list | Mapping) else value
        if mark in seen:
            raise ValueError(f"{shown(value)} is listed twice.")
        seen.add(mark)
    return values


def _points(value: Any) -> Any:
    """What `at` sets a variable to: a number, a category or an expression; or several, as a list or a range."""
    if isinstance(value, Mapping):
        return _distinct(_range(value))
    if isinstance(value, list) and any(isinstance(item, list) for item in value):
        raise ValueError(f"must be a value, a flat list or a range; it got {shown(value)}.")
    return _distinct(_constant(value)) if isinstance(value, list) else _constant(value)


def _factor(value: Any) -> Any:
    """An entry of the grid: a list of levels, or a table of scenarios that each set several parameters."""
    if _is_range(value):
        return _distinct(_range(value))
    if not isinstance(value, Mapping):
        return _distinct([_parameter(level) for level in (value if isinstance(value, list) else [value])])
    if not value or not _is_scenarios(value):
        raise ValueError(
            f"a table here holds named scenarios, as in small = {{ n = 30, b = 0.5 }}; it got {shown(value)}."
        )
    scenarios: dict[str, dict[str, Any]] = {}
    for label, level in value.items():
        try:
            scenarios[_name(label)] = {name: _parameter(item) for name, item in level.items()}
        except ValueError as error:
            raise ValueError(f"in scenario {shown(label)}, {error}") from None
    return scenarios


def _categories(value: Any) -> list[Any]:
    if not (isinstance(value, list) and (all(map(is_number, value)) or all(isinstance(v, str) for v in value))):
        raise ValueError(f"must be a list of numbers or a list of names, in their order; it got {shown(value)}.")
    return _distinct(_constant(value))


def _shares(value: Any) -> Any:
    return {level: _constant(each) for level, each in value.items()} if isinstance(value, Mapping) else _constant(value)


def _truth(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return _constant(value)
    if list(value) != ["method"] or not isinstance(value["method"], str):
        raise ValueError(f'a table here must be like {{ method = "full" }}; it got {shown(value)}.')
    return value


def _label(value: Any) -> Any:
    texts = list(value.values()) if isinstance(value, Mapping) else value if isinstance(value, list) else [value]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError(f"must be a text, or a list or table of texts, one for each category; it got {shown(value)}.")
    return value


def _missing_marks(value: Any) -> list[Any]:
    marks = value if isinstance(value, list) else [value]
    if not all(is_number(mark) or isinstance(mark, str) for mark in marks):
        raise ValueError(f'must list numbers or texts, as in [-99, "refused"]; it got {shown(value)}.')
    return marks


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


Name = Annotated[str, PlainValidator(_name)]
GroupName = Annotated[str, PlainValidator(_group_name)]
Names = Annotated[list[str], BeforeValidator(_listed)]
MissingMarks = Annotated[list[Any], PlainValidator(_missing_marks)]
Whole = Annotated[int, BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0)]
Level = Annotated[float, AfterValidator(_level)]
Numbers = Annotated[Any, PlainValidator(_numbers)]  # a number, or nested lists of them
Expression = Annotated[str, PlainValidator(as_expression)]  # an expression; a number or a list is turned into its text
Code = Annotated[Any, PlainValidator(_code)]  # "file.py:name" or a callable
Shares = Annotated[Any, PlainValidator(_shares)]  # a constant, or {category: constant}
Parameter = Annotated[Any, PlainValidator(_parameter)]  # a constant, or {"draw": expression}
Points = Annotated[Any, PlainValidator(_points)]  # a constant or a list of them; a range is turned into its list
Factor = Annotated[Any, PlainValidator(_factor)]  # a list of parameters, or {scenario: {name: parameter}}
Categories = Annotated[list[Any], PlainValidator(_categories)]
Truth = Annotated[Any, PlainValidator(_truth)]  # a constant, or {"method": name}
Label = Annotated[Any, PlainValidator(_label)]
