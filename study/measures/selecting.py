"""Datasets and DataArrays on which `.sel(method="adjusted")` selects a method.

xarray takes `method` for an option of its own and, with no other indexer, ignores it and returns everything. These
subclasses mend that, and pass their class on. xarray builds many results as plain objects whatever they came from, so
every method and operator is wrapped, and so are those of a groupby, a rolling window and the like.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from study.errors import StudyError, suggest

T = TypeVar("T")

_FILLS = ("nearest", "pad", "ffill", "backfill", "bfill")  # what xarray itself means by `method`
_GROUPING = ("groupby", "groupby_bins", "resample", "rolling", "rolling_exp", "cumulative", "coarsen", "weighted")
_FOREIGN = ("pipe", "get")  # these may return an object of the caller's, which is not ours to change
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_FORWARD = {f"__r{name}__": f"__{name}__" for name in _ARITHMETIC}
_OPERATORS = {"__getitem__", "__array_ufunc__", *_FORWARD, *_FORWARD.values()}


class UnknownMethod(StudyError, KeyError):
    """It is a KeyError too, as xarray's own error for an unknown label is."""

    def __str__(self) -> str:
        return str(self.args[0])


def selecting(value: T) -> T:
    """The same object, made one of ours if it is a plain Dataset or DataArray.

    A copy would not do: `dataset["bias"].attrs["units"] = ...` must reach the Dataset's own variable.
    """
    for each in value if isinstance(value, tuple) else [value]:
        if type(each) in _OURS:
            object.__setattr__(each, "__class__", _OURS[type(each)])
    return value


def _passing_on(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(self: Any, /, *args: Any, **keywords: Any) -> Any:
        if name in _FORWARD and _OURS.get(type(args[0])) is type(self):
            # Python asks a subclass first, but the labels' order must remain that of the left operand.
            return selecting(getattr(args[0], _FORWARD[name])(self))
        result = function(self, *args, **keywords)
        if name in _GROUPING:
            base: type = type(result)
            result.__class__ = _grouping_class(base)
        return selecting(result)

    return call


def _hereditary(cls: type[T]) -> type[T]:
    """Wrap the public methods and the operators of a class, so that what they return is ours."""
    for name in dir(cls):
        member = inspect.getattr_static(cls, name, None)
        is_public = not name.startswith("_") and name not in _FOREIGN
        if inspect.isfunction(member) and (is_public or name in _OPERATORS):
            setattr(cls, name, _passing_on(name, member))
    return cls


@functools.cache
def _grouping_class(base: type) -> type:
    return _hereditary(type(base.__name__, (base,), {"__slots__": ()}))


def _methods(data: Any) -> list[Any]:
    return list(dict.fromkeys(np.ravel(data["method"]).tolist())) if "method" in data.coords else []


def _is_selection(data: Any, method: Any, indexers: Mapping[Any, Any] | None) -> bool:
    """Whether the keyword names methods. One that is called "nearest" comes before xarray's option."""
    is_in_dict = "method" in (indexers or {})
    if method is None:
        return False
    if isinstance(method, str) and method in _FILLS:
        return not is_in_dict and "method" in data.xindexes and method in _methods(data)
    if is_in_dict:
        raise StudyError("method is given twice, as a keyword and in the dict. Remove one.")
    if "method" not in data.coords and "method" not in data.dims:
        dims = ", ".join(map(str, data.dims)) or "none"
        raise UnknownMethod(f"Cannot select {method!r}: no dimension is called method. The dimensions are: {dims}.")
    return True


def _check_known(data: Any, method: Any) -> None:
    known = _methods(data)
    for name in np.ravel(method).tolist() if known else ():
        if name not in known and not isinstance(name, slice | bool):
            raise UnknownMethod(f"There is no method {name!r}. {suggest(str(name), map(str, known))}")


class _Selecting:
    """The three methods of xarray's in which `method` can be ignored in silence."""

    __slots__ = ()

    def sel(
        self: Any, indexers: Any = None, method: Any = None, tolerance: Any = None, drop: bool = False, **levels: Any
    ) -> Any:
        """As xarray's, but `method` selects one method or several, unless it is an option such as "nearest"."""
        parent: Any = super()
        if not _is_selection(self, method, indexers):
            return parent.sel(indexers, method, tolerance, drop, **levels)
        _check_known(self, method)
        return parent.sel({**(indexers or {}), **levels, "method": method}, None, tolerance, drop)

    def reindex(self: Any, indexers: Any = None, method: Any = None, *args: Any, **keywords: Any) -> Any:
        """As xarray's, but `method` may list the methods wanted."""
        parent: Any = super()
        keywords |= dict(zip(("tolerance", "copy", "fill_value"), args, strict=False))
        if not _is_selection(self, method, indexers):
            return parent.reindex(indexers, method=method, **keywords)
        if not np.ndim(method):
            _check_known(self, method)
            method = [method]
        levels = {dim: keywords.pop(dim) for dim in self.dims if dim in keywords}
        return parent.reindex({**(indexers or {}), **levels, "method": method}, **keywords)

    def interp(self: Any, coords: Any = None, method: Any = "linear", *args: Any, **keywords: Any) -> Any:
        """As xarray's. Methods cannot be interpolated, so here `method` is always the kind of interpolation."""
        parent: Any = super()
        if method != "linear" and not coords and keywords.keys().isdisjoint(self.dims):
            raise StudyError(f"interp is given nothing to interpolate. To select, write .sel(method={method!r}).")
        return parent.interp(coords, method, *args, **keywords)


@_hereditary
class Dataset(_Selecting, xr.Dataset):  # type: ignore[misc]
    __slots__ = ()


@_hereditary
class DataArray(_Selecting, xr.DataArray):  # type: ignore[misc]
    __slots__ = ()


_OURS: dict[type, type] = {xr.Dataset: Dataset, xr.DataArray: DataArray}
