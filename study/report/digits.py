"""Numbers printed to the digits that their Monte Carlo error supports."""

import math

_EXACT_DIGITS = 4  # significant digits of a number that has no error
_PLAIN_RANGE = (1e-5, 1e7)  # outside it, a power of ten is easier to read than a row of zeros


def supported_decimals(value: float, error: float) -> int:
    """The last decimal place worth printing: that of the error's leading digit, or the next if that digit is 1.

    It is negative where the error is in the tens or more. An error of zero or NaN gives four significant digits.
    """
    if not (math.isfinite(error) and error > abs(value) * 1e-12):
        return _EXACT_DIGITS - 1 - _exponent(value)
    leading, exponent = f"{error:.1e}".split("e")
    return -int(exponent) + leading.startswith("1")


def number(value: float, error: float = math.nan, decimals: int | None = None) -> str:
    """`value` to the digits that `error` supports, or to `decimals` places: 0.01677 with error 0.0048 is "0.017"."""
    return _texts(value, error, decimals)[0]


def with_error(value: float, error: float, decimals: int | None = None) -> str:
    """A value followed by its Monte Carlo error: "0.017 (0.005)". NaN prints as nothing."""
    text, error_text = _texts(value, error, decimals)
    return f"{text} ({error_text})" if error_text else text


def trimmed(value: float, decimals: int) -> str:
    """`value` as text, to at most so many decimal places, without trailing zeros."""
    return "" if math.isnan(value) else f"{round(value, decimals) + 0.0:.13g}"


def _texts(value: float, error: float, decimals: int | None) -> tuple[str, str]:
    if not math.isfinite(value):
        return ("" if math.isnan(value) else f"{value}"), ""
    if error == math.inf:
        return f"{value:.2g}", "inf"
    known = math.isfinite(error) and error > abs(value) * 1e-12
    if decimals is not None:
        return _fixed(value, decimals), _fixed(error, decimals) if known else ""
    if not known:
        return f"{float(f'{value:.{_EXACT_DIGITS}g}') + 0.0:.7g}", ""
    places, size = supported_decimals(value, error), max(abs(value), error)
    if _PLAIN_RANGE[0] <= size < _PLAIN_RANGE[1]:
        return _fixed(value, places), _fixed(error, places)
    power = max(_exponent(size), -300)
    first, second = (f"{_fixed(x / 10.0**power, places + power)}e{power}" for x in (value, error))
    return first, second


def _fixed(value: float, places: int) -> str:
    return f"{round(float(value), places) + 0.0:.{max(places, 0)}f}"  # adding 0.0 turns -0.0 into 0.0


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0
