"""Two replicates never share random numbers, and a replicate gets the same ones wherever it is computed."""

import multiprocessing
import pickle
import random
import time
from multiprocessing.pool import ThreadPool

import cloudpickle
import numpy as np
import pytest
from scipy import stats

import study
from study.errors import StudyError
from study.plan.plan import bind
from tests.plan.studies import LINE, edited

HEAD = "import functools, os, random\nimport numpy as np\nfrom scipy import stats\n"
USES = """
def method(data):
    return {"slope": {"estimate": draw()}}

def variable(X):
    return X + draw()

def rows(n):
    return {"X": np.arange(n), "Y": np.arange(n) + draw()}
"""
GENERATORS = {
    "at the top": "G = np.random.default_rng(3)\ndraw = lambda: G.normal()",
    "legacy": "G = np.random.RandomState(3)\ndraw = lambda: G.normal()",
    "Python's": "draw = random.Random(3).random",
    "global": "np.random.seed(3); random.seed(3)\ndraw = lambda: np.random.normal() + random.random()",
    "in a default": "def draw(source=np.random.Generator(np.random.SFC64(3))): return source.random()",
    "in a class": "class C:\n  held = {'g': [np.random.default_rng(3)]}\ndraw = lambda: C.held['g'][0].random()",
    "in a library": "D = stats.norm()\nD.random_state = 3\ndraw = lambda: D.rvs()",
    "cached": "get = functools.cache(lambda: np.random.default_rng(3))\ndraw = lambda: get().random()",
    "imported late": "def draw():\n  import beside\n  return beside.G.random()",
    "spawned": "S = np.random.SeedSequence(3)\ndraw = lambda: np.random.default_rng(S.spawn(1)[0]).random()",
    "unseeded": "draw = lambda: np.random.default_rng().random()",
    "unseeded legacy": "draw = lambda: np.random.RandomState().normal()",
    "unseeded at the top": "SHIFT = np.random.default_rng().random()\ndraw = lambda: SHIFT + np.random.random()",
    "beside a fixed design": "draw = lambda: np.random.default_rng(3).random() + np.random.random()",
}
SEEDS = [
    "np.random.default_rng(8).random()",
    "np.random.Generator(np.random.Philox(8)).random()",
    "np.random.RandomState(8).normal()",
    "random.Random(8).random()",
    "np.random.seed(8) or np.random.normal()",
    "random.seed(8) or random.random()",
]


def spec_of(tmp_path, code, use):
    (tmp_path / "beside.py").write_text("import numpy as np\nG = np.random.default_rng(3)")
    (tmp_path / "mine.py").write_text(HEAD + code + USES)
    function = f"{tmp_path}/mine.py:{use}"
    if use == "method":
        return edited(LINE, methods={"mine": {"function": function}})
    spec = edited(LINE, methods={"mine": {"formula": "Y ~ 1", "engine": "mle"}})
    spec["estimands"] = {"slope": {"coefficient": "Intercept", "truth": 0}}
    if use == "rows":
        return edited(spec, process=function, variables=None)
    return edited(spec, variables={"X": "normal(0, 0)", "Y": function})


def estimates(plan, replicates, cell=0):
    return plan.compute(plan.cells[cell], ["mine"], replicates)["mine"].estimates["slope"]["estimate"][:, 0].tolist()


@pytest.mark.parametrize("use", ["method", "rows"])
@pytest.mark.parametrize("name", GENERATORS)
def test_every_generator_follows_the_replicate(tmp_path, name, use):
    spec = spec_of(tmp_path, GENERATORS[name], use)
    together = estimates(bind(spec), [0, 1, 2])
    assert np.unique(together).size == 3
    assert estimates(bind(spec), [2]) == together[2:]  # from a fresh load, as in another worker


@pytest.mark.parametrize("use", ["method", "variable", "rows"])
@pytest.mark.parametrize("seeded", SEEDS)
def test_a_function_that_seeds_itself_is_refused_with_the_remedy(tmp_path, seeded, use):
    place = {"method": "methods.mine", "variable": "variables.Y", "rows": "process"}[use]
    with pytest.raises(StudyError, match=f"{place}: the function seeds a generator itself.*`rng`"):
        estimates(bind(spec_of(tmp_path, f"draw = lambda: {seeded}", use)), [0, 1])


@pytest.mark.parametrize("use", ["variable", "process"])
def test_a_seed_is_seen_in_whichever_cell_sets_it(tmp_path, use):
    def draw(n, shape, rng):
        values = rng.normal(size=n) if shape == "normal" else stats.skewnorm.rvs(4, size=n, random_state=1)
        return values if use == "variable" else {"X": np.arange(n), "Y": values}

    spec = edited(LINE, variables__Y=draw) if use == "variable" else edited(LINE, process=draw, variables=None)
    with pytest.raises(StudyError, match="seeds a generator itself"):
        study.check(edited(spec, grid={"n": [20], "shape": ["normal", "skewed"]}))


