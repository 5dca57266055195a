"""PyMC's graphs are mostly evaluated in Python here, since compiling one for nutpie takes many seconds."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from study.distributions.continuous import CONTINUOUS
from study.pymc import engine
from study.pymc.compiling import quietly
from study.pymc.data import describe
from study.pymc.starts import among_priors, near_data
from tests.blocks import WITH_KERNELS, fits_of, sample_of, simulated, summary_of

PRIORS = (
    "normal(1, 2, min=0.1)", "lognormal(0.2, 0.7)", "student_t(4, 1, 2, max=3)", "cauchy(1, 2)", "uniform(-1, 4)",
    "half_normal(2)", "exponential(1.5)", "gamma(3, 2)", "beta(2, 5)", "weibull(1.5, 2)",
)  # fmt: skip
MISREAD = (0.7 * np.eye(5) + 0.05) * np.array([1, 0.5, 0.2, 0.6, 0.9])[:, None]


def built(sample):
    with quietly():
        from study.pymc.model import build

        return build(*describe(sample)), sample.resolved_priors


def evaluate(model, graph, values):
    """A graph at the free variables' own values, with no transform."""
    from pytensor.compile import Mode

    with quietly():
        ends = np.cumsum([variable.type.shape[0] for variable in model.free_RVs])[:-1]
        point = dict(zip(model.free_RVs, np.split(values, ends), strict=True))
        return graph.eval(point, mode=Mode("py", None), on_unused_input="ignore")


def assert_same_likelihood(sample, scale=1.0):
    model, parameters = built(sample)[0], sample.model.parameters
    theta = np.random.default_rng(0).uniform(0.3, 0.6, (len(parameters.names), 2))
    theta[parameters.slopes] *= 0.05 * scale
    theta[parameters.cuts] = 2 * theta[parameters.cuts].cumsum(axis=0) - 2
    theta[parameters.intercept] *= -1 if sample.model.link.is_logarithm else 1
    found = np.array([evaluate(model, model["likelihood"], point) for point in theta.T])
    assert np.diff(found) == pytest.approx(
        np.diff(sample.likelihood.at(0, theta)), rel=1e-6
    )  # PyMC takes √2 in float32


@pytest.mark.parametrize(
    ("family", "link"), [(name, link.name) for name, each in WITH_KERNELS.items() for link in each.links]
)
def test_each_likelihood_is_that_of_our_own_engines(family, link):
    frame, options = simulated(family, 40, 1)
    formula = "y ~ x + z + offset(m / 100)"
    assert_same_likelihood(sample_of(formula, frame, link=link, weights="1 + z", frequencies="m", **options))


@pytest.mark.parametrize(("link", "scale"), [("logit", 1e5), ("probit", 1e4), ("cloglog", 200)])
def test_a_rate_keeps_its_tails(link, scale):
    frame, options = simulated("binomial", 40, 1)
    assert_same_likelihood(sample_of("y ~ x + z", frame, link=link, **options), scale=scale)


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "negative_binomial", "beta"])
def test_a_mean_beyond_a_wall_is_impossible(family):
    frame, options = simulated(family, 40, 1)
    sample = sample_of("y ~ 1", frame if family == "beta" else frame.assign(y=0), link="identity", **options)
    model = built(sample)[0]
    with quietly(), model:  # within the model PyMC drops its own checks of parameters, as it does for nutpie
        from pymc.pytensorf import compile as compile_graph

        likelihood = compile_graph(model.free_RVs, model["likelihood"], mode="FAST_COMPILE")
        auxiliary = [[2.0]] * (len(model.free_RVs) - 1)
        assert likelihood([0.1], *auxiliary) > -np.inf
        assert likelihood([-0.1], *auxiliary) == -np.inf


@pytest.mark.parametrize("link", [link.name for link in WITH_KERNELS["ordinal"].links])
def test_the_ordinal_likelihood_keeps_its_tails(link):
    frame, options = simulated("ordinal", 40, 1)
    assert_same_likelihood(sample_of("y ~ x + z", frame, link=link, **options), scale=200 if link == "cloglog" else 400)


@pytest.mark.parametrize(
    ("family", "recorded"), [("ordinal", MISREAD), ("bernoulli", [[0.8, 0.1], [0.1, 0.3]]), ("binomial", [0.2, 0.9])]
)
def test_recorded_outcomes_have_the_same_likelihood(family, recorded):
    frame, options = simulated(family, 40, 1)
    assert_same_likelihood(sample_of("y ~ x + z", frame, recorded=recorded, link="probit", **options))


