"""Two columns of a 500 MB CSV file, beside `pandas.read_csv(usecols=...)`. It needs Linux, and that much free disk.

Each job runs in a fresh process, which imports what it needs and does the job once on a few rows before the clocks
start. Memory is the process's peak, and in brackets how far the job raised it. A fit's time and memory
cannot be told from the reading's, so its peer is the same fit to what pandas has read.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.timing import header, row

MEGABYTES = 500
REPEATS = 5
SPEC = (
    "{'population': {'file': path}, 'grid': {'n': 50}, 'estimands': {'e': {'mean': 'y'}},"
    " 'methods': {'m': {'formula': 'y ~ x', 'engine': 'mle'}}}"
)
JOBS = {
    "`pandas.read_csv(usecols=)`": ("import pandas", "pandas.read_csv(path, usecols=['x', 'y'])"),
    "`study.read(columns=)`": ("import study", "study.read(path, columns=['x', 'y'])"),
    "`[population]`": ("from study.plan.plan import bind", f"bind({SPEC})"),
    "pandas, then `study.fit`": (
        "import pandas, study",
        "study.fit('y ~ x', pandas.read_csv(path, usecols=['x', 'y']), engine='mle')",
    ),
    "`study.fit`, with the fit": ("import study", "study.fit('y ~ x', path, engine='mle')"),
    "`study fit`, with the fit": (
        "from study.cli import main",
        "main(['fit', 'y ~ x', path, '--engine', 'mle'], standalone_mode=False)",
    ),
}
PROGRAM = """
import json, re, sys, time
{imports}
def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
for path in sys.argv[1:]:
    before, cpu, wall = megabytes("VmRSS"), time.process_time(), time.perf_counter()
    {job}
peak = megabytes("VmHWM")
print(json.dumps([time.process_time() - cpu, time.perf_counter() - wall, peak, peak - before]))
"""


def survey(rng, rows):
    """40 columns: ratings, rounded measurements with gaps, and words, some of them quoted."""
    columns = {f"q{k}": rng.integers(1, 8, rows) for k in range(20)}
    columns |= {f"t{k}": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(24, 3, rows).round(2)) for k in range(12)}
    columns |= {f"w{k}": rng.choice(["office", "classroom", "home, rented", "other"], rows) for k in range(8)}
    return pd.DataFrame(columns).rename(columns={"q7": "y", "t5": "x"})


def simulation(rng, rows):
    """10 columns of doubles with all their digits."""
    return pd.DataFrame(rng.normal(size=(rows, 10)), columns=list("abcxdefygh"))


def write(path, frame):
    """The frame's rows over and over; returns how many that made."""
    head, _, body = frame.to_csv(index=False).partition("\n")
    copies = round(MEGABYTES * 1e6 / len(body))
    with path.open("w") as file:
        file.writelines([head + "\n", *[body] * copies])
    return copies * len(frame)


def measured(imports, job, *paths):
    program = PROGRAM.format(imports=imports, job=job)
    done = subprocess.run([sys.executable, "-c", program, *paths], check=True, capture_output=True, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def main():
    header("File", "Through", "CPU, s", "Wall, s", "Peak memory, MB", "CPU, wall and peak over those of pandas above")
    for make in (survey, simulation):
        with tempfile.TemporaryDirectory() as folder:
            small, large = Path(folder, "small.csv"), Path(folder, "large.csv")
            frame = make(np.random.default_rng(1), 20_000)
            frame.head(500).to_csv(small, index=False)
            shape = f"{write(large, frame):,} × {frame.shape[1]}"
            turns = [[measured(*job, small, large) for job in JOBS.values()] for _ in range(REPEATS)]
        medians = np.median(turns, axis=0)
        peer = medians[0]
        for name, figures in zip(JOBS, medians, strict=True):
            peer = figures if "pandas" in name else peer
            cpu, wall, peak, rise = figures
            ratios = ", ".join(f"{ratio:.2f}" for ratio in (figures / peer)[:3])
            row(shape, name, f"{cpu:.2f}", f"{wall:.2f}", f"{peak:.0f} (+{rise:.0f})", ratios)
