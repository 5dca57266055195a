"""Whole commands, from the shell's point of view, with the kernels compiled."""

import tempfile
from pathlib import Path

import study
from benchmarks.specs import thermal
from benchmarks.timing import command_seconds, header, row

SIZES = (30, 1000, 100_000)


def main():
    header("Command", "Seconds")
    with tempfile.TemporaryDirectory() as folder:
        main_study = Path(__file__).parents[1] / "experiments/selection_bias.toml"
        for n in SIZES:
            study.simulate(thermal(n)).to_csv(Path(folder) / f"{n}.csv", index=False)
        command_seconds(["new", "first.toml"], folder)
        lines = [
            ["--help"],
            ["run", "first.toml", "--out", "a{}"],
            ["run", "first.toml", "--out", "a0"],
            ["run", str(main_study), "--out", "b{}"],
            ["check", str(main_study)],
            ["report", "b0"],
            *(["fit", "V ~ S + T + C", f"{n}.csv", "--family", "ordinal"] for n in SIZES),
        ]
        for words in lines:
            seconds = [command_seconds([word.format(turn) for word in words], folder) for turn in range(2)][-1]
            shown = " ".join(Path(word).name for word in words[:3] if word not in ("--out", "b0"))
            row(f"`study {shown}`" + ", finished" * (words[-1] == "a0"), f"{seconds:.2f}")
