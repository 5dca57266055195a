"""The time of one call in R, which is the `Rscript` on the path, or RSCRIPT."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from benchmarks.timing import milliseconds, times

_SCRIPT = """
suppressMessages(library({package}))
d <- read.csv("{file}")
fit <- function() suppressWarnings({call})
invisible(fit())
calls <- ceiling(0.2 / max(system.time(fit())[["elapsed"]], 0.001))
cat(min(replicate(5, system.time(for (i in 1:calls) fit())[["elapsed"]])) / calls)
"""


def beside(ours, package, call, rows):
    """A table's cells: our time, that of `call` on the rows `d`, and their ratio."""
    if not (rscript := os.environ.get("RSCRIPT") or shutil.which("Rscript")):
        return milliseconds(ours), "no R", ""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "rows.csv")
        rows.astype(float).to_csv(file, index=False)
        script = _SCRIPT.format(package=package, file=file.as_posix(), call=call)
        peer = float(subprocess.run([rscript, "-"], input=script, text=True, capture_output=True, check=True).stdout)
    return milliseconds(ours), milliseconds(peer), times(peer / ours)
