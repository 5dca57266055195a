"""The engine `pymc`: hand a sample to PyMC's version of its model, compiled once for each form, and run nutpie."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from study.distributions.continuous import CONTINUOUS
from study.distributions.univariate import Univariate
from study.engines.fits import Answer
from study.engines.nuts import judge_chains
from study.engines.pymc_chains import Run, compiled_once, converge, quietly, run_nutpie
from study.engines.pymc_folder import claim_compile_folder
from study.engines.settings import Settings
from study.models.links import LINKS
from study.models.rows import Floats
from study.models.sample import Sample, cluster_codes

if TYPE_CHECKING:
    from study.engines.pymc_model import Form

_OTHER_CARE = 2  # at this level of care, group effects are sampled the other way


@dataclass(frozen=True)
class _Compiled:
    """`starts` (2, parameters) is the shared variable with the range in which chains start."""

    model: Any
    sampler: Any
    starts: Any


_compiled: dict["Form", _Compiled] = {}


def _reliability(data: dict[str, Any], index: Any) -> float:
    """Roughly how well a group's rows fix its intercept, from 0 to 1: 1 - 1 / F of the least-squares residuals.

    Well-fixed effects mix best when they are sampled as they are, and others in units of their SD.
    """
    y, sizes = data["y"] / np.maximum(data["trials"], 1), np.bincount(index)
    columns = np.vstack([np.ones(y.size), data["x"]]).T
    residuals = y - columns @ np.linalg.lstsq(columns, y)[0]
    means = np.bincount(index, residuals) / sizes
    within = ((residuals - means[index]) ** 2).sum() / (y.size - sizes.size)
    share = 1 - within / (sizes * means**2).mean()
    return float(share) if share > 0.75 else 0.0


def _describe(sample: Sample, priors: list[Univariate]) -> tuple["Form", dict[str, Any]]:
    """The model's form, and its data by name."""
    from study.engines.pymc_model import Form, GroupForm, PriorForm

    model, table, parameters = sample.model, sample.table, sample.model.parameters
    x, offset = model.design.matrix(table)
    weights = np.ones(table.rows) if sample.weights is None else sample.weights
    counted = model.family in ("ordinal", "poisson", "negative_binomial")
    data: dict[str, Any] = {
        "x": x - sample.means.T,
        "offset": offset,
        "y": sample.y.astype(np.int64 if counted else np.float64),
        "trials": model.trials_of(table),
        "weights": weights if sample.frequencies is None else weights * sample.frequencies,
        "recorded": model.recorded,
    }
    forms, groups = [], []
    for k, span in enumerate(prior.span for prior in model.priors if prior.span.start < parameters.sds.stop):
        own, ordered = priors[span], span == parameters.cuts and span.stop - span.start > 1
        forms.append(PriorForm(own[0].name, len(own), own[0].lower, own[0].upper, ordered))
        arguments = np.array([[prior.arguments[key] for key in CONTINUOUS[prior.name].domains] for prior in own], float)
        data |= {f"prior{k}_{j}": column for j, column in enumerate(arguments.T)}
    for k, group in enumerate(model.groups):
        index = data[f"group{k}_index"] = cluster_codes(table, group.by)
        effects = [np.ones(table.rows)] * group.design.has_intercept + group.design.columns(table)
        data |= {f"group{k}_{j}": np.asarray(column, np.float64) for j, column in enumerate(effects)}
        data[f"group{k}_centred"] = np.zeros(len(effects))
        data[f"group{k}_centred"][0] = group.design.has_intercept * _reliability(data, index)
        groups.append(GroupForm(int(index.max()) + 1, len(effects), group.correlated))
    sizes = (span.stop - span.start for span in (parameters.intercept, parameters.slopes, parameters.cuts))
    return Form(model.family, model.link, *sizes, model.recorded is not None, tuple(forms), tuple(groups)), data  # type: ignore[call-arg,arg-type]


