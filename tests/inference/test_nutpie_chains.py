import numpy as np
import pytest

from study.inference.chains.nutpie import (
    CAREFUL,
    CHAINS,
    NutsSettings,
    Trace,
    converge,
    python_model,
    run_nutpie,
)
from study.inference.chains.verdict import verdict

SOUND = {"rhat": 1.0, "error": 0.5, "divergences": 0, "ess": 1000}


def attempts(*faults):
    """The answer and each run's (care, length), where the chains have these faults in turn. Run k draws only k."""
    runs, seeds, records = [], set(), iter([*(SOUND | fault for fault in faults), SOUND])

    def run(care, length, seed):
        runs.append((CAREFUL.index(care), length))
        seeds.add(seed)
        return Trace(np.full((1, CHAINS, length), len(runs)), 0)

    answer = converge(
        "pymc", run, lambda draws, _: verdict("pymc", draws, next(records), 1000, CHAINS), CAREFUL, 1000, 1
    )
    assert len(seeds) == len(runs)
    return answer, runs


@pytest.mark.parametrize(("fault", "growth"), [({"error": 1.5}, 2.25), ({"rhat": 1.02}, 2), ({"ess": 200}, 2)])
def test_short_chains_are_kept_and_lengthened(fault, growth):
    answer, ((care, first), (next_care, added)) = attempts(fault)
    assert care == next_care == 0
    assert first + added >= growth * first
    assert (answer.draws.reshape(CHAINS, -1) == np.repeat([1, 2], [first, added])).all()


@pytest.mark.parametrize("fault", [{"rhat": 1.2}, {"divergences": 9, "rhat": 1.02}, {"error": 9}, {"error": np.nan}])
def test_unsound_chains_are_dropped_and_run_with_more_care(fault):
    answer, runs = attempts(fault)
    assert [care for care, _ in runs] == [0, 1]
    assert (answer.draws == 2).all()


@pytest.mark.parametrize("fault", [{"rhat": np.nan}, {"rhat": 1.011}, {"error": 1.01}])
def test_chains_that_never_pass_are_a_failed_fit(fault):
    answer, runs = attempts(*[fault] * 99)
    assert runs[-1][0] == len(CAREFUL) - 1
    assert answer.draws is None


def test_a_trace_leaves_out_the_warm_up_and_counts_divergences():
    def half_normal(z):
        return (-z @ z / 2 if z[0] > 0 else -np.inf), -z

    model = python_model(half_normal, lambda z: np.array([z[0], z[1], 7.0]), np.array([2.0, 300.0]))
    draws, divergences = run_nutpie(model, NutsSettings(200, 0.8, 1, 1), 64, 1)
    assert draws.shape == (3, CHAINS, 64)
    assert draws[0].min() > 0
    assert abs(draws[1]).max() < 5
    assert (draws[2] == 7).all()
    assert 0 < divergences <= CHAINS * 64


def test_a_density_that_is_nowhere_finite_is_a_failed_fit():
    model = python_model(lambda z: (-np.inf, z), np.copy, np.zeros(1))
    answer = converge("nuts", lambda *given: run_nutpie(model, *given), None, CAREFUL[:1], 1000, 1)
    assert "no point to start from" in answer.reason
