"""Whatever the text, the outcome is a result or our own error."""

import builtins
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from study.data.table import Table
from study.errors import InputError
from study.expressions.draws import DRAWS
from study.expressions.evaluate import PerReplicate, evaluate
from study.expressions.functions import FUNCTIONS
from study.expressions.parse import parse
from study.expressions.priors import parse_prior
from study.process.process import Definition, Process
from study.process.sampler import Sampler
from study.process.units import Units

TABLE = Table({"x": np.array([1, -2, np.nan]), "S": np.array([0.0, 1, 1])}, {"S": ("a", "b")}, np.array([0, 3]))
ATOMS = ["x", "S", "r", "m", "p", "0", "1", "2", "0.5", "-1", "1e300", "'a'", "'b'", "'probit'", "[]", "[0.5, 0.5]"]
SIGNS = ["+", "-", "*", "/", "**", "%", "//", "<", "==", "!=", "in", "and", "or"]
KEYWORDS = ["", "", "", "", "min=", "max=", "values=", "link=", "within=", "counts=", "p=", "a=", "noise="]
CONSTANTS = {"r": [0.25, 0.75], "m": [[1, 2], [3, 4]]}
fuzz = settings(max_examples=500, deadline=None, derandomize=True, database=None)


def grammar(functions, atoms):
    def grow(inner):
        arguments = st.lists(st.builds("{}{}".format, st.sampled_from(KEYWORDS), inner), max_size=3)
        return st.one_of(
            st.builds("({} {} {})".format, inner, st.sampled_from(SIGNS), inner),
            st.builds("({} {})".format, st.sampled_from(["-", "not"]), inner),
            st.lists(inner, min_size=1, max_size=2).map(lambda items: f"[{', '.join(items)}]"),
            st.builds(lambda name, words: f"{name}({', '.join(words)})", st.sampled_from(functions), arguments),
        )

    return st.recursive(st.sampled_from(atoms), grow, max_leaves=6)


@fuzz
@given(
    st.one_of(
        st.text(max_size=20),
        st.lists(st.sampled_from([*ATOMS, *SIGNS, *"()[],.:='\"`_ ejxf\\\0", "not", "lambda"]), max_size=8).map(
            "".join
        ),
        grammar([*FUNCTIONS, "normal"], ATOMS),
    )
)
def test_any_text_gives_a_value_or_our_error(text):
    with suppress(InputError):
        value = evaluate(parse(text), {**CONSTANTS, "p": PerReplicate(np.array([0.3]))}, TABLE)
        assert (len(value), value.dtype) == (3, np.float64)
    with suppress(InputError):
        assert parse_prior(text, CONSTANTS).name in text


@fuzz
@given(grammar([*DRAWS, "where", "lookup", "lag", "ever", "log"], [*ATOMS, "Y", "person"]))
def test_any_variable_gives_finite_rows_or_our_error(text):
    variables = {"x": "normal(0, 1)", "S": "categorical(a=0.5, b=0.5)", "Y": text}
    definition = Definition(
        parameters=CONSTANTS, drawn={"p": "uniform(0, 1)"}, variables=variables, units={"person": Units("2")}
    )
    with suppress(InputError):
        column = Sampler(Process(definition), 3).sample(np.arange(2)).table.columns["Y"]
        assert column.shape == (12,)
        assert np.isfinite(column).all()


def test_text_is_never_run(monkeypatch, tmp_path):
    mark = tmp_path / "mark"
    with monkeypatch.context() as patch:
        for name in ("eval", "exec"):
            patch.setattr(builtins, name, None)
        assert evaluate(parse("2 * 21 + log(1)"), {}) == 42
        with pytest.raises(InputError):
            evaluate(parse(f"open({str(mark)!r}, 'w')"), {})
    assert not mark.exists()
