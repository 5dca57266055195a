"""Groups' own effects, and new groups'. A fit keeps none, so they are found afterwards, given the parameters."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from study.data.table import Table, is_labelled
from study.errors import StudyError
from study.jit.vectors import Floats, Integers
from study.regression.design import level_name
from study.regression.likelihood.intercepts import InterceptLikelihood
from study.regression.mixed.conditional import conditional_effects
from study.regression.mixed.posterior.effects import draw_effects
from study.regression.mixed.structure import Grouping
from study.regression.model import Model
from study.regression.sample import Sample, cluster_codes

_NODES = 24
_REACH = 10.0  # of the first grid, in SDs between groups
_NEGLIGIBLE = 10.0  # a log density this far below the top
_PASSES = 8


def why_no_effects(model: Model) -> str | None:
    """Why `effects_at` cannot serve this model, if it cannot. It needs a likelihood without a floor or a wall."""
    if not model.groups:
        return "the model has no group term, such as (1 | person)."
    if model.recorded is not None:
        return "under recorded, groups' own effects are not available. Make the grouping variable a predictor."
    if model.predictor_bounds:
        return (
            f"under the {model.link.name} link, groups' own effects are not available. Use the family's default link."
        )
    return None


def group_names(table: Table, by: tuple[str, ...]) -> tuple[list[str], Integers]:
    """The names of one replicate's groups in the order of their codes, and each row's code."""
    codes = cluster_codes(table, by)
    firsts, parts = np.unique(codes, return_index=True)[1], []
    for name in by:
        values, levels = table.columns[name][firsts], table.levels.get(name, ())
        parts.append([level_name(levels[int(v)] if is_labelled(levels) and v == v else v) for v in values.tolist()])
    return [":".join(each) for each in zip(*parts, strict=True)], codes


def codes_among(table: Table, fitted: Table, by: tuple[str, ...]) -> Integers:
    """The code that each row's group has among one replicate's `fitted` rows; -1 if it has none or is not given."""
    if not (table.rows and table.columns.keys() >= set(by)):
        return np.full(table.rows, -1)
    known = {name: code for code, name in enumerate(group_names(fitted, by)[0])}
    names, codes = group_names(table, by)
    is_missing = np.isnan(sum(table.columns[name] for name in by))
    return np.where(is_missing, -1, np.array([known.get(name, -1) for name in names])[codes])


def effects_at(
    sample: Sample,
    grouping: Grouping,
    r: int,
    points: Floats,
    codes: Sequence[Integers],
    rng: np.random.Generator | None,
) -> list[Floats]:
    """For each term, the effects (groups, k, N) of the groups with these codes, at replicate r's parameters (d, N).

    They are draws, or without a generator conditional modes.
    """
    with np.errstate(all="ignore"):
        if rng is not None:
            return draw_effects(sample, grouping, r, points, codes, rng)
        return [
            term.modes[own] for term, own in zip(conditional_effects(sample, grouping, r, points), codes, strict=True)
        ]


def intercept_likelihood(sample: Sample, what: str) -> InterceptLikelihood:
    if not sample.model.integrates_groups:
        raise StudyError(
            f"{what} take {sample.model.integrable}. To compare such models, fit without some rows and predict those."
        )
    likelihood = sample.likelihood
    assert isinstance(likelihood, InterceptLikelihood)
    return likelihood


def draw_intercepts(sample: Sample, points: Floats, rng: np.random.Generator) -> Floats:
    """One draw (groups, N) of u = sd z at each of points (d, N), from p(z | θ, y) ∝ p(y | θ, u) φ(z).

    The density is evaluated on a grid, which closes in on where its mass lies until that fills half of it. So
    it may have any shape.
    """
    likelihood = intercept_likelihood(sample, "Group effects")
    count = points.shape[1]
    wide = np.empty((points.shape[0], _NODES * count))
    wide[likelihood.places] = np.tile(sample.model.parameters.uncentre(points.copy(), -sample.means), _NODES)
    sd = points[-1]
    steps = np.arange(_NODES)[:, None] + 0.5
    out = np.empty((likelihood.starts[1], count))
    for group in range(len(out)):
        start = np.full(count, -_REACH)
        width = np.full(count, 2 * _REACH / _NODES)
        for _ in range(_PASSES):
            z = start + steps * width
            wide[likelihood.places[-1]] = (sd * z).ravel()
            log_density = likelihood.inner.at(group, wide).reshape(z.shape) - z * z / 2
            held = log_density > log_density.max(axis=0) - _NEGLIGIBLE
            first, last = held.argmax(axis=0) - 1, _NODES - held[::-1].argmax(axis=0)
            spacing = width
            if (last - first).min() > _NODES / 2:
                break
            start, width = start + (first + 0.5) * width, width * (last - first) / _NODES
        chosen = (log_density + rng.gumbel(size=z.shape)).argmax(axis=0)
        out[group] = sd * (z[chosen, np.arange(count)] + spacing * rng.uniform(-0.25, 0.25, count))
    return out


def new_effects(
    model: Model, table: Table, fitted: Table, points: Floats, rng: np.random.Generator
) -> Iterator[tuple[Floats, Integers, Floats]]:
    """For each effect of each group term: its column, each row's group, and new groups' effects (G, N) at points.

    A term such as center(x) is as it was in the `fitted` rows. Rows that do not name their group are one each.
    """
    count = points.shape[1]
    sds, correlations = iter(points[model.parameters.sds]), iter(points[model.parameters.correlations])
    for group in model.groups:
        size, named = len(group.effects), all(name in table.columns for name in group.by)
        codes = cluster_codes(table, group.by) if named else np.arange(table.rows)
        matrix = np.tile(np.eye(size), (count, 1, 1))
        for j, k in itertools.combinations(range(size) if group.correlated else (), 2):
            matrix[:, j, k] = matrix[:, k, j] = next(correlations)
        lengths, axes = np.linalg.eigh(matrix)
        roots = axes * np.sqrt(np.maximum(lengths, 0))[:, None]
        standard = np.einsum("njk,gkn->jgn", roots, rng.standard_normal((codes.max() + 1, size, count)))
        slopes = group.design.columns(table, fitted)
        for column, scores in zip([np.ones(table.rows)] * group.design.has_intercept + slopes, standard, strict=True):
            yield column, codes, scores * next(sds)
