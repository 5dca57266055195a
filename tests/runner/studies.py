"""Small studies for the tests of running and storing, and ways to compare and disturb runs."""

import random
import subprocess
import sys
import time
import tomllib
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

import study

LINE = """
title = "A line"
seed = 11
replications = 30

[parameters]
slope = 0.5

[variables]
X = "normal(0, 1)"
Y = "slope*X + normal(0, 1)"

[grid]
n = [10, 20]

[methods.ols]
formula = "Y ~ X"
engine = "mle"

[estimands.slope]
coefficient = "X"
truth = "slope"
null = 0
"""

OWN = """
[methods.own]
function = "own.py:slope"
estimands = ["slope"]
"""

# What it does beside its work is set by files in its folder, which are no part of the spec and so change no key.
OWN_CODE = """
import os
import signal
import time
import warnings

import numpy as np


def slope(data, rng):
    x, y = data["X"].to_numpy(), data["Y"].to_numpy()
    disturb(os.environ.get("DISTURBANCES"), f"{y.sum():.9f}")
    return {"slope": {"estimate": x @ y / (x @ x) + rng.normal(0, 0.01), "sd": 1 / np.sqrt(x @ x)}}


def disturb(folder, sample):
    if folder is None:
        return
    with open(os.path.join(folder, "calls"), "a") as calls:
        print(time.time(), os.getpid(), sample, file=calls)
    for name in ("all", sample):
        path = os.path.join(folder, name)
        if os.path.exists(path):
            with open(path) as statement:
                exec(statement.read())
"""


def _noise(X):
    return X + np.random.normal(size=X.size) + random.random()


def _resampled(data):
    print("fitting")
    if (shift := np.random.normal() + random.random() + np.random.default_rng().random()) > 1:
        warnings.warn("far", stacklevel=1)
    return {"slope": {"estimate": data.Y.mean() + shift}}


# Its functions draw from global generators, warn and print.
NOISY = tomllib.loads(LINE)
NOISY["variables"]["Y"] = _noise
NOISY["methods"]["own"] = {"function": _resampled}


def write_own(folder, head="", line=LINE):
    """The line with a method of the user's, as own.toml."""
    (folder / "own.py").write_text(OWN_CODE)
    (folder / "own.toml").write_text(head + line + OWN)
    return folder / "own.toml"


class Disturbances:
    """Makes the method of `write_own` run a statement, in every replicate or in one."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()

    def always(self, statement):
        (self.folder / "all").write_text(statement)

    def at(self, spec, n, replicate, statement):
        (self.folder / f"{study.simulate(spec, n=n, replicate=replicate)['Y'].sum():.9f}").write_text(statement)

    def calls(self):
        """The time, process and sample of each call."""
        path = self.folder / "calls"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def reset(self):
        for path in self.folder.iterdir():
            path.unlink()


def assert_same(first, second):
    """Equal bit for bit."""
    assert list(first.summary) == list(second.summary)
    pairs = [(first.fits, second.fits)]
    pairs += [
        (getattr(first, kind)[e], getattr(second, kind)[e]) for kind in ("summary", "replicates") for e in first.summary
    ]
    for a, b in pairs:
        xr.testing.assert_equal(a, b)


def failed(results):
    fits = results.fits.to_dataframe().reset_index()
    return fits[fits.status != "ok"].set_index(["n", "method", "replicate"]).reason.to_dict()


def start(*arguments, **options):
    """The command in a session of its own, as from a terminal."""
    command = [sys.executable, "-m", "study", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, start_new_session=True, **pipes, **options)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def kill_at_random(folder, trials):
    """The number of kills that hit a run, all of whose results came out right."""
    command = [sys.executable, "-m", "tests.runner.killing", str(folder), str(trials)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return int(done.stdout)
