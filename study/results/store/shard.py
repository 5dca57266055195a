"""A shard: an immutable file of pieces, named after the checksum of its bytes.

A piece is one method's answers for consecutive replicates. It has a part for each estimand, under the key of all that
its numbers depend on, and one for the fits' records. A part has named columns of shape (rows, replicates).

The file is the length of a header in 8 bytes, that header in JSON, and then the columns one after another: numbers as
little-endian doubles, row by row, and text as a compressed JSON list. A column with one value is in the header alone.
"""

import json
import math
import secrets
import time
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from study.files import open_shared

FITS = "fits"  # the key of the part that holds the fits' records
SUFFIX = ".shard"
SHARD_BYTES = 32 << 20  # of pieces, after which a shard is written
_DOUBLE = np.dtype("<f8")


class Column(NamedTuple):
    """Where a column lies within its piece. `rows` is 0 for text, and `size` is 0 where `value` is its only value."""

    rows: int
    offset: int
    size: int
    value: float | str | None

    @property
    def is_blank(self) -> bool:
        return self.value == "" or (isinstance(self.value, float) and math.isnan(self.value))


@dataclass(frozen=True, slots=True, eq=False)
class Piece:
    """One method's answers for some replicates. `source` is its bytes, or the shard that has them from `offset` on.

    `timeout` is set for a fit that was stopped after so many seconds: it does not stand once more time is allowed.
    """

    replicates: range
    parts: Mapping[str, Mapping[str, Column]]
    source: bytes | Path
    offset: int = 0
    timeout: float | None = None

    @classmethod
    def of(cls, replicates: range, parts: Mapping[str, Mapping[str, Any]], timeout: float | None = None) -> "Piece":
        """A piece in memory, from arrays of shape (replicates,) or (replicates, rows)."""
        layout: dict[str, dict[str, Column]] = {key: {} for key in parts}
        chunks, offset = [], 0
        for key, columns in parts.items():
            for name, values in columns.items():
                rows, chunk, value = _encode(np.asarray(values))
                layout[key][name] = Column(rows, offset, len(chunk), value)
                chunks.append(chunk)
                offset += len(chunk)
        return cls(replicates, layout, b"".join(chunks), timeout=timeout)

    @property
    def size(self) -> int:
        return sum(column.size for columns in self.parts.values() for column in columns.values())

    def read(self, key: str, name: str, rows: range | None = None) -> np.ndarray:
        """A column as (rows, replicates). Text has one row, of objects."""
        column, count = self.parts[key][name], len(self.replicates)
        rows = range(column.rows or 1) if rows is None else rows
        if not column.size:
            return np.broadcast_to(np.array(column.value, float if column.rows else object), (len(rows), count))
        if not column.rows:
            return np.array([json.loads(zlib.decompress(self._bytes(column.offset, column.size)))], object)
        stride = count * _DOUBLE.itemsize
        chunk = self._bytes(column.offset + rows.start * stride, len(rows) * stride)
        return np.frombuffer(chunk, _DOUBLE).reshape(len(rows), count)

    def only(self, keys: Mapping[str, str], replicates: range | None = None) -> "Piece":
        """A copy in memory with just these parts, each under the key that it is mapped to, and these replicates."""
        replicates = self.replicates if replicates is None else replicates
        if replicates == self.replicates and keys.keys() == self.parts.keys():
            parts = {keys[key]: columns for key, columns in self.parts.items()}
            return replace(self, parts=parts, source=self._bytes(0, self.size), offset=0)
        taken = slice(replicates.start - self.replicates.start, replicates.stop - self.replicates.start)
        values = {keys[key]: {name: self.read(key, name).T[taken] for name in self.parts[key]} for key in keys}
        return Piece.of(replicates, values, self.timeout)

    def _bytes(self, offset: int, size: int) -> bytes:
        if isinstance(self.source, bytes):
            return self.source[offset : offset + size]
        with open_shared(self.source) as file:
            file.seek(self.offset + offset)
            return file.read(size)


def _encode(values: np.ndarray) -> tuple[int, bytes, float | str | None]:
    if values.dtype.kind in "OU":
        texts = values.ravel().tolist()
        if texts.count(texts[0]) == len(texts):
            return 0, b"", texts[0]
        return 0, zlib.compress(json.dumps(texts).encode(), 1), None
    numbers = np.ascontiguousarray(values.reshape(len(values), -1).T, _DOUBLE)
    bits = numbers.view(np.int64).ravel()
    if bits[0] == bits[-1] and (bits == bits[0]).all():
        return len(numbers), b"", float(numbers[0, 0])
    return len(numbers), numbers.tobytes(), None


def assemble(pieces: Sequence[Piece], folder: Path) -> tuple[Path, list[bytes], list[Piece]]:
    """The path and bytes of a new shard of pieces that are in memory, and those pieces as they will lie in it."""
    entries = [[piece.replicates.start, piece.replicates.stop, piece.timeout, piece.parts] for piece in pieces]
    header = json.dumps(entries, separators=(",", ":")).encode()
    chunks = [len(header).to_bytes(8, "little"), header, *(p.source for p in pieces if isinstance(p.source, bytes))]
    path = folder / f"{time.time_ns():x}-{secrets.token_hex(4)}-{checksum(chunks)}{SUFFIX}"
    return path, chunks, list(_placed(pieces, path, 8 + len(header)))


def read_pieces(path: Path) -> list[Piece] | None:
    """A shard's pieces, or None if it is damaged."""
    with open_shared(path) as file:
        if not path.name.endswith(f"-{file_checksum(file)}{SUFFIX}") or not file.tell():
            return None
        file.seek(0)
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        body = file.tell()
    pieces = []
    for start, stop, timeout, stored in entries:
        parts = {key: {name: Column(*column) for name, column in part.items()} for key, part in stored.items()}
        pieces.append(Piece(range(start, stop), parts, path, timeout=timeout))
    return list(_placed(pieces, path, body))


def _placed(pieces: Iterable[Piece], path: Path, offset: int) -> Iterator[Piece]:
    for piece in pieces:
        yield replace(piece, source=path, offset=offset)
        offset += piece.size


def checksum(chunks: Iterable[bytes]) -> str:
    value = 0
    for chunk in chunks:
        value = zlib.crc32(chunk, value)
    return f"{value:08x}"


def file_checksum(file: IO[bytes]) -> str:
    file.seek(0)
    return checksum(iter(lambda: file.read(1 << 20), b""))
