"""Sample a PyMC model that a user's function built, by chains.

The function builds a new model for each replicate, with the data as constants, and compiling one takes seconds.
So the constants of its graph are made inputs, and a graph of the same form reuses the compiled function.
"""

from functools import partial
from typing import Any

import numpy as np

from study.errors import StudyError
from study.inference.chains.nutpie import (
    CAREFUL,
    CHAINS,
    NutsSettings,
    Run,
    Trace,
    converge,
    python_model,
    run_nutpie,
)
from study.inference.chains.verdict import verdict
from study.inference.fits import Attempt
from study.jit.vectors import Floats
from study.posterior.draws import convergence
from study.pymc.compiling import compiled_once, quietly
from study.pymc.folder import claim_compile_folder
from study.pymc.graphs import plain_value, value_of, walk

_compiled: dict[tuple[Any, ...], tuple[Any, Any]] = {}


def _compile(outputs: list[Any], variables: list[Any], shapes: list[Any], leaves: list[Any]) -> tuple[Any, Any]:
    """The log density with its gradient, and the reported values, as functions of one flat point and `leaves`."""
    import pytensor.tensor as pt
    from pymc.pytensorf import compile as compile_graph
    from pytensor.graph import clone_replace, rewrite_graph

    point = pt.dvector("point")
    inputs = [leaf.type() for leaf in leaves]
    ends = np.cumsum([0, *(int(np.prod(shape)) for shape in shapes)])
    parts = [point[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes, strict=False)]
    swaps = dict(zip([*variables, *leaves], [*parts, *inputs], strict=True))
    density, values = clone_replace(outputs, {old: new.astype(old.dtype) for old, new in swaps.items()})
    density = rewrite_graph(density, include=["canonicalize", "stabilize"])
    options = {"mode": "NUMBA", "on_unused_input": "ignore"}
    graphs = ([density, pt.grad(density, point)], [values])
    first, second = (compile_graph([point, *inputs], graph, **options).vm.jit_fn for graph in graphs)
    return first, second


def _functions(model: Any, reported: list[Any], shapes: list[Any]) -> tuple[Any, Any, list[Any]]:
    """The two compiled functions for this model, and the values of their further inputs."""
    import pytensor.tensor as pt
    from pytensor.compile import SharedVariable
    from pytensor.graph import clone_replace

    outputs = [model.logp(), pt.concatenate([pt.as_tensor(each).ravel().astype("float64") for each in reported])]
    data = {leaf: pt.constant(value_of(leaf)) for leaf in walk(outputs)[1] if isinstance(leaf, SharedVariable)}
    outputs = clone_replace(outputs, data, rebuild_strict=False) if data else outputs
    form, leaves = walk(outputs)
    plain = [plain_value(leaf) for leaf in leaves]
    inputs = [leaf for leaf, value in zip(leaves, plain, strict=True) if value is None]
    functions = compiled_once(
        _compiled, (form, *shapes, *plain), partial(_compile, outputs, model.value_vars, shapes, inputs)
    )
    return *functions, [np.array(leaf.data, order="C") for leaf in inputs]


def _nuts(model: Any, reported: list[Any], start: dict[str, Any]) -> Run:
    parts = [start[variable.name] for variable in model.value_vars]
    density, expand, data = _functions(model, reported, [part.shape for part in parts])
    centre = np.concatenate([part.ravel() for part in parts]).astype(np.float64)

    def log_density(point: Floats) -> tuple[float, Floats]:
        try:
            value, gradient = density(point, *data)
        except ValueError:  # a parameter outside its range
            return -np.inf, np.zeros_like(point)
        return float(value), gradient

    def report(point: Floats) -> Floats:
        return expand(point, *data)[0]

    return partial(run_nutpie, python_model(log_density, report, centre))


def _compound(model: Any, names: list[str]) -> Run:
    """NUTS cannot move a discrete variable, so PyMC picks the steps."""
    import pymc as pm

    def run(care: NutsSettings, length: int, seed: int) -> Trace:
        trace = pm.sample(
            length, tune=care.tune, chains=CHAINS, cores=1, random_seed=seed, model=model, nuts_sampler="pymc",
            progressbar=False, compute_convergence_checks=False, compile_kwargs={"mode": "NUMBA"},
        )  # fmt: skip
        parts = [np.asarray(trace.posterior[name], np.float64).reshape(CHAINS, length, -1) for name in names]
        draws = np.concatenate(parts, axis=2).transpose(2, 0, 1)
        return Trace(draws, int(np.sum(trace.sample_stats.get("diverging", 0))))

    return run


def _judge(free: int, wanted: int, draws: Floats, divergences: int) -> Attempt:
    """By R-hat and ESS of the first `free` rows: the limits' own errors mean nothing for a discrete variable."""
    moving = draws[:free][np.ptp(draws[:free], axis=1) != 0]
    rhat, ess = convergence(moving.reshape(len(moving), CHAINS, -1)) if moving.size else (np.nan, np.nan)
    record = {"chains": CHAINS, "divergences": divergences, "rhat": rhat, "ess": ess, "error": (wanted / ess) ** 0.5}
    return verdict("pymc", draws, record, wanted, CHAINS)


def sample_model(model: Any, draws: int, seed: int) -> tuple[dict[str, Floats], dict[str, float]]:
    """Draws (N, ...) of each free and deterministic variable by name, and the chains' diagnostics.

    Chains that do not converge raise a StudyError.
    """
    claim_compile_folder()
    import pymc as pm
    import pytensor

    if not isinstance(model, pm.Model):
        raise StudyError(f"the function must return the pm.Model that it built; it returned {type(model).__name__}.")
    if not model.free_RVs:
        raise StudyError("the PyMC model has no variable to estimate; give at least one a prior.")
    with quietly():
        named = [*model.free_RVs, *model.deterministics]
        names = [each.name for each in named]
        reported = model.replace_rvs_by_values(named)
        start = model.initial_point(0)
        sizes = pytensor.function(model.value_vars, reported, mode="FAST_COMPILE", on_unused_input="ignore")
        shapes = [np.shape(value) for value in sizes(*(start[each.name] for each in model.value_vars))]
        free = sum(int(np.prod(shape)) for shape in shapes[: len(model.free_RVs)])
        run = _compound(model, names) if model.discrete_value_vars else _nuts(model, reported, start)
        attempt = converge("pymc", run, partial(_judge, free, draws), CAREFUL, draws, seed)
    if attempt.draws is None:
        raise StudyError(attempt.reason)
    parts = np.split(attempt.draws, np.cumsum([int(np.prod(shape)) for shape in shapes])[:-1])
    found = {name: part.T.reshape(-1, *shape) for name, part, shape in zip(names, parts, shapes, strict=True)}
    return found, dict(attempt.record)
