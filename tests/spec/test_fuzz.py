"""Whatever a spec holds, the outcome is a Plan or our own error, and no text of it is run as code."""

import copy
import os
import tomllib
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study.errors import StudyError
from study.plan.description import describe
from study.plan.plan import bind
from study.spec import schema
from tests.plan.studies import EXPERIMENTS

NAMES = ("selection_bias", "globe", "repeated_votes", "ordinal_experiment", "rates", "collider")
TEXTS = [(EXPERIMENTS / f"{name}.toml").read_text() for name in NAMES]
SPECS = list(map(tomllib.loads, TEXTS))
SECTIONS = (schema.Spec, schema.Method, schema.Estimand, schema.Selection, schema.Population, schema.Units)
MARK = "STUDY_FUZZ_RAN"
CODE = f"__import__('os').environ.update({MARK}='1')"


def entries(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else ():
        yield (*path, key), item
        yield from entries(item, (*path, key))


SEEN = [pair for spec in SPECS for pair in entries(spec)]
KEYS = st.sampled_from(
    sorted(
        {*(key for each in SECTIONS for key in each.model_fields), *(path[-1] for path, _ in SEEN), "", "draw", "a.b"}
    )
)
SCALARS = st.one_of(
    st.sampled_from([0, 1, -1, 2, 0.5, 7, 1e300, float("nan"), float("inf"), True, CODE, f"V ~ I({CODE})", "'a'"]),
    st.sampled_from([value for _, value in SEEN]),
    KEYS,
    st.text(max_size=8),
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3), max_leaves=5
)


@st.composite
def mutants(draw):
    spec = copy.deepcopy(draw(st.sampled_from(SPECS)))
    spec["grid"]["n"] = [20]
    for _ in range(draw(st.integers(1, 3))):
        tables = [spec, *(item for _, item in entries(spec) if isinstance(item, dict))]
        table = tables[draw(st.integers(0, len(tables) - 1))]
        key = draw(st.sampled_from(sorted(table)) | KEYS if table else KEYS)
        if draw(st.integers(0, 5)):
            table[key] = copy.deepcopy(draw(SCALARS | VALUES))
        else:
            table.pop(key, None)
    return spec


@st.composite
def mangled(draw):
    text = draw(st.sampled_from(TEXTS))
    start = draw(st.integers(0, len(text)))
    patch = draw(st.sampled_from([*"[]{}()\"'=,.~|*\n_", "", CODE]) | st.text(max_size=3))
    return text[:start] + patch + text[start + draw(st.integers(0, 8)) :]


def attempt(source):
    with suppress(StudyError):
        plan = bind(source)
        describe(plan)
        for method in plan.methods:
            for estimand in plan.estimands_of(method):
                assert plan.key(plan.cells[0], method, estimand) != plan.truth_key(plan.cells[0], estimand)
    assert MARK not in os.environ


@pytest.mark.parametrize("count", [120, pytest.param(1500, marks=pytest.mark.validate)])
def test_changed_keys_and_values(count):
    @settings(max_examples=count, derandomize=True, deadline=None, database=None)
    @given(mutants())
    def run(spec):
        attempt(spec)

    run()


@pytest.mark.parametrize("count", [50, pytest.param(500, marks=pytest.mark.validate)])
def test_changed_text(count, tmp_path):
    @settings(max_examples=count, derandomize=True, deadline=None, database=None)
    @given(mangled())
    def run(text):
        (tmp_path / "a.toml").write_bytes(text.encode(errors="surrogatepass"))
        attempt(tmp_path / "a.toml")

    run()
