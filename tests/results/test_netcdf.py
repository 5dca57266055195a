import numpy as np
import pytest

from study.results.netcdf import slabs


@pytest.mark.parametrize("shape", [(), (5,), (2, 3), (3, 1, 4), (2, 3, 7)])
@pytest.mark.parametrize("most", [0, 1, 2, 3, 5, 8, 100])
def test_slabs_tile_an_array_in_order(shape, most):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape)
    found = list(slabs(shape, most))
    for slab in found:
        assert array[slab.box].ravel().tolist() == list(slab.flat)
        assert len(slab.flat) <= max(1, most)
    assert [i for slab in found for i in slab.flat] == array.ravel().tolist()
