"""Several kinds of unit, nested and crossed."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study.data.scales import to_frame
from study.errors import StudyError
from study.process import scheme
from study.process.calls import UserFunction
from study.process.units import Units
from tests.processes import assert_mean, sample, sampler

NOISE = "normal(0, 1)"


def unit(effect, **keys):
    return Units(variables={effect: NOISE, **keys.pop("variables", {})}, **keys)


def nested(count="3", rows="2", **variables):
    person = unit("u", within="building", count=count, rows=rows, index="visit", variables=variables)
    return {"building": unit("b"), "person": person}


def crossed(count="4", rows=None, **variables):
    return {"subject": unit("s"), "item": unit("w", crossed="subject", count=count, rows=rows, variables=variables)}


def noisy(rng, n):
    return rng.normal(size=n)


EVERY_KIND = {
    "school": unit("a"),
    "room": unit("b", within="school", count="1 + poisson(1)"),
    "pupil": unit("c", within="room", count="1 + poisson(1)", variables={"f": UserFunction(noisy)}),
    "day": unit("d", within="school", crossed="pupil", count="2"),
    "test": unit("g", crossed="pupil", count="1 + bernoulli(0.5)", variables={"h": UserFunction(noisy)}),
    "item": unit("i", within="test", count="2", rows="1 + bernoulli(0.5)", index="try"),
}


def test_nested_units_are_numbered_through_the_sample_and_read_those_around_them():
    units = nested("2 + 3*(b > 0)", "1 + (u > b)", v="b + u")
    frame = to_frame(sample({"Y": "v + visit"}, 200, units=units).table)
    people = frame.groupby("person")
    assert list(people.groups) == list(range(1, people.ngroups + 1))
    assert (people[["building", "b", "u"]].nunique() == 1).all(axis=None)
    assert (frame.groupby("building").person.transform("nunique") == 2 + 3 * (frame.b > 0)).all()
    assert (people.u.transform("size") == 1 + (frame.u > frame.b)).all()
    assert np.array_equal(frame.Y, frame.b + frame.u + people.cumcount().add(1))


def test_every_subject_meets_every_item_and_each_sample_has_its_own():
    table = sample({}, 5, 2, units=crossed("4", "3")).table
    first, second = (to_frame(table.part(r, r + 1)) for r in range(2))
    assert np.array_equal(pd.crosstab(first.subject, first["item"]), np.full((5, 4), 3))
    assert (first.groupby("item").w.nunique() == 1).all()
    assert len({*first.w, *second.w}) == 8


def test_any_arrangement_gives_the_join_of_its_units_with_independent_noise():
    table = sample({"e": NOISE}, 4, 150, units=EVERY_KIND).table
    frame = to_frame(table).assign(sample=table.owners())
    keys = {"a": "school", "b": "room", "c": "pupil", "d": "day", "g": "test", "i": "item"}
    members = {name: frame.drop_duplicates(["sample", key]) for name, key in keys.items()}
    for name, own in {**members, "e": frame}.items():
        assert frame[name].nunique() == len(own)
        assert stats.kstest(own[name], "norm").pvalue > 1e-4
        assert_mean(own[name].to_numpy()[1:] * own[name].to_numpy()[:-1], 0)
    pupils, days, items = (
        members[name][["sample", *columns]]
        for name, columns in (("c", ["school", "pupil"]), ("d", ["school", "day"]), ("i", ["item"]))
    )
    joined = pupils.merge(days).merge(items)
    assert sorted(joined.to_numpy().tolist()) == sorted(frame[frame["try"] == 1][joined.columns].to_numpy().tolist())


@pytest.mark.parametrize("weight", [None, "logistic(a)", "logistic(c + f)", "logistic(h + i)", "logistic(e - 3)"])
def test_a_sample_depends_on_neither_its_block_nor_the_chunks_of_candidates(weight, monkeypatch):
    def third(replicates):
        made = sampler({"e": NOISE}, 12, units=EVERY_KIND, weight=weight)
        return to_frame(made.sample(np.array(replicates)).table.part(len(replicates) - 1, len(replicates)))

    among_others = third([0, 1, 2])
    monkeypatch.setattr(scheme, "_CHUNK", 500)
    assert among_others.equals(third([2]))
    assert among_others.school.nunique() == 12


def test_units_are_assigned_at_any_level():
    units = nested("4", "2", within_building="assign(0.25, within=building)", overall="assign(0.1)")
    frame = to_frame(sample({"Z": "assign(0.5, within=person)"}, 10, units=units).table)
    assert (frame.groupby("building").within_building.sum() == 2).all()
    assert frame.groupby("person").overall.mean().value_counts().to_dict() == {0: 36, 1: 4}
    assert (frame.groupby("person").Z.sum() == 1).all()
    units = crossed("6", X="assign(counts=[2, 4])")
    frame = to_frame(sample({"Z": "assign(0.5, within=item)"}, 10, units=units).table)
    assert (frame.groupby("subject").X.sum() == 4).all()
    assert (frame.groupby("item").X.nunique() == 1).all()
    assert (frame.groupby("item").Z.sum() == 5).all()


def test_a_weight_selects_whole_members_of_the_finest_unit_that_it_reads():
    drawn = sample({}, 3000, units=nested("2", "3", B="bernoulli(0.5)"), weight="0.1 + 0.2*B")
    frame = to_frame(drawn.table)
    assert frame.building.nunique() == 3000
    assert (frame.groupby("person").size() == 3).all()
    assert_mean(frame.B[::3], 0.75)
    assert_mean(frame.groupby("building").size() == 6, 0.04 / 0.36)
    np.testing.assert_allclose(drawn.inclusion, 0.1 + 0.2 * frame.B)


def test_a_finite_population_keeps_its_units_inner_ones():
    units = nested("1 + poisson(2)", "1 + poisson(1)", f=UserFunction(noisy))
    made = sampler({"Y": NOISE}, 5, units=units, size=20, weight="exp(b)")
    rows, whole = to_frame(made.sample(np.arange(1)).table), to_frame(made.process.population().table)
    columns = ["b", "u", "f", "Y"]
    assert sorted(rows[columns].to_numpy().tolist()) == sorted(whole[whole.b.isin(rows.b)][columns].to_numpy().tolist())


def test_a_units_variable_goes_missing_for_the_whole_unit():
    frame = to_frame(sample({}, 6, units=crossed("400"), observed={"w": "bernoulli(0.7)"}).table)
    shares = frame.w.isna().groupby(frame["item"]).mean()
    assert set(shares) == {0, 1}
    assert_mean(shares, 0.3)


def test_lags_start_again_in_each_innermost_unit():
    rows = sample({"Y": "b + u + lag(Y, 0)"}, 2, units=nested("2", "3")).rows
    assert np.array_equal(rows.under({"b": 1.0, "u": 1.0}, ["Y"]).columns["Y"], np.tile([2, 4, 6], 4))


def test_the_order_of_the_tables_does_not_matter():
    turned = dict(reversed(EVERY_KIND.items()))
    one, other = (to_frame(sample({"e": NOISE}, 3, units=units).table) for units in (EVERY_KIND, turned))
    assert one.equals(other)


@pytest.mark.parametrize(
    ("units", "options", "words"),
    [
        (nested(None), {}, "units.person.count: is needed, to say how many there are in each building"),
        (nested("poisson(1)"), {}, "units.person.count: must be a whole number from 1"),
        (
            nested("1 + (u > 0)"),
            {},
            "has one value for each building, so it cannot read u, which has one for each person",
        ),
        (nested(rows=None), {}, "units.person.index: numbers the rows"),
        (nested(v="building + 1"), {}, "building only names the unit"),
        (nested(B="u > 0"), {"by": "B", "shares": "[0.5, 0.5]"}, "must be a variable of [units.building]"),
        (nested(), {"size": 100, "weight": "exp(u)"}, "only the variables of [units.building]"),
        (nested() | {"building": Units(count="3")}, {}, "units.building.count: n counts the outermost"),
        (nested() | {"building": Units("3")}, {}, "Move it to [units.person]"),
        (nested() | {"building": Units(within="person")}, {}, "leads back to building"),
        (nested() | {"day": Units(within="bilding", count="2")}, {}, "Did you mean 'building'?"),
        (nested() | {"day": Units(within="building", count="2")}, {}, 'add crossed = "person"'),
        (nested() | {"day": Units(within="person", crossed="building", count="2")}, {}, "Remove within or crossed"),
        (crossed(rows="2") | {"subject": Units("2")}, {}, "[units.subject] has it"),
        (crossed(v="s"), {}, "has one value for each item, so it cannot read s"),
        (crossed("1 + (s > 0)"), {}, "has one value for the whole sample"),
        (crossed(), {"size": 100}, "population.size: a finite population cannot have a crossed unit"),
        (crossed(), {"observed": {"Y": "lag(Y, 0) > 0"}}, "a process with `rows`"),
        (nested("1000", "1000"), {}, "rows at once; the limit is"),
    ],
)
def test_bad_arrangements_are_refused(units, options, words):
    with pytest.raises(StudyError, match=re.escape(words)):
        sampler({"Y": NOISE}, 10, units=units, **options)
