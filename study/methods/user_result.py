"""What a user's function returns for an estimand, checked and turned into estimates."""

import math
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from study.data.labelled import arranged
from study.errors import StudyError, suggest
from study.estimands.estimand import Estimand
from study.estimands.estimate.variables import from_variables
from study.jit.vectors import Floats
from study.posterior.summary import highest_density
from study.spec.options import MethodOptions

FIELDS = ("estimate", "sd", "lower", "upper", "df", "p")
_USUAL = {"se": "sd", "std_error": "sd", "stderr": "sd", "pvalue": "p", "p_value": "p", "mean": "estimate"}
_ALLOWED = {
    "estimate": (lambda x: abs(x) < math.inf, "finite"),
    "sd": (lambda x: (x >= 0) & (x < math.inf), "finite and not negative"),
    "lower": (lambda x: x < math.inf, "a number"),
    "upper": (lambda x: x > -math.inf, "a number"),
    "df": (lambda x: x > 0, "above 0"),
    "p": (lambda x: (x >= 0) & (x <= 1), "from 0 to 1"),
    "draws": (lambda x: abs(x) < math.inf, "finite"),
}


class MalformedAnswer(StudyError):
    """Its message holds no values, so that failures can be counted by reason."""


def read_result(
    result: Any, estimands: Mapping[str, Estimand], options: MethodOptions, level: float
) -> dict[str, dict[str, Any]]:
    """The fields of each estimand that is answered, each a float or a flat array."""
    if not isinstance(result, Mapping) or result.keys().isdisjoint(estimands):
        example = f'{{"{next(iter(estimands), "name")}": {{"estimate": ..., "sd": ...}}}}'
        if not isinstance(result, Mapping):
            kind = type(result).__name__
            raise MalformedAnswer(f"the function must return a dict, such as {example}; it returned {kind}.")
        given = ", ".join(map(repr, list(result)[:5])) or "nothing"
        raise MalformedAnswer(f"the answer must name an estimand, as in {example}; it names {given}.")
    found = {name: _fields(name, result[name], each) for name, each in estimands.items() if name in result}
    draws = {name: fields.pop("draws") for name, fields in found.items() if "draws" in fields}
    if len({len(each) for each in draws.values()}) == 1:  # Then they are joint, and expressions of them follow.
        for name in [name for name, each in estimands.items() if name not in found and each.expression]:
            with suppress(StudyError):
                draws[name] = from_variables(estimands[name], draws).reshape(-1, estimands[name].size)
    for name, each in draws.items():
        stated = found.get(name, {})
        test = {} if "lower" in stated else _tail(each, estimands[name])  # limits that are stated decide the test too
        found[name] = _from_draws(each, options, level) | test | stated
    if len(found) < len(estimands):
        absent = ", ".join(name for name in estimands if name not in found)
        warnings.warn(f"no answer for {absent}; list what the method answers in its `estimands`", stacklevel=1)
    return found


def _fields(name: str, result: Any, estimand: Estimand) -> dict[str, Any]:
    if not isinstance(result, Mapping):
        raise MalformedAnswer(
            f'the answer for {name!r} must be a dict, such as {{"estimate": ..., "sd": ...}}; '
            f"it is of type {type(result).__name__}."
        )
    fields = {field: _numbers(name, field, value, estimand) for field, value in result.items() if value is not None}
    if not fields:
        raise MalformedAnswer(f"the answer for {name!r} is empty.")
    if ("lower" in fields) != ("upper" in fields):
        raise MalformedAnswer(f"the answer for {name!r} has only one limit. Give the other as inf or -inf.")
    if "lower" in fields and _any(fields["lower"] > fields["upper"]):
        raise MalformedAnswer(f"the lower limit of {name!r} is above its upper limit.")
    return fields


def _any(flags: Any) -> bool:
    return bool(flags.any() if isinstance(flags, np.ndarray) else flags)


