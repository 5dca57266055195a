"""Write netCDF-4 files a slab at a time, and read a group of them back.

They are HDF5 files whose dimensions are scales. With h5py itself that takes a tenth of h5netcdf's time, which would
otherwise be most of a small run.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import h5py
import numpy as np

_NOT_A_VARIABLE = "This is a netCDF dimension but not a netCDF variable."
_TEXT_CHUNK = 1024
_SHORT_TEXT = 16  # bytes, up to which text is not worth compressing


class Slab(NamedTuple):
    """A box within an array, whose elements are consecutive in C order."""

    box: tuple[slice, ...]
    flat: range

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.stop - side.start for side in self.box)


def slabs(shape: Sequence[int], most: int) -> Iterator[Slab]:
    """Boxes of at most `most` elements (and at least one) that tile an array in C order."""
    sides: list[list[slice]] = []
    room = max(1, most)
    for size in reversed(shape):
        sides.insert(0, [slice(start, min(start + room, size)) for start in range(0, size, room)])
        room = max(1, room // size)
    start = 0
    for box in itertools.product(*sides):
        stop = start + math.prod(side.stop - side.start for side in box)
        yield Slab(box, range(start, stop))
        start = stop


class Group:
    """A netCDF group with its coordinates. A variable that is named like a dimension gets a trailing underscore."""

    def __init__(self, node: h5py.Group, coords: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
        self._node, self._scales = node, {}
        self.sizes = {dim: len(levels) for dim, levels in coords.items()}
        node.attrs.update(attrs)
        for dim, levels in coords.items():
            values = np.asarray(levels)
            values = values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values
            self._scales[dim] = node.create_dataset(dim, data=values)
            self._scales[dim].make_scale(dim)

    def variable(
        self, name: str, dims: Sequence[str], dtype: Any, attrs: Mapping[str, Any] | None = None, **layout: Any
    ) -> h5py.Dataset:
        name = f"{name}_" if name in self._scales else name
        variable = self._node.create_dataset(name, tuple(self.sizes[dim] for dim in dims), dtype, **layout)
        if attrs:
            variable.attrs.update(attrs)
        for axis, dim in enumerate(dims):
            h5py.h5ds.attach_scale(variable.id, self._scales[dim].id, axis)
        return variable

    def text(self, name: str, dims: Sequence[str], width: int) -> h5py.Dataset:
        """An array of characters, for `put_text`.

        Strings would be much slower to write, and xarray would widen them all to the longest as it opens the file.
        """
        dim = f"{name}_characters"
        self._scales[dim], self.sizes[dim] = self._node.create_dataset(dim, (width,), ">f4"), width
        self._scales[dim].make_scale(f"{_NOT_A_VARIABLE}{width:10d}")
        chunks = (*(1 for _ in dims[1:]), min(self.sizes[dims[-1]], _TEXT_CHUNK), width)
        layout = {"chunks": chunks, "compression": 1} if width > _SHORT_TEXT else {}
        return self.variable(name, [*dims, dim], "S1", {"_Encoding": "utf-8"}, **layout)


def put(variable: h5py.Dataset, box: tuple[slice, ...], values: np.ndarray) -> None:
    """Write the values of a box, given in C order."""
    shape = variable.shape
    if values.size == math.prod(shape):  # h5py's indexing takes longer than writing a small variable does
        variable.id.write(h5py.h5s.ALL, h5py.h5s.ALL, np.ascontiguousarray(values).reshape(shape))
    else:
        variable[box] = values.reshape([len(range(size)[side]) for size, side in zip(shape, box, strict=True)])


def put_text(variable: h5py.Dataset, box: tuple[slice, ...], texts: np.ndarray) -> None:
    """Write an array of strings, cut to the variable's width."""
    width = variable.shape[-1]
    try:
        encoded = texts.astype(f"S{width}")
    except UnicodeEncodeError:
        whole = (text.encode(errors="replace")[:width].decode(errors="ignore").encode() for text in texts.flat)
        encoded = np.fromiter(whole, f"S{width}").reshape(texts.shape)
    variable[box] = encoded[..., None].view("S1")


def read_group(node: h5py.Group) -> dict[str, tuple[list[str], np.ndarray]]:
    """The dimensions and values of each coordinate and each variable of numbers."""
    datasets = dict(node.items())
    scales = {each.id: name for name, each in datasets.items() if each.is_scale}
    found = {}
    for name, each in datasets.items():
        dims = [name] if each.id in scales else []
        for axis in range(0 if dims else each.ndim):
            h5py.h5ds.iterate(each.id, axis, lambda scale, dims=dims: dims.append(scales[scale]))
        found[name] = dims, each.asstr()[()].astype(str) if each.dtype == object else each[()]
    return found
