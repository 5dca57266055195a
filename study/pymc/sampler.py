"""PyMC's version of a model, compiled for nutpie so that its data and its chains' starts can be changed."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import nutpie
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from study.jit.vectors import Floats
from study.pymc.data import Arrays, Form, WrittenForm
from study.pymc.model import build


class Sampler:
    """One compiled form. The parameters start where `bind` says, and group effects at PyMC's jitter about 0."""

    def __init__(self, form: Form | WrittenForm, data: Arrays) -> None:
        model = build(form, data)
        self._start = pytensor.shared(np.ones(form.priors[-1].stop))
        starts = {}
        for prior in form.priors:
            start = pt.specify_shape(self._start[prior.start : prior.stop], prior.stop - prior.start)
            starts[model[prior.name]] = pt.sort(start) if prior.is_ordered else start
        self._compiled = nutpie.compile_pymc_model(
            model, var_names=["theta"], initial_points=starts, jitter_rvs=set(model.free_RVs) - set(starts)
        )
        read = set(ancestors([model["likelihood"], *model.free_RVs]))
        self._data_names = [name for name in data if model[name] in read]

    def bind(self, data: Arrays, boxes: Iterator[Floats]) -> Any:
        """What nutpie samples. Each of its tries at a start draws the parameters uniformly from the next box."""

        def initial_point(seed: int) -> Floats:
            self._start.set_value(np.random.default_rng(seed).uniform(*next(boxes)))
            return self._compiled.initial_point_func(seed)

        bound = self._compiled.with_data(**{name: data[name] for name in self._data_names})
        return replace(bound, initial_point_func=initial_point)
