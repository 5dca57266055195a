import re

import numpy as np
import pytest
from scipy import stats

from study.data.scales import to_frame
from study.errors import StudyError
from study.process.units import Units
from tests.processes import assert_mean, sample, sampler


def people(rows="4", **variables):
    return {"person": Units(rows, "visit", {"u": "normal(0, 1)", **variables})}


def test_units_share_their_variables_and_number_their_rows():
    units = people("2 + 3*Z", Z="assign(0.5)")
    frame = to_frame(sample({"Y": "normal(u, 1)", "W": "assign(0.5, within=person)"}, 3000, units=units).table)
    groups = frame.groupby("person")
    assert (groups.u.nunique() == 1).all()
    assert groups.size().value_counts().to_dict() == {2: 1500, 5: 1500}
    assert (frame.visit == groups.cumcount() + 1).all()
    assert set(groups.W.sum()) == {1, 2, 3}
    assert stats.kstest(frame.Y - frame.u, "norm").pvalue > 1e-3
    assert_mean(groups.Y.nth(0).to_numpy() * groups.Y.nth(1).to_numpy(), 1)


def test_lag_and_ever_match_pandas():
    variables = {"X": "normal(0, 1)", "L": "lag(lag(X, u), -9)", "E": "ever(X > 1)"}
    frame = to_frame(sample(variables, 200, units=people("1 + poisson(3)")).table)
    once = frame.groupby("person").X.shift().fillna(frame.u)
    assert np.array_equal(frame.L, once.groupby(frame.person).shift().fillna(-9))
    assert np.array_equal(frame.E, (frame.X > 1).groupby(frame.person).cummax())


def test_variables_that_read_their_own_past_match_a_plain_loop():
    variables = {
        "e": "normal(0, 1)",
        "Y": "0.5*lag(Y, u) - 2*ever(A) + e",
        "A": "Y > 1 and not ever(A)",
        "gone": "ever(gone) or lag(Y, 0) < -2",
        "state": "where(lag(state, 'off') == 'off' and e > 0, 'on', 'off')",
    }
    frame = to_frame(sample(variables, 60, units=people("1 + poisson(5)"), observed={"e": "not gone"}).rows.table)
    assert frame.A.any()
    assert frame.gone.any()
    for _, rows in frame.groupby("person"):
        y, treated, gone, state = rows.u.iloc[0], False, False, "off"
        for row in rows.itertuples():
            gone = gone or (row.visit > 1 and y < -2)
            y = 0.5 * y - 2 * treated + row.e
            state = "on" if state == "off" and row.e > 0 else "off"
            assert (pytest.approx(y), y > 1 and not treated, gone, state) == (row.Y, row.A, row.gone, row.state)
            treated = treated or y > 1


def test_labels_can_go_round_a_loop():
    variables = {"A": "lag(B, 'x')", "B": "where(visit == 2, 'z', lag(D, 'y'))", "D": "lag(A, 'w')"}
    frame = to_frame(sample(variables, 1, units=people("5")).table)
    assert ["".join(frame[name]) for name in variables] == ["xyzxy", "yzxyz", "wxyzx"]


def test_a_markov_chain_has_its_transition_probabilities():
    units = people("3")
    v = sample({"V": "choice([1, 2], p=lookup(lag(V, 1), [[0.9, 0.1], [0.4, 0.6]]))"}, 8000, units=units).table.columns[
        "V"
    ]
    assert_mean(v.reshape(-1, 3) == 2, [0.1, 0.15, 0.175])


def test_an_intervention_runs_through_the_lags():
    rows = sample({"X": "normal(0, 1)", "Y": "X + u + lag(Y, 0)"}, 5, units=people()).rows
    assert np.array_equal(rows.under({"X": 1.0, "u": 1.0}, ["Y"]).columns["Y"], np.tile([2, 4, 6, 8], 5))


def test_rows_go_missing_one_by_one_and_a_units_variable_all_at_once():
    rule = "bernoulli(logistic(0*u))"
    columns = sample({"Y": "1"}, 3000, units=people(), observed={"Y": rule, "u": rule}).table.columns
    assert_mean(np.isnan(columns["Y"]).reshape(-1, 4).all(axis=1), 1 / 16)
    assert set(np.isnan(columns["u"]).reshape(-1, 4).sum(axis=1)) == {0, 4}


def test_a_weight_of_the_units_variables_selects_whole_units():
    drawn = sample({}, 4000, units=people(B="bernoulli(0.5)"), weight="0.2 + 0.4*B")
    assert drawn.table.rows == 16_000
    assert_mean(drawn.table.columns["B"][::4], 0.75)
    np.testing.assert_allclose(drawn.inclusion, 0.2 + 0.4 * drawn.table.columns["B"])


def test_a_weight_of_the_rows_variables_selects_rows_until_n_units_have_one():
    drawn = sample({"B": "bernoulli(0.5)"}, 4000, units=people("2"), weight="0.1 + 0.2*B")
    frame = to_frame(drawn.table)
    assert frame.person.nunique() == 4000
    assert_mean(frame.B, 0.75)
    assert_mean(frame.groupby("person").size() == 2, 0.04 / 0.36)
    np.testing.assert_allclose(drawn.inclusion, 0.1 + 0.2 * frame.B)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"units": people("poisson(1)")}, "units.person.rows: must be a whole number from 1"),
        ({"units": people(), "observed": {"Y": "lag(log(u), 0) > 0"}}, "observed.Y: this has no finite value for -"),
        ({"units": people("1e9")}, "from 1 to 100,000"),
        ({"units": people("50000")}, "the limit is 10,000,000"),
        ({"units": people(w="Y")}, "units.person.variables.w: has one value for each person, so it cannot read Y"),
        ({"units": people(w="lag(u, 0)")}, "only a row"),
        ({"units": people(w="person > 5")}, "only names the unit"),
        ({"units": people() | {"house": Units("2")}}, "n counts only one kind of unit"),
        ({"units": people(), "by": "Y", "shares": "[0.5, 0.5]"}, "quotas count units"),
    ],
)
def test_bad_units_are_refused(options, words):
    with pytest.raises(StudyError, match=re.escape(words)):
        sampler({"Y": "bernoulli(0.5)"}, 1000, **options)
