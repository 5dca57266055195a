"""Kill runs at random moments, resume and extend them, and compare the results with one clean run's.

Run as `python -m tests.runner.killing FOLDER TRIALS`. Each run is forked from this process, so that the kills land
in the work and not in Python's start, and writes shards a hundred times as often as usual, so that many land there.
"""

import os
import random
import signal
import sys
import time
import traceback
from pathlib import Path

import study
from study.runner import fill, schedule
from tests.runner.studies import LINE, OWN, OWN_CODE, assert_same

FIRST = LINE.replace("replications = 30", "replications = 150") + OWN
EXTENDED = (
    FIRST.replace("replications = 150", "replications = 250").replace("[10, 20]", "[10, 15, 20]")
    + '[methods.bayes]\nformula = "Y ~ X"\n[estimands.line]\nmean = "Y"\nat = { X = [0, 1] }\n'
)


def run_and_kill(spec, out, jobs, seconds, whole_group):
    """Whether the run was still going when it was killed."""
    if (child := os.fork()) == 0:
        try:
            os.setpgid(0, 0)
            study.run(spec, out, jobs=jobs, progress=False)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    os.setpgid(child, child)
    time.sleep(seconds)
    (os.killpg if whole_group else os.kill)(child, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -signal.SIGKILL)
    return code != 0


def main(folder, trials):
    fill._SHARD_SECONDS /= 100
    schedule._SHORTEST /= 10
    for name, text in {"own.py": OWN_CODE, "first.toml": FIRST, "extended.toml": EXTENDED}.items():
        (folder / name).write_text(text)
    first, extended = folder / "first.toml", folder / "extended.toml"
    clean = study.run(extended, folder / "clean", jobs=1, progress=False)
    began = time.monotonic()
    study.run(first, folder / "timed", jobs=1, progress=False)
    length, chance, kills = time.monotonic() - began, random.Random(trials), 0
    for trial in range(trials):
        out = folder / str(trial)
        for spec in (first, first, extended, extended):
            kills += run_and_kill(spec, out, chance.randint(1, 3), chance.uniform(0, length), chance.random() < 0.5)
        assert_same(study.run(extended, out, jobs=chance.randint(1, 3), progress=False), clean)
    print(kills)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
