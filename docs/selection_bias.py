"""Remakes the table and the figure that the README shows: `python docs/selection_bias.py`."""

import tempfile
import tomllib
from pathlib import Path

import study

ROOT = Path(__file__).parents[1]
LABELS = {
    "T": "Air temperature (°C)",
    "mean_vote": "Mean vote of men in 0.5 clo",
    "random": "Random sample",
    "extremes": "Extreme votes favoured",
    "ordinal": "ordinal regression",
}

if __name__ == "__main__":
    spec = tomllib.loads((ROOT / "experiments" / "selection_bias.toml").read_text("utf-8"))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        results = study.run(spec | {"labels": LABELS}, out=folder)
        measures = ["truth", "bias", "coverage", "width"]
        print(results.text("mean_vote", measures, where={"T": 16}, path=ROOT / "outputs" / "selection_bias.md"))
        results.plot("overview", "mean_vote", path=ROOT / "outputs" / "selection_bias.png")
