"""What a user's function made is reused only while the function still gives it.

The functions here read their settings from the environment as they run, so no key can tell when those change.
"""

import logging
import os
from collections import Counter

import numpy as np
import pytest

import study
from study.parallel.workers import Work
from study.plan.plan import bind
from study.runner import fill
from study.runner.outcomes import difference
from study.runner.probes import varied_cells
from tests.plan.studies import LINE, edited
from tests.runner.studies import assert_same


def setting(name, default=0.0):
    return float(os.environ.get(f"TEST_{name}", default))


def mean(data, n):
    with open(os.environ["TEST_CALLS"], "a") as calls:
        print("mean", file=calls)
    if data.Y.iloc[0] > setting("LIMIT", np.inf):
        raise ValueError("too large")
    noise = setting("NOISE") * (int.from_bytes(os.urandom(4)) / 2**32 - 0.5)
    return {"level": {"estimate": data.Y.mean() + setting("SHIFT") * (n >= setting("FROM")) + noise, "sd": 0.3}}


def outcome(X, rng):
    return rng.normal(X) + setting("EFFECT") + setting("FAR") * (X > 20)


SPEC = {
    "replications": 8,
    "variables": {"X": "normal(0, 1)", "Y": "normal(X, 1)"},
    "grid": {"n": [6, 9]},
    "methods": {"mine": {"function": mean}, "ols": {"formula": "Y ~ X", "engine": "mle"}},
    "estimands": {"level": {"mean": "Y"}},
}
OF_FUNCTION = edited(SPEC, variables__Y=outcome, methods__mine=None)


class Bench:
    """Runs a spec in one folder, with settings in the environment. `calls` counts the last run's fits by `mean`."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        self.out = folder / "out"
        monkeypatch.setenv("TEST_CALLS", str(folder / "calls"))

    def __call__(self, spec=SPEC, out="out", run=study.run, options=None, **settings):
        (self.folder / "calls").write_text("")
        with self.monkeypatch.context() as patch:
            for name, value in settings.items():
                patch.setenv(f"TEST_{name}", str(value))
            return run(spec, out=self.folder / out, jobs=1, **options or {})

    @property
    def calls(self):
        return len((self.folder / "calls").read_text().split())


@pytest.fixture
def bench(tmp_path, monkeypatch, caplog):
    """Its fits are made in this process, since starting a worker would take most of each run's time."""
    caplog.set_level(logging.INFO, "study")
    monkeypatch.setattr(fill, "Work", lambda function, plan, guarded, timeout: Work(function, plan))
    return Bench(tmp_path, monkeypatch)


def estimates(results, method="mine"):
    return results.replicates["level"].estimate.sel(method=method).values


def truths(results):
    return results.replicates["level"].truth.values


def test_a_changed_method_is_computed_anew_and_going_back_fits_nothing(bench, caplog):
    first = bench()
    changed = bench(SHIFT=2)
    np.testing.assert_allclose(estimates(changed), estimates(first) + 2)
    assert "methods.mine: in replicate 0 at selection = random, n = 6, 'estimate' of level was" in caplog.text
    assert "Made 16 fits and reused 16." in caplog.text
    assert "--run 1" in caplog.text
    assert_same(study.load(bench.out, run=1), first)
    assert_same(bench(), first)
    assert "All 32 fits were stored" in caplog.text


def test_a_replay_says_when_it_is_not_the_runs_fit(bench, caplog, monkeypatch):
    study.replay(bench(), 3, n=9)
    assert "not the run's fit" not in caplog.text
    monkeypatch.setenv("TEST_SHIFT", "2")
    study.replay(bench.out, 3, n=9)
    assert "This is not the run's fit: the estimate of level was" in caplog.text


def test_five_fits_check_many_cells_and_see_a_change_at_one_level(bench):
    spec = edited(SPEC, replications=2, variables__Y="normal(b*X, 1)", grid={"n": [5, 6, 7, 8], "b": [0, 1, 2]})
    first = bench(spec)
    bench(spec)
    assert bench.calls == 5
    np.testing.assert_allclose((estimates(bench(spec, SHIFT=1, FROM=8)) - estimates(first))[0, :, 0, 0], [0, 0, 0, 1])


def test_the_checked_cells_take_in_every_level():
    cells = bind(edited(LINE, grid={"n": [5, 6, 7, 8, 9], "b": [0, 1, 2, 3]})).cells
    chosen = Counter(level for index in varied_cells(cells, 5) for level in cells[index].coords.items())
    assert len(chosen) == 1 + 5 + 4


