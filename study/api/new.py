"""Start a spec from one of the experiments that ship."""

import os
import tomllib
from pathlib import Path

from study.arguments import Place, checked
from study.errors import StudyError, suggest

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the repository's experiments/ inside the package.
_FOLDER = _PACKAGE / "experiments" if (_PACKAGE / "experiments").is_dir() else _PACKAGE.parent / "experiments"


def experiments() -> dict[str, str]:
    """The title of each experiment, by name."""
    return {path.stem: tomllib.loads(path.read_text("utf-8"))["title"] for path in sorted(_FOLDER.glob("*.toml"))}


@checked
def new(path: Place, experiment: str = "first") -> list[Path]:
    """Write a copy of an experiment to `path`, with any code that it needs beside it. Nothing is overwritten."""
    name = experiment.removesuffix(".toml")
    if name not in experiments():
        raise StudyError(f"There is no experiment {experiment!r}. {suggest(name, experiments())}")
    path = Path(path).expanduser()
    if path.is_dir():
        raise StudyError(f"{path} is a folder. Name the file to write, such as {path / 'first.toml'}.")
    path = path if path.suffix else path.with_suffix(".toml")
    if path.suffix != ".toml":
        raise StudyError(f"A spec is a TOML file: call it {path.with_suffix('.toml')}.")
    files = {path: (_FOLDER / f"{name}.toml").read_bytes()}
    if (code := _FOLDER / f"{name}.py").exists():
        beside = path.with_name(code.name)
        if not (beside.is_file() and beside.read_bytes() == code.read_bytes()):
            files[beside] = code.read_bytes()
    for file in files:
        if os.path.lexists(file):
            raise StudyError(f"{file} exists already. Move it, or choose another place.")
    path.parent.mkdir(parents=True, exist_ok=True)
    for file, content in files.items():
        with file.open("xb") as stream:
            stream.write(content)
    return list(files)
