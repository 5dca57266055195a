"""Keep this machine's absolute paths, which often hold a person's name, out of what a run writes."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_USUAL_ROOTS = {
    "home",
    "Users",
    "Volumes",
    "data",
    "media",
    "mnt",
    "opt",
    "private",
    "root",
    "scratch",
    "tmp",
    "usr",
    "var",
}
_ROOT = r"(?:file://)?(?:/|[A-Za-z]:[\\/]+|\\{2,})"
_NAME = r"""[^\s\\/"'`<>|,;:()]+"""
_PATH = re.compile(
    rf"""(?<=["'`])(?P<quoted>{_ROOT}{_NAME}[^"'`\n\\/]*[\\/][^"'`\n]*?)(?=\\?["'`])"""
    rf"""|(?<![\w.)\]\\/~-]){_ROOT}{_NAME}(?:[\\/]+{_NAME}(?: {_NAME}(?=[\\/]))?)+"""
)


def without_paths(text: str) -> str:
    """The text with each absolute path cut down to its file's name or, in a library, to its place there."""
    return _PATH.sub(_shortened, text) if "/" in text or "\\" in text else text


def _shortened(match: re.Match[str]) -> str:
    path = match[0].removeprefix("file://")
    names = [name for name in re.split(r"[\\/]+", path) if name]
    if path[0] == "/" and not (match["quoted"] or names[0] in _USUAL_ROOTS or os.path.isdir(f"/{names[0]}")):
        return match[0]  # It may be a division, as in `a /b/c`.
    if names[-2:-1] in (["home"], ["Users"]) or path.rstrip("/") == os.path.expanduser("~"):
        return "~"
    return "/".join(names[names.index("site-packages") + 1 :]) if "site-packages" in names[:-1] else names[-1]


def _starts(results: Path | None) -> dict[str, str]:
    starts = {"working": os.getcwd(), "home": os.path.expanduser("~")}
    return starts if results is None else {"results": os.path.abspath(results), **starts}


def routes(folder: str, results: Path | None) -> dict[str, str]:
    """The ways to a folder from the results, the working folder and home, but for any that spells out its path."""
    found = {}
    starts = _starts(results)
    for name, start in starts.items():
        with suppress(ValueError):  # They are on different drives.
            common = Path(os.path.commonpath([os.path.abspath(folder), start]))
            if common != common.parent and common not in Path(starts["home"]).parents:
                found[name] = Path(os.path.relpath(folder, start)).as_posix()
    return found


def follow(ways: Mapping[str, str], results: Path | None, file: str) -> str:
    """The folder that `routes` lead to: the first that has this file, or else the first, or else the working one."""
    folders = [os.path.normpath(Path(start, ways[name])) for name, start in _starts(results).items() if name in ways]
    return next((folder for folder in folders if Path(folder, file).exists()), [*folders, os.getcwd()][0])
