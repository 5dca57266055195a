"""What a method gives for a block of replicates."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Estimates:
    """`fits` holds (R,) arrays: status ("ok" or "failed"), reason, engine and, where there are any, warning,
    traceback and diagnostics. Each estimand's `estimates` are (R, Q) arrays, NaN for a failed fit: estimate, sd,
    lower, upper and, where they apply, p, df, truth and truth_error."""

    fits: Columns
    estimates: dict[str, Columns]

    @classmethod
    def join(cls, blocks: Sequence["Estimates"]) -> "Estimates":
        if len(blocks) == 1:
            return blocks[0]
        counts = [len(block.fits["status"]) for block in blocks]
        estimates = {name: _join([block.estimates[name] for block in blocks], counts) for name in blocks[0].estimates}
        return cls(_join([block.fits for block in blocks], counts), estimates)


def texts(count: int, text: str = "") -> NDArray[Any]:
    return np.array([text], dtype=object).repeat(count)


def _join(blocks: Sequence[Columns], counts: Sequence[int]) -> Columns:
    """A column that a block lacks is blank there."""

    def blank(like: NDArray[Any], count: int) -> NDArray[Any]:
        return texts(count) if like.dtype == object else np.full((count, *like.shape[1:]), np.nan)

    examples = {name: column for block in blocks for name, column in block.items()}
    return {
        name: np.concatenate([b[name] if name in b else blank(like, n) for b, n in zip(blocks, counts, strict=True)])
        for name, like in examples.items()
    }
