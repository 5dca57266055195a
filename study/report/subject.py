"""One estimand's results, or the part of them that a table or a figure shows."""

import itertools
import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from study.errors import StudyError, suggest
from study.measures.definitions import MEASURES
from study.measures.flags import judged_count
from study.measures.influence import Z95, wilson
from study.measures.layout import method_dim, position
from study.report.labels import Labels

Place = dict[str, int]  # a position along each of some dimensions


@dataclass(frozen=True)
class Subject:
    """A summary to show. `own` are the estimand's dimensions, `notes` say what is left out, `load` gives replicates."""

    name: str
    summary: xr.Dataset
    load: Callable[[], xr.Dataset]
    labels: Labels = field(default_factory=Labels)
    own: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    narrowed: tuple[str, ...] = ()  # the dimensions of which levels have been left out
    unthinned: Mapping[str, int] = field(default_factory=dict)  # how many levels each thinned dimension had

    @classmethod
    def of(cls, name: str, summary: xr.Dataset, load: Callable[[], xr.Dataset]) -> "Subject":
        """Read a summary's JSON attributes `labels` and `own_dims`, and make a selected level a dimension again."""
        labels = Labels(**json.loads(summary.attrs.get("labels", "{}")))
        own = tuple(dim for dim in json.loads(summary.attrs.get("own_dims", "[]")) if dim in summary.dims)
        summary = summary.drop_encoding()  # which may hold all the replicates
        selected = [dim for dim, coord in summary.coords.items() if not coord.ndim]
        summary = summary.expand_dims(selected) if selected else summary
        return cls(name, summary.transpose(..., *own) if own else summary, load, labels, own)

    @cached_property
    def dims(self) -> list[str]:
        widest = max((self.summary.variables[name] for name in self.summary.data_vars), key=lambda each: each.ndim)
        return list(map(str, widest.dims))

    @cached_property
    def free(self) -> list[str]:
        """The dimensions with more than one level."""
        return [dim for dim in self.dims if self.size(dim) > 1]

    @property
    def method(self) -> str:
        return method_dim(self.summary)

    @property
    def reference(self) -> int:
        """The position of the method that others are held against: the summary's own if it is shown, else the first."""
        named = self.summary[self.method].values.astype(str) == self.summary.attrs.get("reference", "")
        return int(named.argmax())

    @property
    def level(self) -> float:
        return float(self.summary.attrs.get("level", 0.95))

    @property
    def measures(self) -> list[str]:
        """The measures that have a value somewhere."""
        return [str(name) for name in self.summary.data_vars if f"{name}_mcse" in self.summary and self.has(str(name))]

    @property
    def is_whole(self) -> bool:
        """Whether it is a summary with all its variables, rather than a comparison or a choice of measures."""
        return all(name in self.summary for name in ("truth", "mean_estimate", "mean_lower", "mean_upper", "n_ok"))

    def has(self, variable: str) -> bool:
        return variable in self.summary and not np.isnan(self.summary.variables[variable].values).all()

    def size(self, *dims: str) -> int:
        return math.prod(self.summary.sizes[dim] for dim in dims)

    def levels(self, dim: str) -> list[Any]:
        return self.summary[dim].values.tolist()

    def flat(self, variable: str | xr.DataArray) -> np.ndarray:
        """A variable, or the summary's of that name, at every place in C order."""
        values = self.summary.variables[variable] if isinstance(variable, str) else variable.variable
        if list(values.dims) != self.dims:
            values = values.to_base_variable().set_dims({dim: self.size(dim) for dim in self.dims})
        return values.values.ravel()

    @cached_property
    def was_run(self) -> np.ndarray:
        """For every place in C order, whether any fit was tried there."""
        if "n_ok" in self.summary and "n_failed" in self.summary:
            return self.flat("n_ok") + self.flat("n_failed") > 0
        return np.ones(self.size(*self.dims), bool)

    def is_numeric(self, dim: str) -> bool:
        """Whether the dimension is a scale, along which points may be joined."""
        named = dim in ("category", self.method) or dim in self.labels.levels
        return self.summary[dim].dtype.kind in "iuf" and not named

    def places(self, dims: Sequence[str]) -> Iterator[Place]:
        for positions in itertools.product(*(range(self.size(dim)) for dim in dims)):
            yield dict(zip(dims, positions, strict=True))

    def describe(self, place: Place, tight: bool = False) -> str:
        return ", ".join(self.labels.setting(dim, self.levels(dim)[index], tight) for dim, index in place.items())

    def fixed(self) -> str:
        """What all that is shown has in common, leaving out what goes without saying."""
        single = {str(dim): x.values.item() for dim, x in self.summary.coords.items() if x.size == 1}
        return ", ".join(
            f"{dim}: {self.labels.level(dim, level)}"
            if dim in (self.method, "selection")
            else self.labels.setting(dim, level)
            for dim, level in single.items()
            if (dim, level) != ("selection", "random") or dim in self.narrowed
        )

    def check_dim(self, dim: str) -> str:
        if dim not in self.dims:
            raise StudyError(f"{self.name} has no dimension {dim!r}. {suggest(dim, self.dims)}")
        return dim

    def check_measure(self, name: str) -> str:
        if name == "power" and name not in self.summary:
            raise StudyError(f"{self.name} has no power, because it has no null.")
        if name not in self.summary.data_vars:
            raise StudyError(f"{self.name} has no measure {name!r}. {suggest(name, self.measures)}")
        return name

    def take(self, positions: Mapping[str, Any]) -> "Subject":
        if not positions:
            return self
        return replace(self, summary=self.summary.isel(positions), narrowed=(*self.narrowed, *positions))

    def at(self, place: Place) -> "Subject":
        return self.take({dim: slice(index, index + 1) for dim, index in place.items()})

    def where(self, settings: Mapping[str, Any]) -> "Subject":
        """The part at the given level, or list of levels, of some dimensions."""
        kept = {}
        for dim, wanted in settings.items():
            levels = wanted if isinstance(wanted, list | tuple | np.ndarray) else [wanted]
            kept[dim] = list(dict.fromkeys(position(self.summary, self.check_dim(dim), level) for level in levels))
            if not kept[dim]:
                raise StudyError(f"No level of {dim} is given: name at least one.")
        return self.take(kept)

    def noting(self, note: str) -> "Subject":
        return replace(self, notes=(*self.notes, note))

    def thinned(self, limits: Mapping[str, int]) -> "Subject":
        """At most so many levels of each dimension, evenly spread; a note says so."""
        subject = self
        for dim, most in limits.items():
            if (size := self.size(dim)) > most:
                kept = np.linspace(0, size - 1, most).round().astype(int) if most > 1 else [size // 2]
                whole = self.unthinned.get(dim, size)
                among = f"of {whole} levels of {self.labels.name(dim)}"
                notes = tuple(note for note in subject.notes if note != f"showing {size} {among}")
                subject = replace(subject, notes=notes, unthinned={**subject.unthinned, dim: whole})
                subject = subject.take({dim: kept}).noting(f"showing {most} {among}")
        return subject

    def at_three_points(self) -> "Subject":
        """The subject with each of the estimand's own scales thinned to its ends and its middle."""
        return self.thinned({dim: 3 for dim in self.own if self.is_numeric(dim)})

    def within(self, dims: Sequence[str], most: int) -> "Subject":
        """The subject, thinned so that `dims` cross to at most `most` places. Scales go first, methods last."""
        sizes = {dim: self.size(dim) for dim in dims}
        sizes |= {dim: min(size, 3) for dim, size in sizes.items() if dim in self.own and self.is_numeric(dim)}
        while math.prod(sizes.values()) > most:
            dim = max(sizes, key=lambda d: (sizes[d] > 1, d != self.method, sizes[d] * (1 + 2 * self.is_numeric(d))))
            sizes[dim] = min(sizes[dim] - 1, most)
        return self.thinned(sizes) if self.size(*dims) > most else self

    def answered(self) -> "Subject":
        """The subject without the methods that have no good fit; a note names those that failed."""
        if self.method not in self.dims or "n_ok" not in self.summary:
            return self
        others = [dim for dim in self.dims if dim != self.method]
        good, failed = (self.summary[name].sum(others).values for name in ("n_ok", "n_failed"))
        if not good.any():
            return self
        subject = self.take({self.method: good > 0})
        lost = [self.describe({self.method: int(at)}) for at in np.flatnonzero((good == 0) & (failed > 0))]
        return subject.noting(f"every fit of {', '.join(lost)} failed") if lost else subject

    def replicates(self) -> xr.Dataset:
        whole = self.load()
        levels = {dim: self.summary[dim].values for dim in self.dims if dim in whole.dims}
        kept = {dim: x for dim, x in levels.items() if not np.array_equal(x, whole[dim].values)}  # selecting copies
        named = {
            key: self.summary.attrs[key]
            for key in ("estimand", "labels", "own_dims", "reference")
            if key in self.summary.attrs
        }
        return whole.sel(kept).assign_attrs(named)

    def ideal(self, measure: str) -> float | None:
        """The value that a sound method has, or that a comparison has where the methods do not differ."""
        if contrast := self.summary.attrs.get("contrast"):
            return float(contrast == "ratio")
        if measure == "power" and self.has(measure):  # the tests' level, where the null may hold
            may_hold = self.summary.get("truth", np.nan) == self.summary.attrs.get("null")
            near = self.summary[measure].min() < 4 * (1 - self.level)
            return 1 - self.level if np.any(may_hold) or (near and not self.has("truth")) else None
        ideal = MEASURES[measure].ideal if measure in MEASURES else None
        return ideal(self.level) if ideal else None

    def is_share(self, measure: str) -> bool:
        return measure in MEASURES and MEASURES[measure].is_share and "contrast" not in self.summary.attrs

    def band(self, measure: str) -> xr.DataArray:
        """A measure's value and its 95% Monte Carlo interval, Wilson's for a share, along a first dimension of 3."""
        summary, value = self.summary, self.summary[measure]
        if f"{measure}_lower" in summary:
            low, high = summary[f"{measure}_lower"].values, summary[f"{measure}_upper"].values
        elif self.is_share(measure) and "n_ok" in summary:
            if measure in ("coverage_worst", "coverage_best"):
                count = summary["n_ok"] + summary["n_failed"]
            else:
                count = judged_count(summary).fillna(summary["n_ok"])
            low, high = wilson(value.values, count.values)
        else:
            reach = Z95 * summary[f"{measure}_mcse"].values if f"{measure}_mcse" in summary else 0
            low, high = value.values - reach, value.values + reach
        values = np.stack([value.values, low, high]).astype(float)
        return xr.DataArray(np.where(np.isinf(values), np.nan, values), dims=(" band", *value.dims))

    def measure_name(self, measure: str) -> str:
        name, attrs = self.labels.name(measure), self.summary.attrs
        if "contrast" not in attrs:
            return name
        return f"{name} {'÷' if attrs['contrast'] == 'ratio' else '−'} {self.labels.name(attrs['reference'])}'s"
