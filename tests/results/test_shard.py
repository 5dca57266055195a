import numpy as np
import pytest

from study.results.store.folder import Folder
from study.results.store.index import Index
from study.results.store.shard import FITS, Piece, read_pieces


@pytest.fixture
def folder(tmp_path):
    folder = Folder(tmp_path)
    with folder.locked():
        yield folder


def answers(span, value, timeout=None):
    status = ["failed" if timeout else "ok"] * len(span)
    return Piece.of(span, {FITS: {"status": status}, "key": {"estimate": np.full(len(span), value)}}, timeout)


def test_columns_come_back_bit_for_bit(folder):
    numbers = np.random.default_rng(1).normal(size=(4, 3))
    numbers[0] = np.nan, np.inf, -0.0
    columns = {
        "numbers": numbers,
        "zeros": np.array([0.0, -0.0, 0.0, 0.0]),
        "missing": np.full((4, 2), np.nan),
        "text": np.array(["", "Größe\n", "\0", "\ud800"], object),
        "word": np.full(4, "ok", object),
    }
    folder.add([answers(range(3), 1.0), Piece.of(range(5, 9), {"key": columns})])
    piece = list(folder.pieces())[1]
    assert piece.replicates == range(5, 9)
    for name in ("numbers", "zeros", "missing"):
        assert piece.read("key", name).T.tobytes() == columns[name].tobytes()
    for name in ("text", "word"):
        assert piece.read("key", name)[0].tolist() == columns[name].tolist()
    assert piece.read("key", "numbers", range(1, 3)).tobytes() == numbers.T[1:].tobytes()


def test_any_changed_byte_and_any_truncation_is_found(folder):
    folder.add([Piece.of(range(3), {"key": {"estimate": np.arange(3.0)}})])
    [path] = folder.shards()
    sound = path.read_bytes()
    for at in range(len(sound)):
        for damaged in (sound[:at], sound[:at] + bytes([sound[at] ^ 1]) + sound[at + 1 :]):
            path.write_bytes(damaged)
            assert read_pieces(path) is None


def test_overlapping_pieces_give_each_replicate_once():
    index = Index([answers(range(4, 9), 2.0), answers(range(6), 1.0), answers(range(1, 3), 3.0)])
    estimate = np.full((1, 8), np.nan)
    index.fill("key", range(2, 10), range(1), {"estimate": estimate})
    np.testing.assert_array_equal(estimate[0], [1, 1, 1, 1, 2, 2, 2, np.nan])
    assert index.missing("key", range(12)) == [range(9, 12)]


@pytest.mark.parametrize(("timeout", "stands"), [(1, True), (2, True), (3, False), (None, False)])
def test_a_stopped_fit_stands_only_until_more_time_is_allowed(timeout, stands):
    index = Index([answers(range(1), np.nan, timeout=2)], timeout)
    assert index.missing("key", range(1)) == ([] if stands else [range(1)])


def test_a_stopped_fit_gives_way_to_one_that_finished():
    index = Index([answers(range(1), np.nan, 2), answers(range(1, 2), np.nan, 2), answers(range(1), 1.0)], 2)
    tried, ok = index.outcomes("key", range(3))
    assert (tried.tolist(), ok.tolist()) == ([True, True, False], [True, False, False])
