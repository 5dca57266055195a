"""PyMC's version of a model, compiled for nutpie so that its data, its starts and its units can all be changed."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_fn
from pytensor.graph import graph_replace

from study.inference.chains.nutpie import Density
from study.jit.vectors import Floats
from study.pymc.data import Arrays, Description, Form
from study.pymc.model import build
from study.pymc.ops import Product

Start = Callable[[int], Floats]  # a chain's first point, given a seed


@dataclass(frozen=True)
class Sampler:
    """A point is the model's unconstrained values. Without groups it is centre + root z, and the chains move in z.

    `names` are those of the data that `compiled` reads. `scatter` draws a point from the range held in `starts`.
    """

    compiled: Any
    names: tuple[str, ...]
    starts: Any
    scatter: Start

    def scattered(self, starts: Floats, seed: int) -> Floats:
        self.starts.set_value(starts)
        return self.scatter(seed)

    def model(self, data: Arrays, start: Start | None = None) -> Any:
        """What nutpie samples. Unless `data` has a `centre` and a `root`, z is the point itself."""
        data = _plain_units(self.compiled.n_dim) | data if "root" in self.names else data
        return replace(self.compiled.with_data(**{name: data[name] for name in self.names}), initial_point_func=start)


def _plain_units(size: int) -> Arrays:
    return {"centre": np.zeros(size), "root": np.eye(size)}


def density_of(model: Any) -> Density:
    """A model's compiled density, called as nutpie calls it. Calling its graph instead would compile that again."""
    size, function = model.n_dim, model.compiled_logp_func.ctypes
    point, gradient, value = np.empty(size), np.empty(size), np.empty(1)
    pointers = [each.ctypes.data_as(ctypes.POINTER(ctypes.c_double)) for each in (point, gradient, value)]

    def density(at: Floats) -> tuple[float, Floats]:
        point[:] = at
        failed = function(size, *pointers, model.user_data.ctypes.data)
        return (-np.inf, np.zeros(size)) if failed else (float(value[0]), gradient.copy())

    return density


def _scatter(model: Any, form: Form, starts: Any) -> Callable[[int], list[Floats]]:
    """What draws the value of each free variable: a parameter's from its range, any other's by PyMC's jitter."""
    points, first = {}, 0
    for k, prior in enumerate(form.priors):
        point = pm.Uniform.dist(*(starts[side, first : first + prior.size] for side in range(2)), shape=prior.size)
        points[f"prior{k}"], first = pt.sort(point) if prior.is_ordered else point, first + prior.size
    ranged = {variable: points[variable.name] for variable in model.free_RVs if variable.name in points}
    others = set(model.free_RVs) - set(ranged)
    draw = make_initial_point_fn(model=model, overrides=ranged, jitter_rvs=others, return_transformed=True)
    names = [variable.name for variable in model.value_vars]
    return lambda seed: list(map(draw(seed).get, names))


def compile_sampler(description: Description) -> Sampler:
    form, starts = description.form, pytensor.shared(description.starts)
    model = build(form, description.data)
    scatter = _scatter(model, form, starts)
    shapes = [value.shape for value in scatter(0)]
    ends = np.cumsum([0, *map(np.prod, shapes)]).tolist()
    graphs = [model.logp(), *model.replace_rvs_by_values([model["theta"]])]
    with pm.Model(check_bounds=False) as flat:  # the transforms keep every parameter in its range
        point = pm.Flat("z", shape=ends[-1])
        if not form.groups:  # whose effects are too many for a dense matrix, and have no useful mode
            centre, root = (pm.Data(name, value) for name, value in _plain_units(ends[-1]).items())
            point = pt.specify_shape(centre, ends[-1]) + Product(is_transposed=False)(root, point)
        parts = [point[a:b].reshape(shape) for a, b, shape in zip(ends, ends[1:], shapes, strict=False)]
        density, theta = graph_replace(graphs, dict(zip(model.value_vars, parts, strict=True)))
        pm.Potential("density", density)
        pm.Deterministic("theta", theta)
    names = tuple(variable.name for variable in (*model.data_vars, *flat.data_vars))
    compiled = nutpie.compile_pymc_model(flat, var_names=["theta"], jitter_rvs=set())
    return Sampler(compiled, names, starts, lambda seed: np.concatenate(scatter(seed), axis=None))
