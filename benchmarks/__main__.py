"""Run the named benchmarks, or all but the long `wide`: python -m benchmarks [NAME[.PART] ...]

Each runs in a process of its own with one BLAS thread, and times us beside the peer. Run nothing else meanwhile.
"""

import os
import subprocess
import sys
from pathlib import Path

ALL = sorted(file.stem for file in Path(__file__).parent.glob("[a-z]*.py") if "\ndef main(" in file.read_text())

names = sys.argv[1:] or [name for name in ALL if name != "wide"]
if unknown := sorted({name.partition(".")[0] for name in names} - set(ALL)):
    sys.exit(f"There is no benchmark {unknown[0]!r}. Choose from {', '.join(ALL)}.")
for name in names:
    print(f"\n## {name}\n", flush=True)
    module, _, part = name.partition(".")
    command = [sys.executable, "-c", f"from benchmarks import {module}; {module}.{part or 'main'}()"]
    subprocess.run(command, check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"})