def _numbers(name: str, field: Any, value: Any, estimand: Estimand) -> Any:
    if field not in _ALLOWED:
        hint = suggest(_USUAL.get(field, str(field)), _ALLOWED)
        raise MalformedAnswer(f"the answer for {name!r} has the unknown field {field!r}. {hint}")
    is_allowed, wanted = _ALLOWED[field]
    if isinstance(value, float) and not estimand.coords and field != "draws":
        sound = is_allowed(value := float(value))
    else:
        value = _shaped(f"{field!r} of {name!r}", value, estimand, field)
        sound = is_allowed(value).all()
    if not sound:
        raise MalformedAnswer(f"{field!r} of {name!r} {'is NaN' if np.isnan(value).any() else f'must be {wanted}'}.")
    return value


def _shaped(what: str, value: Any, estimand: Estimand, field: str) -> Floats:
    shape = estimand.shape
    try:
        if not (field == "df" and getattr(value, "size", 1) == 1):
            value = arranged(value, estimand.coords, leading=field == "draws")
    except StudyError as error:
        raise MalformedAnswer(f"{what}: {error}") from None
    try:
        array = np.asarray(value)
        array = array.astype(np.float64, casting="unsafe" if array.dtype == object else "same_kind")
    except (TypeError, ValueError):
        raise MalformedAnswer(f"{what} must be numbers; it is of type {type(value).__name__}.") from None
    size, long = math.prod(shape), [length for length in shape if length != 1]
    if field == "draws":
        # Chains may come first, as in (chain, draw, ...).
        ends = size == 1 or array.shape[-1:] == (size,) or array.shape[-len(shape) :] == shape
        if not ends or array.size < 2 * size or (size == 1 and array.squeeze().ndim > 2):
            wanted = ", ".join(["draws", *map(str, shape)])
            raise MalformedAnswer(f"{what} must have the shape ({wanted}); it has {array.shape}.")
        return array.reshape(-1, size)
    if list(array.squeeze().shape) not in ([size], long) and not (field == "df" and array.size == 1):
        wanted = f"have the shape {shape}" if shape else "be one number"
        raise MalformedAnswer(f"{what} must {wanted}; it has the shape {array.shape}.")
    return array.ravel()


def _from_draws(draws: Floats, options: MethodOptions, level: float) -> dict[str, Floats]:
    lower, median, upper = np.quantile(draws, [(1 - level) / 2, 0.5, (1 + level) / 2], axis=0)
    if options.interval == "hdi":
        weights = np.full(len(draws), 1 / len(draws))
        lower, upper = np.transpose([highest_density(column, weights, level) for column in draws.T])
    centre = median if options.estimate == "median" else draws.mean(axis=0)
    return {"estimate": centre, "sd": draws.std(axis=0, ddof=1), "lower": lower, "upper": upper}


def _tail(draws: Floats, estimand: Estimand) -> dict[str, Floats]:
    """For a one-sided test, p: the share of the draws (N, Q) that the alternative does not hold for."""
    if estimand.null is None or estimand.alternative == "two_sided":
        return {}
    against = draws <= estimand.null if estimand.alternative == "greater" else draws >= estimand.null
    return {"p": against.mean(axis=0)}


def complete(fields: dict[str, Floats], level: float) -> dict[str, Floats]:
    """A block's answers (R, Q), with t or normal limits where a function gave an estimate and its sd but no limits."""
    needed = np.isnan(fields["lower"]) & ~np.isnan(fields["sd"])
    if needed.any():
        from scipy.special import stdtrit

        df = fields["df"][needed]
        distinct, which = np.unique(np.where(np.isnan(df), np.inf, df), return_inverse=True)
        margin = stdtrit(distinct, (1 + level) / 2)[which] * fields["sd"][needed]
        fields["lower"][needed] = fields["estimate"][needed] - margin
        fields["upper"][needed] = fields["estimate"][needed] + margin
    return {name: values for name, values in fields.items() if name not in ("df", "p") or not np.isnan(values).all()}
