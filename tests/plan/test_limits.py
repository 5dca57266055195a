"""Past a limit the refusal is quick and small: every case runs in one process with caps on memory and time."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from study import limits

SOUND = """
variables = { Y = "normal(b, 1)" }
methods.m.formula = "Y ~ 1"
estimands.e.mean = "Y"
"""
SMALL = SOUND + "parameters.b = 0\ngrid.n = 10\n"
AXES = "".join(f"grid.{name} = {{ from = 0, to = 1, points = 1000 }}\n" for name in "bcd")
DOUBLING = "".join(f'parameters.p{k + 1} = "[p{k}, p{k}]"\n' for k in range(60))
CASES = {
    "bytes": (SMALL + "#" * limits.SPEC_BYTES, f"{limits.SPEC_BYTES:,} bytes"),
    "nested lists": (SMALL + "parameters.x = " + "[" * 10_000 + "]" * 10_000, "levels deep"),
    "shallower lists": (SMALL + "parameters.x = " + "[" * 40 + "1" + "]" * 40, "levels deep"),
    "dotted key": (SMALL + "a." * 400_000 + "a = 1", "levels deep"),
    "long number": (SMALL + "seed = " + "9" * 4000, "too large"),
    "longer number": (SMALL + "seed = " + "9" * 500_000, "not valid TOML"),
    "power": (SOUND + "grid.n = 10\nparameters.b = '9**9**9'", "parameters.b"),
    "brackets": (SOUND + f"grid.n = 10\nparameters.b = '{'(' * 10_000}1{')' * 10_000}'", "limit|within each other"),
    "doubling lists": (SMALL + "parameters.p0 = 1\n" + DOUBLING, "limit"),
    "rows": (SOUND + "parameters.b = 0\ngrid.n = 1e12", f"{limits.SAMPLE_ROWS:,} rows"),
    "population": (SMALL + "population.size = 1e12", f"{limits.POPULATION_ROWS:,}, which is the limit"),
    "cells": (SOUND + "grid.n = 10\n" + AXES, f"1,000,000,000 cells; the limit is {limits.CELLS:,}"),
    "points": (SOUND + "grid.n = 10\ngrid.b = { from = 0, to = 1, points = 1e12 }", f"{limits.RANGE_POINTS:,}"),
    "replications": (SMALL + "replications = 1e12", f"{limits.REPLICATIONS:,}, which is the limit"),
    "draws": (SMALL + "methods.m.draws = 1e12", "limit"),
    "variables": (
        "grid.n = 10\n" + "".join(f'variables.x{k} = "normal(0, 1)"\n' for k in range(20_000)),
        f"the limit is {limits.VARIABLES:,}",
    ),
    "methods": (SMALL + "".join(f'methods.m{k}.formula = "Y ~ 1"\n' for k in range(20_000)), "the limit is"),
    "parameters": (SMALL + "".join(f'parameters.p{k} = "p{k}"\n' for k in range(20_000)), "the limit is"),
    "unknown keys": (SMALL + "".join(f"k{k} = 1\n" for k in range(50_000)), "unknown key"),
    "stored values": (
        SOUND + "replications = 1e8\ngrid.n = 10\ngrid.b = { from = 0, to = 1, points = 100 }",
        f"the limit is {limits.STORED_VALUES:,}",
    ),
    "rare selection": (SMALL + "selection.s.weight = '1e-12 * logistic(Y)'", "can never fill"),
}
PROGRAM = """
import json, resource, sys, time
from pathlib import Path
from study.errors import StudyError
from study.plan.plan import bind

folder = Path(sys.argv[1])
bind(folder / "sound.toml")
taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (taken + 2**29,) * 2)
endless = {}
endless["parameters"] = endless
specs = {path.stem: path for path in folder.glob("*.toml")}
specs |= {"endless": endless, "range": {"grid": {"n": range(1, 10**12)}}}
found = {}
for name, spec in specs.items():
    start = time.process_time()
    try:
        message = bind(spec).name
    except StudyError as error:
        message = str(error)
    found[name] = message, time.process_time() - start
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    if not Path("/proc/self/statm").exists():
        pytest.skip("the cap on memory needs Linux")
    folder = tmp_path_factory.mktemp("limits")
    for name, (text, _) in (CASES | {"sound": (SMALL + "selection.s.weight = 'logistic(Y)'", "")}).items():
        (folder / f"{name}.toml").write_text(text)
    done = subprocess.run([sys.executable, "-c", PROGRAM, folder], capture_output=True, text=True, timeout=300)
    assert not done.returncode, done.stderr[-3000:]
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", [*CASES, "endless", "range"])
def test_past_a_limit_the_refusal_is_quick_and_short(refusals, name):
    message, seconds = refusals[name]
    assert re.search(CASES.get(name, ("", "which is the limit"))[1], message)
    assert len(message) < 20_000
    assert seconds < 10
