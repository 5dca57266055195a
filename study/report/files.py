"""Writing a finished table, figure or page."""

import os
from pathlib import Path

from study.errors import StudyError


def write(path: str | os.PathLike[str], content: str | bytes) -> Path:
    """Write `content`, text as UTF-8, making the file's folder if need be."""
    path = Path(path).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    except OSError as error:
        remedy = "Close any program that has it open, or choose" if isinstance(error, PermissionError) else "Choose"
        raise StudyError(f"Cannot write {path}: {error.strerror}. {remedy} another place.") from error
    return path
