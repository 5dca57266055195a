import numpy as np
from numba import njit
from scipy import stats

from study.digest import digest
from study.streams import fill_uniform, philox, stream_key


def uniforms(size, key=1, replicate=0, lane=0, start=0):
    out = np.empty(size)
    fill_uniform(out, key, replicate, lane, start)
    return out


def test_philox_gives_the_published_vector():
    zero = np.uint64(0)
    assert njit(lambda z: philox(z, z, z, z, z, z))(zero) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)


def test_a_number_depends_on_its_position_alone():
    np.testing.assert_array_equal(uniforms(1001)[200:277], uniforms(77, start=200))


def test_streams_are_uniform_and_unrelated():
    size = 100_000
    streams = np.array([uniforms(size), uniforms(size, key=2), uniforms(size, replicate=1), uniforms(size, lane=1)])
    assert stats.kstest(streams.ravel(), "uniform").pvalue > 1e-4
    assert np.abs(np.corrcoef(streams) - np.eye(4)).max() < 4.5 / np.sqrt(size)


def test_keys_ignore_spelling_but_not_values():
    assert digest({"a": 1, "b": [2.0]}) == digest({"b": np.array([2]), "a": 1.0})
    assert stream_key(1, "T") != stream_key(2, "T") != stream_key(2, "C")
