"""A Series, DataFrame or DataArray where plain values are wanted: it is matched by its labels, or refused.

The index 0, 1, 2, … that pandas gives by default is no label, so such values go by position. The exception is where
the labels wanted are those very numbers in another order: the two readings then differ, and neither is chosen.

Neither pandas nor xarray is imported here, since a worker may need neither.
"""

import itertools
import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from study.errors import StudyError

_BY_POSITION = "To give the values in the order that they have, use .to_numpy()."


@dataclass(frozen=True)
class _Axis:
    """`index` is a pandas Index, or None for a DataArray's dimension without coordinates."""

    name: Any
    size: int
    index: Any
    is_default: bool


def has_index(value: Any) -> bool:
    """Whether it is a Series, a DataFrame or a DataArray."""
    kind = type(value)
    return hasattr(kind, "to_numpy") and (hasattr(kind, "axes") or hasattr(kind, "indexes"))


def is_numbered(index: Any) -> bool:
    """Whether a pandas Index is 0, 1, 2, …"""
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def indexes_of(value: Any) -> list[Any]:
    """The pandas Index of each axis that has one. An array or a list has none."""
    return [axis.index for axis in _axes(value) if axis.index is not None] if has_index(value) else []


def _axes(value: Any, dims: Iterable[str] = ()) -> list[_Axis]:
    if hasattr(type(value), "axes"):
        return [
            _Axis(each.name, len(each), each, hasattr(each, "step") and each.name is None and is_numbered(each))
            for each in value.axes
        ]
    indexes = {dim: value.indexes.get(dim) for dim in value.dims}
    # PyMC and ArviZ number a dimension that was given no coordinates.
    return [
        _Axis(dim, value.sizes[dim], each, each is None or (dim not in dims and is_numbered(each)))
        for dim, each in indexes.items()
    ]


def _key(label: Any) -> str:
    """A label as text, alike for 1, 1.0, True and "1", and for 0.3 and 0.1 × 3."""
    if isinstance(label, Real | np.bool_):
        return f"{float(label) + 0.0:.15g}"
    return unicodedata.normalize("NFC", str(label).strip())


def _is_shuffled(labels: Sequence[Any], size: int) -> bool:
    """Whether the labels are 0 to size − 1, in another order."""
    if len(labels) != size:
        return False
    keys = list(map(_key, labels))
    numbers = list(map(str, range(size)))
    return keys != numbers and set(keys) == set(numbers)


def check_unambiguous(size: int, labels: Sequence[Any]) -> None:
    """Refuse a default index of this size if it could stand for these labels as well as for their positions."""
    if _is_shuffled(labels, size):
        raise StudyError(
            f"its index 0, 1, … could mean positions, or the levels {_listed(labels)}, which come in another order. "
            f"If they are labels, put them in that order with .loc, and then use .to_numpy(). {_BY_POSITION}"
        )


def _listed(labels: Sequence[Any]) -> str:
    return ", ".join(map(_key, labels[:20])) + ", ..." * (len(labels) > 20)


def _positions(axis: _Axis, dim: str, coords: Mapping[str, Sequence[Any]]) -> list[int] | None:
    """Where each of the dimension's labels stands along the axis; None if the axis cannot be that dimension."""
    labels = coords[dim]
    if axis.size != len(labels) or (axis.name in coords and axis.name != dim):
        return None
    if axis.is_default:
        return list(range(axis.size))
    place = {_key(label): at for at, label in enumerate(axis.index.tolist())}
    found = [place.get(_key(label), -1) for label in labels]
    return found if -1 not in found and len(set(found)) == len(found) else None


def _matched(array: Any, axes: list[_Axis], coords: Mapping[str, Sequence[Any]], leading: bool) -> Any:
    """The array with the dimensions last and in order, or None. Of several ways, the last axes in their order win."""
    dims = [dim for dim in coords if len(coords[dim]) > 1]
    long = [k for k, axis in enumerate(axes) if axis.size > 1]
    if len(long) != len(dims) and not leading:
        return None
    fitting = [{k: _positions(axes[k], dim, coords) for k in reversed(long)} for dim in reversed(dims)]
    for backwards in itertools.product(*([k for k, at in each.items() if at is not None] for each in fitting)):
        if len(set(backwards)) < len(dims):
            continue
        for k, dim, positions in zip(backwards, reversed(dims), fitting, strict=True):
            if axes[k].is_default and axes[k].index is not None:
                check_unambiguous(axes[k].size, coords[dim])
            array = array.take(positions[k], axis=k)
        array = np.moveaxis(array, backwards[::-1], range(-len(dims), 0))
        return array.reshape(*[-1] * leading, *map(len, coords.values()))
    return None


def _unstacked(array: Any, axes: list[_Axis]) -> tuple[Any, list[_Axis]]:
    """The array and its axes, with an axis for each level of a MultiIndex that holds every combination once."""
    flat: list[_Axis] = []
    for k, axis in enumerate(axes):
        index = axis.index.remove_unused_levels() if hasattr(axis.index, "levels") else None
        if index is None or not index.is_unique or len(index) != math.prod(index.levshape):
            flat.append(axis)
            continue
        array = array.take(np.lexsort(index.codes[::-1]), axis=k)
        flat += [_Axis(level.name, len(level), level, False) for level in index.levels]
    return array.reshape([axis.size for axis in flat]), flat


def arranged(value: Any, coords: Mapping[str, Sequence[Any]], leading: bool = False) -> Any:
    """A labelled value as an array in the order of `coords`, which gives each dimension's labels.

    An axis is recognised by its name or else by its labels. With `leading`, all further axes, such as chains and draws,
    become one first axis. A list or an array is returned as it is.
    """
    if not has_index(value) or all(len(labels) == 1 for labels in coords.values()):
        return value
    array, axes = value.to_numpy(), _axes(value, coords)
    found = _matched(array, axes, coords, leading)
    if found is None:
        found = _matched(*_unstacked(array, axes), coords, leading)
    if found is not None:
        return found
    if all(axis.is_default and axis.name not in coords for axis in axes[leading:]):
        return array  # it has no labels, and its shape is the caller's to judge
    wanted = "; ".join(f"{dim}: {_listed(labels)}" for dim, labels in coords.items())
    raise StudyError(f"its labels must be these, each once ({wanted}). {_BY_POSITION}")


def by_label(value: Any) -> dict[str, Any]:
    """A value of one axis as a table from each label, written as a level's name is."""
    [index] = indexes_of(value)
    table = dict(zip(map(_key, index.tolist()), value.to_numpy().tolist(), strict=True))
    if len(table) < len(index):
        raise StudyError("its index holds a label twice. Give one value for each.")
    return table


def unlabelled(value: Any, are_levels: bool = False) -> Any:
    """The array of a value whose labels, if it has any, nothing here can be matched with.

    Levels, such as categories, are their own labels, so they may keep the rising row numbers of the table that they
    were taken from.
    """
    for axis in _axes(value):
        if axis.is_default or (are_levels and axis.index.dtype.kind in "iu" and axis.index.is_monotonic_increasing):
            continue
        raise StudyError(
            f"this takes a plain list, and the labels of a {type(value).__name__} would be ignored. Put its values in "
            "the order wanted, and use .to_numpy()."
        )
    return value.to_numpy()
