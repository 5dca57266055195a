"""Named, counter-based random streams: Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011).

A stream is a 64-bit key, made from the seed and any names. Its numbers are addressed by replicate, lane and
position, so nothing is opened or advanced, and no number depends on what else was drawn or in which order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from study.digest import digest
from study.jit import inline, kernel
from study.jit.special import as_float


def stream_key(*parts: Any) -> int:
    """The key of the stream that `parts` name, such as (seed, "variable", "T"). It fits a signed 64-bit integer."""
    return int(digest(*parts)[:16], 16) >> 1


def generator(key: int, replicate: int) -> np.random.Generator:
    """A NumPy generator for code outside kernels. Opening one takes about 10 µs."""
    return np.random.default_rng([key, replicate])


@inline
def philox(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any) -> tuple[Any, Any, Any, Any]:
    """Four 32-bit words from a counter and a key of such words, all held in uint64."""
    low, half = np.uint64(0xFFFFFFFF), np.uint64(32)
    for _ in range(10):
        a, b = np.uint64(0xD2511F53) * (c0 & low), np.uint64(0xCD9E8D57) * (c2 & low)
        c0, c1, c2, c3 = (b >> half) ^ c1 ^ k0, b, (a >> half) ^ c3 ^ k1, a
        k0, k1 = k0 + np.uint64(0x9E3779B9), k1 + np.uint64(0xBB67AE85)
    return c0 & low, c1 & low, c2 & low, c3 & low


@inline
def _unit(high: Any, low: Any) -> float:
    """51 random bits as the midpoint of their interval, so that neither 0 nor 1 can come out."""
    return as_float(np.int64((high << np.uint64(20)) ^ low) | 0x3FF0000000000001) - 1


@inline
def uniform_pair(key: int, replicate: int, lane: int, counter: int) -> tuple[float, float]:
    """The uniforms at positions 2 counter and 2 counter + 1. Replicate and lane each take 32 bits."""
    at, whole, half = np.uint64(counter), np.uint64(key), np.uint64(32)
    a, b, c, d = philox(at, at >> half, np.uint64(lane), np.uint64(replicate), whole, whole >> half)
    return _unit(a, b), _unit(c, d)


@kernel
def fill_uniform(out: NDArray[np.float64], key: int, replicate: int, lane: int, start: int) -> None:
    """Write the stream's uniforms in (0, 1), from the even position `start` on."""
    pairs = out.size // 2
    for i in range(pairs):
        out[2 * i], out[2 * i + 1] = uniform_pair(key, replicate, lane, start // 2 + i)
    if out.size % 2:
        out[-1] = uniform_pair(key, replicate, lane, start // 2 + pairs)[0]