def test_each_prior_is_that_of_our_own_engines():
    import pymc as pm

    assert {text.partition("(")[0] for text in PRIORS} == set(CONTINUOUS)
    frame, _ = simulated("poisson", 20, 1)
    columns = {f"x{j}": frame.x**j for j in range(len(PRIORS))}
    priors = {f"b[{name}]": text for name, text in zip(columns, PRIORS, strict=True)}
    sample = sample_of("y ~ 0 + " + " + ".join(columns), frame.assign(**columns), family="poisson", priors=priors)
    model, ours = built(sample)
    for variable, prior in zip(model.free_RVs, ours, strict=True):
        with quietly():
            found = [pm.logp(variable, [x]).eval(mode="FAST_COMPILE")[0] for x in (0.2, 0.9)]
            transform = model.rvs_to_transforms[variable]
            ends = transform and transform.backward(np.array([-700.0, 700.0])).eval(mode="FAST_COMPILE")
        assert np.diff(found) == pytest.approx(np.diff(prior.log_density(np.array([0.2, 0.9]))))
        ends = np.sort([-np.inf, np.inf] if ends is None else ends)
        assert np.clip(ends, -1e99, 1e99) == pytest.approx(np.clip([prior.lower, prior.upper], -1e99, 1e99))


@pytest.mark.parametrize(("categories", "bounds"), [(3, ""), (6, ", min=-3, max=4")])
def test_the_thresholds_transform_is_ordered_and_has_its_jacobian(categories, bounds):
    from pytensor.compile import Mode

    frame = pd.DataFrame({"y": range(categories)})
    options = {"family": "ordinal", "categories": list(frame.y), "priors": {"cuts": f"normal(0, 2{bounds})"}}
    model = built(sample_of("y ~ 1", frame, **options))[0]
    (value,), (transform,) = model.value_vars, model.rvs_to_transforms.values()
    point, steps = np.random.default_rng(1).normal(size=categories - 1), 1e-6 * np.eye(categories - 1)
    with quietly():
        cuts = transform.backward(value)
        graphs = (cuts, transform.forward(cuts), model.logp() - model.logp(jacobian=False))
        backward, both_ways, log_jacobian = (lambda at, g=g: g.eval({value: at}, mode=Mode("py", None)) for g in graphs)
        assert (np.diff(backward(point)) > 0).all()
        assert both_ways(point) == pytest.approx(point)
        jacobian = np.array([backward(point + step) - backward(point - step) for step in steps]) / 2e-6
        assert log_jacobian(point) == pytest.approx(np.linalg.slogdet(jacobian)[1])


def test_one_compiled_model_serves_other_samples_and_priors(monkeypatch):
    monkeypatch.setattr(engine, "_compiled", {})
    for n, shape, rate in ((12, 2, 1), (30, 9, 4), (2000, 1, 1)):
        frame, options = simulated("poisson", n, n)
        priors = {"intercept": f"gamma({shape}, {rate})"}
        found = summary_of(fits_of("y ~ 1", frame, engine="pymc", link="identity", priors=priors, **options))
        exact = stats.gamma(shape + frame.y.sum(), scale=1 / (rate + n))
        for name, p in (("lower", 0.025), ("estimate", 0.5), ("upper", 0.975)):
            assert found[name] == pytest.approx(exact.ppf(p), abs=0.3 * exact.std())
    assert len(engine._compiled) == 1


def test_chains_start_both_near_the_data_and_among_the_priors():
    frame = pd.DataFrame({"y": [29.0, 30.0, 31.0]})
    sample = sample_of("y ~ 1", frame, priors={"intercept": "student_t(3, 2, 0.01)", "sigma": "uniform(5, 500)"})
    data_side = near_data(sample, describe(sample)[1])
    prior_side = among_priors(sample, np.ptp(data_side, axis=0))
    assert data_side[:, 0] == pytest.approx(30, abs=0.5)
    assert (data_side[:, 1] > 5).all()
    assert prior_side[:, 0] == pytest.approx(2, abs=0.01)
    assert prior_side[:, 1] == pytest.approx(252.5, abs=1)


def test_running_processes_compile_in_folders_of_their_own(tmp_path):
    script = "from study.pymc.folder import *; claim_compile_folder(); import pytensor; "
    script += "print(pytensor.config.base_compiledir, flush=True); input()"
    environment = {**os.environ, "STUDY_CACHE": str(tmp_path / "a, b"), "PYTENSOR_FLAGS": "cxx="}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    with (
        subprocess.Popen([sys.executable, "-c", script], **pipes) as one,
        subprocess.Popen([sys.executable, "-c", script], **pipes) as other,
    ):
        folders = {each.stdout.readline().strip() for each in (one, other)}
        for each in (one, other):
            each.communicate("\n")
    assert folders == {str(tmp_path / "a, b" / "pytensor" / number) for number in "01"}