def _starting_range(sample: Sample, data: dict[str, Any], priors: list[Univariate]) -> Floats:
    """(2, parameters): about the model in which no predictor matters, and inside the priors' bounds."""
    model, parameters, y = sample.model, sample.model.parameters, data["y"] / np.maximum(data["trials"], 1)
    link, count = LINKS[model.link].apply, parameters.sds.stop
    middle, spread = np.ones(count), np.full(count, 0.5)
    unit = (float(np.std(y)) or 1.0) if model.link == "identity" else 1.0
    if model.family == "ordinal":
        shares = np.cumsum(np.bincount(data["y"], minlength=len(model.categories or ())) + 0.5)
        middle[parameters.cuts], middle[parameters.slopes] = link(shares[:-1] / shares[-1]) + data["offset"].mean(), 0
    else:
        mean = np.mean(y) if model.family == "gaussian" else (np.sum(y) + 0.5) / (y.size + 1)
        target = np.nan_to_num(link(mean), neginf=0.0) - data["offset"]
        columns = np.vstack([np.ones((parameters.intercept.stop, y.size)), data["x"]]).T
        middle[: parameters.slopes.stop] = np.linalg.lstsq(columns, target)[0]
    sizes = np.sqrt((data["x"] ** 2).mean(axis=1))
    spread[parameters.intercept], spread[parameters.slopes] = 0.2 * unit, 0.2 * unit / np.where(sizes > 0, sizes, 1)
    middle[parameters.sds], spread[parameters.sds] = 0.2 * unit, 0.1 * unit
    if model.family == "gaussian":
        middle[parameters.auxiliary] = float(np.std(y)) or 1.0
        spread[parameters.auxiliary] = middle[parameters.auxiliary] / 2
    lower, upper = np.array([(prior.lower, prior.upper) for prior in priors[:count]]).T
    width = np.minimum(2 * spread, upper - lower)
    return np.clip(middle - spread, lower, upper - width) + np.outer([0.02, 0.98], width)


def _compile(form: "Form", data: dict[str, Any], starts: Floats) -> _Compiled:
    import nutpie
    import pymc as pm
    import pytensor

    from study.engines.pymc_model import build

    model, shared, points, first = build(form, data), pytensor.shared(starts), {}, 0
    for k, prior in enumerate(form.priors):
        point = pm.Uniform.dist(*(shared[side, first : first + prior.size] for side in range(2)), shape=prior.size)
        points[f"prior{k}"], first = pytensor.tensor.sort(point) if prior.is_ordered else point, first + prior.size
    effects = {variable for variable in model.free_RVs if variable.name not in points}
    sampler = nutpie.compile_pymc_model(model, initial_points=points, jitter_rvs=effects, var_names=["theta"])
    return _Compiled(model, sampler, shared)


def chains_of(sample: Sample) -> Run:
    """What runs PyMC's chains on a sample of one replicate. Their draws are on the original scale."""
    claim_compile_folder()
    parameters, priors = sample.model.parameters, sample.priors.resolved(0)

    def run(length: int, seed: int, care: int) -> tuple[Floats, int]:
        with quietly():
            form, data = _describe(sample, priors)
            starts = _starting_range(sample, data, priors)
            compiled = compiled_once(_compiled, form, lambda: _compile(form, data, starts))
            compiled.starts.set_value(starts)
            if care == _OTHER_CARE:
                data |= {name: 1 - value.round() for name, value in data.items() if name.endswith("_centred")}
            sampler = compiled.sampler.with_data(**{each.name: data[each.name] for each in compiled.model.data_vars})
            draws, divergences = run_nutpie(sampler, "theta", length, seed, care)
        shift = sample.means[0] @ draws[parameters.slopes]
        draws[parameters.intercept] -= shift
        draws[parameters.cuts] += shift
        return draws, divergences

    return run


def sample_pymc(sample: Sample, settings: Settings, seed: int) -> Answer:
    """The posterior of a sample of one replicate. Chains that do not pass the gate are a failed fit."""

    def judge(draws: Floats, divergences: int) -> Answer:
        # Each path that meets a wall counts as divergent.
        answer = judge_chains("pymc", draws, 0 if sample.model.has_walls else divergences, settings)
        return replace(answer, record={**answer.record, "divergences": divergences})

    return converge(chains_of(sample), judge, settings.draws, seed)
