"""Past a limit the refusal is quick and small: every case runs in one process with caps on memory and time."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from study import limits

SOUND = """
variables.Y = "normal(b, 1)"
methods.m.formula = "Y ~ 1"
estimands.e.mean = "Y"
"""
SMALL = SOUND + "parameters.b = 0\ngrid.n = 10\n"
AXES = "".join(f"grid.{name} = {{ from = 0, to = 1, points = 1000 }}\n" for name in "bcd")


def with_written(distribution, unknowns):
    priors = "".join(f'methods.written.priors.u{k} = "normal(0, 1)"\n' for k in range(unknowns))
    return f'{SMALL}{priors}methods.written.likelihood.Y = "{distribution}"\n'


def with_formula(terms):
    variables = "".join(f'variables.x{k} = "normal(0, 1)"\n' for k in range(40))
    return f'{SMALL}{variables}methods.wide.formula = "Y ~ {terms}"\n'


CASES = {
    "bytes": (SMALL + "#" * limits.SPEC_BYTES, f"{limits.SPEC_BYTES:,} bytes"),
    "nested lists": (SMALL + "parameters.x = " + "[" * 10_000 + "]" * 10_000, "levels deep"),
    "shallower lists": (SMALL + "parameters.x = " + "[" * 40 + "1" + "]" * 40, f"{limits.SPEC_DEPTH} levels deep"),
    "dotted key": (SMALL + "a." * 400_000 + "a = 1", "levels deep"),
    "long number": (SMALL + "seed = " + "9" * 4000, "too large"),
    "longer number": (SMALL + "seed = " + "9" * 500_000, "not valid TOML"),
    "power": (SOUND + "grid.n = 10\nparameters.b = '9**9**9'", "parameters.b"),
    "brackets": (SOUND + f"grid.n = 10\nparameters.b = '{'(' * 10_000}1{')' * 10_000}'", "limit|within each other"),
    "repeated lists": (
        SMALL + f"parameters.p = {[1] * 50_000}\nparameters.q = '[{'p, ' * 10_000}]'",
        f"{limits.SPEC_VALUES:,} values",
    ),
    "lists of a parameter": (SMALL + "parameters.p = [[[[[1]]]]]", f"the limit is {limits.PARAMETER_DEPTH}"),
    "rows": (SOUND + "parameters.b = 0\ngrid.n = 1e12", f"{limits.SAMPLE_ROWS:,} rows"),
    "population": (SMALL + "population.size = 1e12", f"{limits.POPULATION_ROWS:,}, which is the limit"),
    "cells": (SOUND + "grid.n = 10\n" + AXES, f"1,000,000,000 cells; the limit is {limits.CELLS:,}"),
    "points": (SOUND + "grid.n = 10\ngrid.b = { from = 0, to = 1, points = 1e12 }", f"{limits.RANGE_POINTS:,}"),
    "replications": (SMALL + "replications = 1e12", f"{limits.REPLICATIONS:,}, which is the limit"),
    "draws": (SMALL + "methods.m.draws = 1e12", f"{limits.RUN_DRAWS:,}, which is the limit"),
    "variables": (
        "grid.n = 10\n" + "".join(f'variables.x{k} = "normal(0, 1)"\n' for k in range(20_000)),
        f"the limit is {limits.VARIABLES:,}",
    ),
    "methods": (
        SMALL + "".join(f'methods.m{k}.formula = "Y ~ 1"\n' for k in range(20_000)),
        f"limit is {limits.SPEC_ENTRIES}",
    ),
    "parameters": (
        SMALL + "".join(f'parameters.p{k} = "p{k}"\n' for k in range(20_000)),
        f"limit is {limits.PARAMETERS:,}",
    ),
    "unknown keys": (SMALL + "".join(f"k{k} = 1\n" for k in range(50_000)), "unknown key"),
    "stored values": (
        SOUND + "replications = 1e8\ngrid.n = 10\ngrid.b = { from = 0, to = 1, points = 100 }",
        f"the limit is {limits.STORED_VALUES:,}",
    ),
    "rare selection": (SMALL + "selection.s.weight = '1e-12 * logistic(Y)'", f"a rate of {limits.SELECTION_RATE:g}"),
    "candidates": (
        SOUND + "parameters.b = 0\ngrid.n = 1e7\nselection.s.weight = 'where(Y > 3, 1, 0)'",
        f"{limits.CANDIDATE_ROWS:,} candidates",
    ),
    "long expression": (
        SMALL + f"variables.X = '1{' ' * limits.EXPRESSION_LENGTH}+ 1'",
        f"{limits.EXPRESSION_LENGTH:,}",
    ),
    "long sum": (SMALL + f"parameters.x = '1{'+1' * 10_000}'", f"{limits.EXPRESSION_DEPTH}"),
    "categories": (SMALL + f"variables.X = 'choice({list(range(10)) * 1001})'", f"limit is {limits.CATEGORIES:,}"),
    "rows of a unit": (SMALL + "units.person.rows = 1e12", f"{limits.UNIT_ROWS:,}"),
    "vector": (SMALL + "variables.X = 'mvnormal(size=1e12)'", f"the limit is {limits.VECTOR_SIZE:,}."),
    "values of vectors": (
        SOUND + "parameters.b = 0\ngrid.n = 1e7\nvariables.X = 'mvnormal(size=100)'",
        f"the limit is {limits.VECTOR_VALUES:,}",
    ),
    "kinds of unit": (SMALL + "".join(f"units.u{k}.rows = 1\n" for k in range(500)), f"the limit is {limits.UNITS}."),
    "quantities": (
        SMALL
        + "variables.A = 'Y'\nvariables.B = 'Y'\n"
        + "".join(f"estimands.e.at.{name} = {{ from = 0, to = 1, points = 10000 }}\n" for name in "AB"),
        f"the limit is {limits.QUANTITIES:,}",
    ),
    "estimands of estimands": (
        SMALL
        + "estimands.e0.mean = 'Y'\n"
        + "".join(f"estimands.e{k + 1}.expression = 'e{k} + 1'\n" for k in range(400)),
        f"at most {limits.ESTIMAND_TERMS} estimands",
    ),
    "long formula": (with_formula("1" + " + 1" * 100_000), f"{limits.FORMULA_LENGTH:,} characters"),
    "deep formula": (with_formula("(" * 5000 + "x0" + ")" * 5000), f"at most {limits.FORMULA_DEPTH} deep"),
    "terms": (with_formula(" * ".join(f"x{k}" for k in range(40))), f"{limits.FORMULA_TERMS:,} terms"),
    "operations": (
        with_written("normal(" + "*".join(f"sin(u{k} + b)" for k in range(60)) + ", 1)", 60),
        f"{limits.COMPILED_OPERATIONS:,}",
    ),
    "written categories": (with_written(f"ordinal(u0, {[*range(60)]})", 1), f"{limits.WRITTEN_CATEGORIES} categories"),
    "columns": (with_formula(" * ".join(f"x{k}" for k in range(10))), f"{limits.MODEL_PARAMETERS} columns"),
    "values of a fit": (
        with_formula(" * ".join(f"x{k}" for k in range(7))) + "methods.wide.draws = 1e6",
        f"at most {limits.FIT_VALUES // (4 * 129):,}",
    ),
}
CALLS = {
    "endless": ("bind(endless)", "which is the limit"),
    "range": ("bind({'grid': {'n': range(1, 10**12)}})", f"{limits.SPEC_VALUES:,} values"),
    "jobs": ("study.run('sound.toml', jobs=10**9)", f"{limits.JOBS:,}"),
    "parts": ("study.run('sound.toml', part='1/999999999')", f"{limits.PARTS:,}"),
    "calibrations": ("study.calibrate('sound.toml', replications=10**12)", f"{limits.CALIBRATIONS:,}"),
    "audited fits": ("study.audit('outputs', random=10**12)", f"{limits.AUDITED_FITS:,}"),
    "long line": ("study.read('line.csv')", f"{limits.FILE_LINE:,} characters"),
    # A file that is really past this limit takes gigabytes.
    "cells of a file": ("with patch('study.limits.FILE_CELLS', 1000): study.read('rows.csv')", "over 1,000 cells"),
    "summarized cells": (
        "study.summarize(rows, estimate='y', truth=0, by=['a', 'b'])",
        f"{limits.SUMMARIZED_CELLS:,} cells",
    ),
    "summarized slots": (
        "study.summarize(rows.assign(a=rows.a.clip(10_000)), estimate='y', truth=0, by=['a'])",
        f"{limits.SUMMARIZED_SLOTS:,} cells × replicates",
    ),
    "predictions": ("fit.predict(rows, draws=10**5)", f"{limits.PREDICTED_VALUES:,} values"),
    "crossed groups": (
        "g, h, k, m = np.random.default_rng(1).integers(6000, size=(4, 20_000))\n"
        "study.fit('y ~ (1 | g) + (1 | h) + (1 | k) + (1 | m)', rows.assign(g=g, h=h, k=k, m=m), engine='mle')",
        f"{limits.FACTOR_ENTRIES:,} entries",
    ),
    "rows of Laplace's method": (
        "with patch('study.limits.LAPLACE_ROWS', 1000):\n"
        "    study.fit('I(y > 0) ~ (a | g)', rows.assign(g=rows.a % 9), family='bernoulli', engine='mle')",
        "at most 1,000 rows",
    ),
    "panels": ("fit.plot('posterior', [f'a + {k}' for k in range(100)])", f"at most {limits.FIT_PANELS} quantities"),
    "nodes": (
        "study.check({'grid': {'n': 9}, 'variables': {f'x{k}': 'normal(0, 1)' for k in range(200)}}).dag()",
        f"{limits.DRAWN_NODES} variables",
    ),
}
PROGRAM = """
import json, resource, sys, time
from pathlib import Path
from unittest.mock import patch
import numpy as np, pandas as pd
import study, study.report.plots.dag
from study.plan.plan import bind

