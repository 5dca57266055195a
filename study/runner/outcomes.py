"""What one fit of a user's method gave, and whether two such outcomes come from one and the same method."""

from collections.abc import Mapping, Sequence

import numpy as np

from study.methods.user_result import FIELDS
from study.parallel.guard import DIED, TIMED_OUT
from study.results.store.index import Index
from study.results.store.shard import FITS, Piece

Outcome = dict[str, np.ndarray]  # (fields, quantities) for each estimand; empty for a fit that failed

_ROUNDING = 1e-10  # of a number itself
_NEGLIGIBLE = 1e-6  # of its standard error, so that an optimiser may stop a step later on another processor
_RANGES = 10  # A draw lies so many ranges from all of five others with a chance of about 1 in 20,000.
_UNSCALED = [FIELDS.index("df"), FIELDS.index("p")]


def read_outcome(pieces: Mapping[str, tuple[Piece, str]], replicate: int) -> Outcome | None:
    """From the piece and key of each estimand. None if there is none, or if the fit cost its worker's life."""
    found = {}
    for estimand, (piece, key) in pieces.items():
        at = piece.replicates.index(replicate)
        if piece.read(FITS, "status")[0, at] != "ok":
            return None if piece.read(FITS, "reason")[0, at].startswith((DIED, TIMED_OUT)) else {}
        columns = {field: piece.read(key, field)[:, at] for field in FIELDS if field in piece.parts[key]}
        blank = np.full_like(columns["estimate"], np.nan)
        found[estimand] = np.array([columns.get(field, blank) for field in FIELDS])
    return found or None


def stored_outcome(index: Index, keys: Sequence[tuple[str, str]], replicate: int) -> Outcome | None:
    """`keys` pairs estimands with keys in the store, of which any may lack that replicate."""
    wanted = range(replicate, replicate + 1)
    return read_outcome({name: (piece, key) for name, key in keys for piece, _ in index.cover(key, wanted)}, replicate)


def difference(stored: Outcome, again: Sequence[Outcome]) -> str | None:
    """How a stored outcome differs from new fits of its replicate, if by more than they do from each other.

    An estimate is allowed its own range among those fits. The other fields are allowed the largest range of any, since
    a resampled limit may well come out the same several times.
    """
    alike = [each for each in again if bool(each) == bool(stored)]
    if not alike:
        return "the fit succeeded, and now fails" if stored else "the fit failed, and now succeeds"
    for estimand in [name for name in stored if name in alike[0]]:
        old = stored[estimand]
        new = np.array([each[estimand] for each in alike])
        with np.errstate(invalid="ignore"):
            ranges = np.nan_to_num(np.ptp(new, axis=0), posinf=0).max(axis=1, keepdims=True)
            ranges[1:] = ranges.max()
            scale = np.tile(np.nan_to_num(old[FIELDS.index("sd")]), (len(FIELDS), 1))
            scale[_UNSCALED] = 1
            close = np.isclose(old, new, _ROUNDING, _NEGLIGIBLE * scale + _RANGES * ranges, equal_nan=True).any(axis=0)
        for field, quantity in np.argwhere(~close)[:1]:
            before = old[field, quantity]
            now = new[0, field, quantity]
            digits = next(count for count in (4, 7, 17) if f"{before:.{count}g}" != f"{now:.{count}g}")
            return f"{FIELDS[field]!r} of {estimand} was {before:.{digits}g}, and is now {now:.{digits}g}"
    return None


def are_same_traces(first: np.ndarray, second: np.ndarray) -> bool:
    """Traces are flat, from the shape (3, columns) that `study.plan.traces` gives them."""
    one = first.reshape(3, -1)
    other = second.reshape(3, -1)
    return np.array_equal(one[0], other[0]) and bool((abs(one - other) <= _ROUNDING * one[2]).all())
