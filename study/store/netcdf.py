"""Write netCDF-4 files a slab at a time.

They are HDF5 files whose dimensions are scales. Making those with h5py itself takes a tenth of h5netcdf's time, which
would otherwise be most of a small run.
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
        node.attrs.update(attrs)
        for dim, levels in coords.items():
            values = np.asarray(levels)
            values = values.astype(h5py.string_dtype()) if values.dtype.kind == "U" else values
            self._scales[dim] = node.create_dataset(dim, data=values)
            self._scales[dim].make_scale(dim)

    def variable(
        self, name: str, dims: Sequence[str], dtype: Any, attrs: Mapping[str, Any] | None = None, **layout: Any
    ) -> h5py.Dataset:
        scales = [self._scales[dim] for dim in dims]
        name = f"{name}_" if name in self._scales else name
        variable = self._node.create_dataset(name, tuple(map(len, scales)), dtype, **layout)
        variable.attrs.update(attrs or {})
        for axis, scale in zip(variable.dims, scales, strict=True):
            axis.attach_scale(scale)
        return variable

    def text(self, name: str, dims: Sequence[str], width: int) -> h5py.Dataset:
        """An array of characters, for `put_text`.

        Strings would be much slower to write, and xarray would widen them all to the longest as it opens the file.
        """
        dim = f"{name}_characters"
        self._scales[dim] = self._node.create_dataset(dim, (width,), ">f4")
        self._scales[dim].make_scale(f"{_NOT_A_VARIABLE}{width:10d}")
        chunks = (*(1 for _ in dims[1:]), min(len(self._scales[dims[-1]]), _TEXT_CHUNK), width)
        layout = {"chunks": chunks, "compression": 1} if width > _SHORT_TEXT else {}
        return self.variable(name, [*dims, dim], "S1", {"_Encoding": "utf-8"}, **layout)


def put_text(variable: h5py.Dataset, box: tuple[slice, ...], texts: np.ndarray) -> None:
    """Write an array of strings, cut to the variable's width."""
    width = variable.shape[-1]
    try:
        encoded = texts.astype(f"S{width}")
    except UnicodeEncodeError:
        whole = (text.encode(errors="replace")[:width].decode(errors="ignore").encode() for text in texts.flat)
        encoded = np.fromiter(whole, f"S{width}").reshape(texts.shape)
    variable[box] = encoded[..., None].view("S1")