def unseeded(_):
    return np.random.default_rng().random()


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("pool", [multiprocessing.get_context("fork").Pool, ThreadPool])
def test_the_processes_and_threads_that_a_method_starts_share_no_numbers(pool):
    def mine(data):
        found = set()
        for _ in range(3):
            with pool(1) as workers:
                found.update(workers.map(unseeded, [0]))
        return {"slope": {"estimate": len(found)}}

    assert estimates(bind(edited(LINE, methods={"mine": {"function": mine}})), [0]) == [3]
    assert unseeded(0) != unseeded(0)


def test_a_seed_that_is_passed_to_a_library_is_a_part_of_a_method_but_not_of_a_process(tmp_path):
    code = "draw = lambda: stats.uniform.rvs(random_state=8)"
    assert estimates(bind(spec_of(tmp_path, code, "method")), [0, 1]) == [np.random.RandomState(8).uniform()] * 2
    with pytest.raises(StudyError, match="seeds a generator itself"):
        bind(spec_of(tmp_path, code, "variable"))


@pytest.mark.parametrize("use", ["variable", "rows"])
@pytest.mark.parametrize("code", ["draw = lambda: random.SystemRandom().random()", "draw = iter(range(999)).__next__"])
def test_rows_that_would_differ_between_methods_are_refused(tmp_path, code, use):
    with pytest.raises(StudyError, match=r"would not see the same rows.*`rng`"):
        bind(spec_of(tmp_path, code, use))


def test_fixed_rows_are_refused_unless_the_methods_are_random(tmp_path):
    spec = spec_of(tmp_path, "draw = lambda: 1", "rows")
    for use in (study.check, lambda spec: study.run(spec, tmp_path / "out")):
        with pytest.raises(StudyError, match="process: every replicate has the same rows"):
            use(spec)
    spec["methods"] = {"mine": {"function": lambda data, rng: {"slope": {"estimate": rng.choice(data.Y, 9).mean()}}}}
    assert np.ptp(estimates(study.check(spec).plan, [0, 1, 2])) > 0


def test_a_rare_event_is_not_taken_for_fixed_rows(tmp_path):
    spec = spec_of(tmp_path, "draw = lambda: random.random() < 1e-9", "rows")
    assert np.ptp(estimates(study.check(spec).plan, [0, 1])) == 0


def test_generators_among_the_options_differ_from_each_other_and_between_cells():
    def mine(data, first, second):
        return {"slope": {"estimate": first.random() - second.random()}}

    options = {"first": np.random.default_rng(1), "second": np.random.default_rng(1)}
    plan = bind(edited(LINE, grid__n=[5, 6], methods={"mine": {"function": mine, "options": options}}))
    found = estimates(plan, [0, 1]) + estimates(plan, [0, 1], cell=1)
    assert np.unique([0, *found]).size == 5
    assert estimates(pickle.loads(cloudpickle.dumps(plan)), [1]) == found[1:2]


def test_a_notebooks_function_draws_the_same_numbers_once_it_is_sent_to_a_worker():
    names = {"__name__": "__main__"}
    cell = "from random import gauss\nD = stats.t(3)\ng = functools.cache(lambda: np.random.default_rng(1))\n"
    exec(f"{HEAD}{cell}draw = lambda: D.rvs() + gauss() + g().random(){USES}", names)
    plan = bind(edited(LINE, methods={"mine": {"function": names["method"]}}))
    sent = pickle.loads(cloudpickle.dumps(plan))
    assert estimates(sent, [0, 1]) == estimates(plan, [0, 1])


def test_a_notebooks_own_generators_are_left_as_they_were():
    source = np.random.default_rng(4)
    states = np.random.get_state()[1].copy(), random.getstate()
    plan = bind(edited(LINE, variables__Y=lambda X: X + source.normal(size=X.size)))
    assert plan.simulate(plan.cells[0], 0).equals(plan.simulate(plan.cells[0], 0))
    assert source.random() == np.random.default_rng(4).random()
    assert np.array_equal(np.random.get_state()[1], states[0])
    assert random.getstate() == states[1]


def test_plans_on_several_threads_keep_their_own_numbers():
    def mine(data):
        first = np.random.normal()
        time.sleep(0.001)  # Another thread would seed the generator now.
        return {"slope": {"estimate": first + np.random.normal()}}

    plans = [bind(edited(LINE, seed=seed, methods={"mine": {"function": mine}})) for seed in (1, 2)]
    alone = [estimates(plan, range(20)) for plan in plans]
    with ThreadPool(2) as pool:
        assert pool.map(lambda plan: estimates(plan, range(20)), plans) == alone


def test_threads_can_load_one_file_at_once(tmp_path):
    def keyed(delay):
        time.sleep(delay)
        plan = bind(edited(LINE, methods={"mine": {"function": f"{tmp_path / 'slow.py'}:mine"}}))
        return plan.inputs.fingerprints

    (tmp_path / "slow.py").write_text("import time\ntime.sleep(0.1)\ndef mine(data): return {}\n")
    alone = keyed(0)
    with ThreadPool(2) as pool:
        assert pool.map(keyed, [0, 0.05]) == [alone, alone]
