"""The runner at scale: two jobs beside two separate runs, a finished study run again, and a million replicates."""

import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

MAIN = tomllib.loads((Path(__file__).parents[1] / "experiments" / "selection_bias.toml").read_text(encoding="utf-8"))
SMALL = {
    "variables": {"X": "normal(0, 1)", "Y": "0.5*X + normal(0, 1)"},
    "grid": {"n": [30]},
    "methods": {"ols": {"formula": "Y ~ X", "engine": "mle"}},
    "estimands": {"slope": {"coefficient": "X", "truth": 0.5}},
}
# Each run has a process of its own, so that its peak memory is its own. The first, tiny run loads the kernels.
_RUN = """
import json, resource, sys, time
import study
spec, out, replications, jobs = json.loads(sys.argv[1])
study.run(spec, out + "-warm", 2, 1, progress=False)
began = time.perf_counter()
study.run(spec, out, replications, jobs, progress=False)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
print(time.perf_counter() - began, peak / 1e6)
"""


def side_by_side(*runs: tuple[dict, Path, int, int]) -> tuple[float, float]:
    """The longest time in seconds, and the largest parent in MB, of runs (spec, out, replications, jobs)."""
    commands = [[sys.executable, "-c", _RUN, json.dumps(run, default=str)] for run in runs]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
    seconds, memory = zip(*(map(float, process.communicate()[0].split()) for process in processes), strict=True)
    return max(seconds), max(memory)


def two_jobs(folder: Path, replications: int = 3000) -> None:
    apart, _ = side_by_side(*((MAIN, folder / f"apart-{i}", replications, 1) for i in (1, 2)))
    together, _ = side_by_side((MAIN, folder / "together", 2 * replications, 2))
    again, _ = side_by_side((MAIN, folder / "together", 2 * replications, 2))
    print(f"The main study, {2 * replications:,} replicates in each cell")
    print(f"  two runs of half of them, side by side {apart:8.2f} s")
    print(f"  one run with two jobs                  {together:8.2f} s  ({together / apart - 1:+.1%})")
    print(f"  the finished run again                 {again:8.2f} s")


def many_replicates(folder: Path) -> None:
    print("A gaussian mle study at n = 30, one job")
    for replications in (100_000, 1_000_000):
        seconds, memory = side_by_side((SMALL, folder / str(replications), replications, 1))
        each = 1e6 * seconds / replications
        print(f"  {replications:>9,} replicates {seconds:8.2f} s {each:6.1f} µs each, parent {memory:5.0f} MB")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        two_jobs(Path(folder))
        many_replicates(Path(folder))


if __name__ == "__main__":
    main()
