"""Clocks and tables that the benchmarks share."""

import subprocess
import sys
import tempfile
import time

import numpy as np

import study
from study.plan.plan import bind


def best_seconds(job, budget=0.3):
    """The quickest of as many calls as fit in the budget, after one to warm up; a slow job is timed once."""
    times, deadline = [], time.perf_counter() + budget
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
        if times[-1] > 3:
            break
    return min(times)


def run_seconds(spec, replications, jobs=1):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        results = study.run(spec, out=folder, replications=replications, jobs=jobs, keep_going=True, progress=False)
        seconds = time.perf_counter() - start
        failed = int((results.fits.status != "ok").sum())
    return seconds, failed


def run_count(spec, budget):
    """How many replicates take about `budget` seconds. It also compiles and imports all that they need."""
    plan = bind(spec)
    run_seconds(spec, 1)
    plan.compute(plan.cells[0], plan.methods, np.arange(1))  # a run calls a user's function in another process
    for count in (1, 10, 100, 1000):
        start = time.perf_counter()
        plan.compute(plan.cells[0], plan.methods, np.arange(count))
        each = (time.perf_counter() - start) / count
        if each * count > budget / 20:
            break
    return 1 if each > 4 * budget else max(int(budget / each), 5)


def replicate_seconds(spec, budget=2.0):
    """A whole `study.run` on one core, from spec to stored summary, over its replicates; and the failed share."""
    count = run_count(spec, budget)
    seconds, failed = run_seconds(spec, count)
    return seconds / count, failed / count


def command_seconds(words, folder):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "study", *map(str, words)], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def limit_error(spec, samples):
    """The root mean square error of the 95% limits, in posterior SDs, against 200 times the draws on the same rows.

    It gives that of the parameters and that of the estimands. So many draws rule out subsampling the rows.
    """
    plan, gaps = bind(spec), ([], [])
    cell, method = plan.cells[0], plan.methods[0]
    (name, options), numbers = next(iter(spec["methods"].items())), np.arange(samples)
    long = bind(spec | {"methods": {name: options | {"draws": 200_000}}})
    for r in range(samples):
        pair = [each.refit(cell, method, r).fits for each in (plan, long)]
        found, exact = (fits.summarise(fits.draws) for fits in pair)
        gaps[0].extend(((found[side] - exact[side]) / exact["sd"]).ravel() for side in ("lower", "upper"))
    found, exact = (each.compute(cell, [method], numbers)[method].estimates for each in (plan, long))
    for key, own in exact.items():
        gaps[1].extend(((found[key][side] - own[side]) / own["sd"]).ravel() for side in ("lower", "upper"))
    return tuple(float(np.sqrt(np.mean(np.concatenate(each) ** 2))) for each in gaps)


def milliseconds(seconds):
    value = 1000 * seconds
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio):
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.1f}×"


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells):
    row(*cells)
    print("|" + "---|" * len(cells))
