import math

import numpy as np
import pytest

from study.report.digits import number, with_error


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (0.016766, 0.00478, "0.017 (0.005)"),
        (0.023093, 0.00113, "0.0231 (0.0011)"),
        (-0.0002, 0.004, "0.000 (0.004)"),
        (0.5, 0.0096, "0.500 (0.010)"),
        (123456.0, 780.0, "123500 (800)"),
        (3.21e-9, 4e-11, "3.21e-9 (0.04e-9)"),
        (2.829169, 0.0, "2.829"),
        (0.37, math.nan, "0.37"),
        (101325.0, 0.0, "101300"),
        (12.345, math.inf, "12 (inf)"),
        (math.nan, math.nan, ""),
        (math.inf, math.nan, "inf"),
    ],
)
def test_only_the_digits_that_the_error_supports(value, error, text):
    assert with_error(value, error) == text


def test_fixed_decimals():
    assert with_error(31.04634, 3.93747, 4) == "31.0463 (3.9375)"


def test_rounding_costs_at_most_a_quarter_of_the_error_at_any_scale():
    rng = np.random.default_rng(0)
    for error in 10 ** rng.uniform(-200, 200, 500):
        value = error * rng.normal() * 10 ** rng.uniform(-2, 6)
        assert abs(float(number(value, error)) - value) <= 0.257 * error
