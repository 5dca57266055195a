"""A fit on disk: a NumPy .npz of plain arrays, with its options as JSON. Nothing in it is code."""

import io
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from study import __version__
from study.data.table import Table, levels_from_json, levels_to_json
from study.errors import StudyError
from study.fitted.bound_data import BoundData, is_format_1
from study.inference.fits import Fits
from study.inference.freedom import KINDS
from study.regression.formula import Format1Formula
from study.report.files import write
from study.spec.options import FitOptions

FORMAT = 2  # format 1 has the same layout, but its formula is read as a `Format1Formula`

_KIND = "study fit"
_ARRAYS = ("draws", "weights", "starts", "correlation", "df", "is_separated", "is_aliased", "least_errors")


def write_fit(path: Path, bound: BoundData, fits: Fits) -> Path:
    """Replaces an earlier fit at once or not at all, and never any other file."""
    if path.exists():
        _open(path)
    table = bound.table
    header = {
        "kind": _KIND,
        "format": 1 if is_format_1(bound.options) else FORMAT,
        "version": __version__,
        "request": bound.options.stored(),
        "keys": [bound.data_key, bound.model_key],
        "columns": list(table.columns),
        "levels": levels_to_json(table.levels),
        "about": [bound.variables, bound.source, bound.unused],
        "record": {name: column.tolist()[0] for name, column in fits.records.items()},
    }
    arrays: dict[str, Any] = {name: getattr(fits, name) for name in _ARRAYS if getattr(fits, name) is not None}
    arrays |= {} if fits.freedom is None else fits.freedom._asdict()
    content = io.BytesIO()
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez_compressed(content, header=text, rows=np.array(list(table.columns.values())), **arrays)
    return write(path.with_name(f".{path.name}.{os.getpid()}"), content.getvalue()).replace(path)


def _open(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    try:
        with path.open("rb") as stream:
            arrays = dict(np.lib.npyio.NpzFile(stream, allow_pickle=False))
        header = json.loads(arrays.pop("header").tobytes())
        if header["kind"] != _KIND:
            raise KeyError("kind")
    except OSError as error:
        raise StudyError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise StudyError(f"{path} is not a saved fit, or is damaged. Choose another name.") from error
    if header["format"] > FORMAT:
        raise StudyError(f"{path} was saved by study {header['version']}, in a later format. Upgrade study to use it.")
    return header, arrays


def _fits(header: dict[str, Any], arrays: dict[str, Any]) -> Fits:
    records = {name: np.array([v], object if isinstance(v, str) else float) for name, v in header["record"].items()}
    kinds = (kind._make(arrays[name] for name in kind._fields) for kind in KINDS if kind._fields[0] in arrays)
    return Fits(
        records=records, freedom=next(kinds, None), **{name: arrays[name] for name in _ARRAYS if name in arrays}
    )


def read_fit(path: Path) -> tuple[BoundData, Fits]:
    header, arrays = _open(path)
    columns = dict(zip(header["columns"], arrays["rows"], strict=True))
    levels = levels_from_json(header["levels"])
    table = Table(columns, levels, np.array([0, arrays["rows"].shape[1]], np.int64))
    stored = header["request"]
    if header["format"] == 1:
        stored["formula"] = Format1Formula(stored["formula"])
    bound = BoundData(FitOptions.of(**stored), table, *header["about"])
    if header["keys"] != [bound.data_key, bound.model_key]:
        raise StudyError(
            f"{path} was saved by study {header['version']}, and its rows or model no longer mean what they did. "
            "Fit the model again."
        )
    return bound, _fits(header, arrays)


def reusable(path: Path, bound: BoundData) -> Fits | None:
    """What is saved at `path`, if it has these very rows and options and this version of the package made it."""
    if not path.exists():
        return None
    header, arrays = _open(path)
    same = header["keys"] == [bound.data_key, bound.model_key] and header["version"] == __version__
    same &= not (bound.options.engine == "mle" and bound.model.groups and "singular" not in header["record"])  # no REML
    return _fits(header, arrays) if same and header["format"] == FORMAT else None