for name in study.__all__:
    getattr(study, name)
bind("sound.toml")
rows = pd.DataFrame({"a": np.arange(20_000), "b": np.arange(20_000), "y": np.sin(np.arange(20_000))})
rows.to_csv("rows.csv", index=False)
fit = study.fit("y ~ a", study.read("rows.csv")[:50], draws=100)
endless = {}
endless["parameters"] = endless
taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + 2**29,) * 2)
found = {}
for name, call in json.load(sys.stdin).items():
    message, start = "", time.process_time()
    try:
        exec(call)
    except study.StudyError as error:
        message = str(error)
    found[name] = message, time.process_time() - start
print(json.dumps(found))
"""
LIMITS = {name: value for name, value in vars(limits).items() if name.isupper()}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    if not Path("/proc/self/statm").exists():
        pytest.skip("the cap on memory needs Linux")
    folder = tmp_path_factory.mktemp("limits")
    for name, (text, _) in (CASES | {"sound": (SMALL + "selection.s.weight = 'logistic(Y)'", "")}).items():
        (folder / f"{name}.toml").write_text(text)
    (folder / "line.csv").write_text("a" * (limits.FILE_LINE + 1))
    calls = {name: f"bind('{name}.toml')" for name in CASES} | {name: call for name, (call, _) in CALLS.items()}
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM],
        input=json.dumps(calls),
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert not done.returncode, done.stderr[-3000:]
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", [*CASES, *CALLS])
def test_past_a_limit_the_refusal_is_quick_and_short(refusals, name):
    message, seconds = refusals[name]
    assert re.search((CASES | CALLS)[name][1], message)
    assert len(message) < 20_000
    assert seconds < 10


def test_each_limit_has_a_case():
    assert set(re.findall(r"limits\.([A-Z_]+)", Path(__file__).read_text("utf-8"))) | {"FILE_CELLS"} == LIMITS.keys()


def test_the_manual_states_each_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text("utf-8")
    stated = re.findall(r"\| ([\d,.]+) \| `(\w+)` \|", page)
    assert {name: float(value.replace(",", "")) for value, name in stated} == LIMITS
