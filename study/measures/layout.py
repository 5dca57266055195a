"""Between a Dataset of replicates and the arrays, (methods, quantities, replicates), that the measures work on."""

from collections.abc import Container, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from study.errors import StudyError, suggest
from study.measures.definitions import COLUMNS, FAILED, OK, Question


def method_dim(dataset: xr.Dataset) -> str:
    """The dimension whose levels are methods: `method`, unless the attribute `method_dim` names another."""
    return str(dataset.attrs.get("method_dim", "method"))


def column_name(dims: Container[Hashable], name: str) -> str:
    """A replicates' variable takes a trailing underscore where a factor, such as `p` or `sd`, has its name."""
    return f"{name}_" if name in dims else name


def columns_of(replicates: xr.Dataset) -> dict[str, xr.DataArray]:
    """The variables among COLUMNS that the replicates hold."""
    held = {name: column_name(replicates.coords, name) for name in COLUMNS}
    return {name: replicates[variable] for name, variable in held.items() if variable in replicates.data_vars}


def position(dataset: xr.Dataset, dim: Hashable, level: Any) -> int:
    """Where `level` stands along `dim`. It may be given as text, as on a command line."""
    levels = dataset[dim].values
    if levels.dtype.kind in "iuf":
        try:
            matches = np.isclose(levels, float(level), rtol=1e-9, atol=0)
        except (TypeError, ValueError):
            matches = np.zeros(0, bool)
    else:
        matches = levels.astype(str) == str(level)
    if not matches.any():
        known = [f"{value:g}" if isinstance(value, float) else str(value) for value in levels.tolist()]
        hint = suggest("" if levels.dtype.kind in "iuf" else str(level), known)
        raise StudyError(f"{dim} has no level {level!r}. {hint}")
    return int(matches.argmax())


class Layout:
    """A Dataset's replicates as arrays. Every dimension but the methods and the replicates becomes a quantity."""

    def __init__(self, replicates: xr.Dataset, reference: Any = None) -> None:
        self.source, self.method = replicates, method_dim(replicates)
        widest = max(replicates.data_vars.values(), key=lambda variable: variable.ndim)
        self.dims = [dim for dim in widest.dims if dim != "replicate"]
        self.others = {dim: replicates.sizes[dim] for dim in self.dims if dim != self.method}
        self.columns = {name: self._flatten(column.variable) for name, column in columns_of(replicates).items()}
        if "status" not in self.columns:
            self.columns["status"] = np.where(np.isnan(self.columns["estimate"]), FAILED, OK).astype(np.int8)
        attrs, methods = replicates.attrs, replicates.sizes.get(self.method, 1)
        names = replicates[self.method].values.astype(str).tolist() if methods > 1 else []
        if reference is None and attrs.get("reference") in names:
            reference = attrs["reference"]
        if reference is not None and self.method not in replicates.coords:
            raise StudyError(f"There are no methods among which to find the reference {reference!r}.")
        first = 0 if reference is None else position(replicates, self.method, reference)
        self.question = Question(
            level=float(attrs.get("level", 0.95)),
            null=attrs.get("null"),
            alternative=attrs.get("alternative", "two_sided"),
            reference=first if methods > 1 else None,
            paired=bool(attrs.get("paired", True)),
        )

    def _flatten(self, variable: xr.Variable) -> np.ndarray:
        methods, replicates = (variable.sizes.get(dim, 1) for dim in (self.method, "replicate"))
        sizes = {self.method: methods, **self.others, "replicate": replicates}
        quantities = int(np.prod(list(self.others.values())))
        return variable.set_dims(sizes).values.reshape(methods, quantities, replicates)

    def dataset(self, arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
        """Arrays of shape (methods, quantities) as a Dataset with the replicates' dimensions and attributes."""
        held = [self.method, *self.others] if self.method in self.dims else list(self.others)
        shape, order = [self.source.sizes[dim] for dim in held], [held.index(dim) for dim in self.dims]
        variables = {name: (self.dims, values.reshape(shape).transpose(order)) for name, values in arrays.items()}
        if "truth" in self.dims:
            variables.pop("truth", None)  # a factor of that name stands in for it
        coords = {name: coord.variable for name, coord in self.source.coords.items() if "replicate" not in coord.dims}
        attrs = dict(self.source.attrs)
        if self.question.reference is not None:
            attrs["reference"] = str(self.source[self.method].values[self.question.reference])
        return xr.Dataset(variables, coords, attrs)
