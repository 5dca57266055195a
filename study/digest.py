"""The hash behind every key: of a random stream, a stored result or a saved fit."""

import hashlib
import json
from typing import Any

import numpy as np


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str) and hasattr(value, "code"):  # a value label
        return [str(value), _plain(value.code)]
    if isinstance(value, dict):
        return {str(name): _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def digest(*parts: Any) -> str:
    """A hash of numbers, text, lists and dicts, in which 1 and 1.0 are alike and a dict's order does not count."""
    return hashlib.sha256(json.dumps(_plain(parts), sort_keys=True).encode()).hexdigest()
