import pytest

from study.report.fit_text import row_decimals, row_texts, share_text


def row(sd, error, median=0.4):
    values = {"mean": median, "sd": sd, "median": median, "mad": sd, "lower": median - 2 * sd, "upper": median + 2 * sd}
    return values | {f"mcse_{name}": error for name in values}


@pytest.mark.parametrize(
    ("sd", "error", "decimals", "factor"),
    [
        (0.1, 0.004, 2, 4),
        (0.1, 0.001, 3, float("inf")),
        (0.03, 0.001, 3, 25),
        (900, 40, -2, 4),
        (0.1, 0, 3, float("inf")),
    ],
)
def test_a_digit_is_printed_while_its_error_is_under_two_units(sd, error, decimals, factor):
    assert row_decimals(row(sd, error)) == pytest.approx((decimals, factor))


def test_there_are_digits_enough_to_tell_the_limits_from_the_median():
    assert row_decimals(row(0.01, 0.03))[0] == 2


@pytest.mark.parametrize(
    ("share", "error", "resolution", "text"),
    [(0.4062, 0.003, 1e-3, "0.406 (0.003)"), (0, 0, 0.0028, "<0.003"), (1, 0, 1e-5, ">0.999"), (0, 0, 0, "0")],
)
def test_a_share_claims_no_more_than_the_draws_show(share, error, resolution, text):
    assert share_text(share, error, resolution) == text


def test_a_long_tail_leaves_the_other_numbers_their_digits():
    values = {"mean": 12.3, "sd": 21.0, "median": 6.84, "mad": 4.92, "lower": 1.63, "upper": 57.0}
    errors = dict(zip([f"mcse_{name}" for name in values], [0.5, 3.0, 0.15, 0.15, 0.05, 5.0], strict=True))
    assert row_texts(values | errors) == ["12", "20", "6.8", "4.9", "1.6", "60"]
