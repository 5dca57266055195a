import inspect

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import study

SPEC = "experiments/first.toml"
DATA = {"x": [0.0, 1, 2, 3, 5], "y": [1.0, 0, 4, 3, 9]}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: study.new(3), "path: must be a path; got 3."),
        (lambda: study.simulate(SPEC, where="text"), "where: must be a dict with names as keys; got 'text'."),
        (lambda: study.run(SPEC, jobs=True), "jobs: must be a whole number; got True."),
        (lambda: study.fit(pd.DataFrame(DATA), "y ~ x"), "formula: must be text or a list .*; got a DataFrame."),
        (lambda: study.fit("y ~ x", DATA, priors={"b": 1}), r"priors: must be a dict .* \(each entry text\)"),
        (lambda: study.fit("y ~ x", DATA, draws=2.5, level="high"), "has 2 problems"),
        (lambda: study.fit("y ~ x", DATA).summary(3), "quantities: must be text or a list"),
        (lambda: study.fit("y ~ x", DATA).plot("lines", at=3), "at: must be a dict"),
        (lambda: study.fit("y ~ x", DATA, categories={"a", "b"}), "A set has no order"),
        (lambda: study.merge([1, 2]), "folders: must be a path or a list"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named(call, message):
    with pytest.raises(study.StudyError, match=message):
        call()


def test_numpys_types_and_whole_floats_pass():
    plain = study.fit("y ~ x", DATA, draws=1000, seed=2, center_priors=False).direction(["x"])
    other = study.fit("y ~ x", DATA, draws=1e3, seed=np.int64(2), center_priors=np.False_).direction(np.array(["x"]))
    pd.testing.assert_frame_equal(plain, other)


def test_every_public_function_is_checked():
    public = [getattr(study, name) for name in study.__all__]
    assert all(hasattr(each, "__wrapped__") for each in public if inspect.isfunction(each))


def test_an_element_of_a_dataarray_and_a_generator_pass():
    n, replicate = xr.DataArray([50, 3])
    pd.testing.assert_frame_equal(study.simulate(SPEC, n, replicate=replicate), study.simulate(SPEC, 50, replicate=3))
    assert study.fit("y ~ x", DATA).summary(name for name in "x").index.tolist() == ["x"]
