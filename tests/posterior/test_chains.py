import numpy as np
import pytest

from study.posterior.draws import convergence, effective_size, rhat


@pytest.mark.parametrize("odd_chain", [lambda x: x, lambda x: x + 1, lambda x: 3 * x], ids=["same", "moved", "wider"])
@pytest.mark.parametrize("decimals", [0, 9])
def test_convergence_is_the_worst_of_arviz_diagnostics(odd_chain, decimals):
    noise = np.random.default_rng(1).standard_t(3, (3, 4, 201))
    chains = noise[..., 1:] + noise[..., :-1]
    chains[1, 2] = odd_chain(chains[1, 2])
    chains = chains.round(decimals)
    assert convergence(chains) == pytest.approx((max(map(rhat, chains)), min(map(effective_size, chains))), rel=1e-12)


@pytest.mark.parametrize("fault", [np.nan, np.inf])
def test_a_draw_that_is_no_number_gives_no_diagnostics(fault):
    chains = np.random.default_rng(1).normal(size=(2, 4, 50))
    chains[1, 0, 7] = fault
    assert np.isnan(convergence(chains)).all()
