"""Where a replicate of the main study spends its time, and how time and memory grow with the job."""

import tracemalloc
from dataclasses import replace

import numpy as np

from benchmarks.specs import thermal
from benchmarks.timing import best_seconds, header, replicate_seconds, row, run_seconds
from study.estimands.estimate.estimator import Estimator
from study.inference.initial import initial_proposals
from study.methods.engines import solve
from study.plan.plan import bind
from study.regression.sample import prepare
from study.regression.target import target_of

SIZES = (100, 1000, 10000)


def stages(n):
    """Microseconds a replicate. Selection, the weights and the store are what is left of a job that includes them."""
    plan, random = bind(thermal(n)), bind(thermal(n, "random"))
    setting, method = plan.bound_cell(plan.cells[0]), plan.bound_cell(plan.cells[0]).method("ordinal")
    numbers = np.arange(min(setting.block_size(), 32))
    table = setting.sample(numbers).table
    block = method.fit(setting.block(setting.sample(numbers), "ordinal", setting.estimands))
    estimator = Estimator(list(setting.estimands.values()), method.model)
    jobs = [
        lambda: random.bound_cell(random.cells[0]).sample(numbers),
        lambda: setting.sample(numbers),
        lambda: initial_proposals(target_of(prepare(method.model, table), cube_root=True), numbers),
        lambda: solve(prepare(method.model, table), method.settings, 1, numbers),
        lambda: estimator.estimate(replace(block)),
    ]
    made, selected, mode, fitted, estimated = (best_seconds(job, 1) / numbers.size for job in jobs)
    whole = replicate_seconds(thermal(n), budget=4)[0]
    parts = [made, selected - made, mode, fitted - mode, estimated, whole - estimated - fitted - selected, whole]
    return [f"{1e6 * part:,.0f}" for part in parts]


def growth():
    header("Job", "n", "Replicates", "Cells", "Seconds", "Peak of arrays, MB")
    for label, n, replications, cells in (
        ("Usual", 1000, 1000, 2),
        ("10 × n", 10000, 1000, 2),
        ("10 × replicates", 1000, 10000, 2),
        ("10 × cells", 1000, 1000, 20),
    ):
        spec = thermal(n)
        spec["grid"]["b_temp"] = np.linspace(0.36, 0.38, cells).tolist()
        seconds = run_seconds(spec, replications)[0]
        tracemalloc.start()
        run_seconds(spec, replications)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        row(label, f"{n:,}", f"{replications:,}", cells, f"{seconds:.2f}", f"{peak / 2**20:.0f}")


def main():
    header("n", "Generate", "Select", "Mode", "Weights and gate", "Estimands", "Store and the rest", "Whole, µs")
    for n in SIZES:
        row(f"{n:,}", *stages(n))
    print()
    growth()