def test_a_run_that_is_stopped_while_it_recomputes_never_mixes_old_and_new(bench, monkeypatch):
    first, take_in = bench(), fill._take_in

    def stop_soon(task, *rest):
        if task.replicates.start > 0:
            raise KeyboardInterrupt
        return take_in(task, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(fill, "_take_in", stop_soon)
        with pytest.raises(KeyboardInterrupt):
            bench(SHIFT=2)
    shifts = estimates(study.load(bench.out)) - estimates(first)
    assert 0 < np.isnan(shifts).sum() < shifts.size
    np.testing.assert_allclose(shifts[~np.isnan(shifts)], 2)
    extended = bench(options={"replications": 10}, SHIFT=2)
    np.testing.assert_allclose(estimates(extended)[..., :8], estimates(first) + 2)
    assert bench.calls <= 20 - 2 + 5


@pytest.mark.parametrize("shift", [0, 2])
def test_runs_with_no_cell_in_common_are_joined_only_if_both_repeat(bench, shift):
    early = bench(edited(SPEC, grid__n=[6]), SHIFT=shift)
    bench(edited(SPEC, grid__n=[9]))
    both = bench()
    assert (bench.calls <= 10) == (shift == 0)
    np.testing.assert_allclose(estimates(both)[:, :1], estimates(early) - shift)
    bench()
    assert bench.calls == 5


def test_a_method_that_never_repeats_resumes_but_a_large_change_shows(bench, caplog):
    first = bench(NOISE=0.01)
    extended = bench(options={"replications": 9}, NOISE=0.01)
    assert bench.calls <= 2 + 5
    np.testing.assert_array_equal(estimates(extended)[..., :8], estimates(first))
    assert "gives other numbers each time" in caplog.text
    np.testing.assert_allclose(estimates(bench(NOISE=0.01, SHIFT=1)), estimates(first) + 1, atol=0.01)


def test_noise_is_told_from_a_change():
    """The chance of a false alarm is about 1 in 20,000, so 2 in 1,000 would have a chance of 0.001."""
    rng = np.random.default_rng(0)

    def outcomes(count, estimate=0.0):
        limits = rng.normal(size=count)
        return [{"e": np.array([[estimate], [1], [x], [x + 4], [np.nan], [np.nan]])} for x in limits]

    assert sum(difference(outcomes(1)[0], outcomes(5)) is not None for _ in range(1000)) < 2
    assert difference(outcomes(1)[0], outcomes(5, 0.001)) == "'estimate' of e was 0, and is now 0.001"
    assert difference(outcomes(1)[0], outcomes(5, 1e-9)) is None


def test_failures_are_made_again_once_their_cause_is_gone(bench, caplog):
    failing = bench(LIMIT=0.5)
    failed = failing.failures()["count"].sum()
    assert 2 < failed < 12
    assert_same(bench(LIMIT=0.5), failing)
    assert bench.calls <= 5
    mended = bench()
    assert mended.failures().empty
    assert bench.calls <= failed + 9
    assert "the fit failed, and now succeeds" in caplog.text
    assert np.nanmax(abs(estimates(mended) - estimates(failing))) == 0


def test_a_changed_variable_renews_the_fits_and_truths_that_read_it_and_no_other(bench, caplog):
    spec = edited(OF_FUNCTION, methods__other={"formula": "X ~ 1", "engine": "mle"}, estimands__x={"mean": "X"})
    first, changed = bench(spec), bench(spec, EFFECT=3)
    np.testing.assert_allclose(estimates(changed, "ols"), estimates(first, "ols") + 3, atol=1e-6)
    np.testing.assert_allclose(truths(changed), truths(first) + 3)
    assert "variables.Y: the function no longer gives the values" in caplog.text
    assert "Made 16 fits and reused 16." in caplog.text
    study.clean(bench.out)
    bench(spec, EFFECT=3)
    assert "Fitted nothing: all 32 fits were stored." in caplog.text


def test_a_change_that_only_an_intervention_reaches_renews_the_truth(bench):
    spec = edited(OF_FUNCTION, estimands__level__at={"X": [0, 30]})
    np.testing.assert_allclose((truths(bench(spec, FAR=1)) - truths(bench(spec)))[0], [[0, 1]] * 2, atol=1e-9)


def test_a_rare_change_in_a_process_function_shows(bench):
    def rows(n, rng):
        return {"X": rng.normal(size=n), "Y": 1.0 * (rng.random(n) < 0.01 + setting("EFFECT"))}

    spec = edited(OF_FUNCTION, variables=None, process=rows, grid__n=[500])
    assert truths(bench(spec, EFFECT=0.002)).item() - truths(bench(spec)).item() == pytest.approx(0.002, abs=3e-4)


@pytest.mark.parametrize("population", [{}, {"size": 200}])
def test_a_truth_by_a_users_method_follows_it_and_costs_no_further_fit(bench, population):
    over = "population" if population else "process"
    spec = edited(
        SPEC, population=population, estimands__level={"mean": "Y", "truth": {"method": "mine"}, "over": over}
    )
    first, changed = bench(spec), bench(spec, SHIFT=2)
    np.testing.assert_allclose(truths(changed), truths(first) + 2)
    np.testing.assert_allclose(changed.summary["level"].bias - first.summary["level"].bias, [[[0, -2]] * 2], atol=1e-9)
    bench(spec, SHIFT=2)
    assert bench.calls == 5


@pytest.mark.parametrize(("spec", "change"), [(SPEC, {"SHIFT": 2}), (OF_FUNCTION, {"EFFECT": 2})])
def test_parts_are_merged_only_if_their_functions_behaved_alike(bench, caplog, spec, change):
    def part(number, **settings):
        return bench(spec, f"part{number}", options={"part": (number, 2)}, **settings).folder

    parts = [part(1), part(2, **change)]
    with pytest.raises(study.StudyError, match=r"did not behave in .*part2 as in .*part1"):
        study.merge(parts, bench.out)
    study.merge(parts[0], bench.out)
    assert (study.merge(parts[1], bench.out).summary["level"].n_ok.isel(method=0) == 4).all()
    assert "kept apart" in caplog.text
    assert_same(study.merge(part(1, **change), bench.out), bench(spec, "whole", **change))


def test_parts_of_a_method_that_never_repeats_are_merged(bench):
    parts = [bench(out=f"part{i}", options={"part": (i, 2)}, NOISE=1).folder for i in (1, 2)]
    assert study.merge(parts, bench.out).progress == (32, 32)


def test_two_methods_that_no_hash_tells_apart_keep_their_own_results(bench, monkeypatch):
    def scaled(data, factor):
        return {"level": {"estimate": factor}}

    monkeypatch.setattr("study.plan.inputs.fingerprint", lambda value: "the same")
    spec = edited(SPEC, methods={name: {"function": scaled, "options": {"factor": len(name)}} for name in ("a", "bb")})
    for _ in range(2):
        assert bench(spec).summary["level"].mean_estimate.sel(n=6).values.tolist() == [[1, 2]]


def test_a_search_starts_anew_after_a_change_that_the_specs_own_cell_does_not_show(bench):
    def scaled(data, d):
        return {"level": {"estimate": mean(data, 6)["level"]["estimate"] + d * setting("SLOPE")}}

    spec = edited(SPEC, variables={"Y": "normal(d, 0.01)"}, parameters={"d": 0}, grid={"n": [6]})
    spec["methods"] = {"mine": {"function": scaled}}
    options = {"vary": "d", "between": (0, 2), "mean_estimate": 1.0, "tolerance": 0.2}
    assert bench(spec, run=study.solve, options=options).value == pytest.approx(1, abs=0.01)
    assert bench(spec, run=study.solve, options=options, SLOPE=1).value == pytest.approx(0.5, abs=0.01)
    bench(spec, run=study.solve, options=options, SLOPE=1)
    assert 0 < bench.calls <= 5


@pytest.mark.validate
def test_a_pymc_model_repeats_and_follows_its_prior(bench, caplog):
    def model(data):
        import pymc as pm

        with pm.Model() as built:
            pm.Normal("Y", pm.Normal("level", setting("SHIFT"), 0.01), 1, observed=data.Y)
        return built

    spec = edited(SPEC, replications=3, grid__n=[6], methods={"mine": {"model": model}})
    assert_same(bench(spec, SHIFT=3), bench(spec, SHIFT=3))
    assert "All 3 fits were stored" in caplog.text
    assert "other numbers" not in caplog.text
    np.testing.assert_allclose(estimates(bench(spec, SHIFT=4)), 4, atol=0.02)
