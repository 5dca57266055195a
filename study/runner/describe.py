"""The record of what a plan asks for, with its provenance."""

import json
import platform
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from typing import TYPE_CHECKING, Any

import numpy as np

from study import __version__
from study.paths import without_paths
from study.plan.keys import ALGORITHM, Key
from study.results.store.record import FORMAT, Record, tagged

if TYPE_CHECKING:
    from study.plan.plan import Plan

_PACKAGES = ("numpy", "scipy", "numba", "llvmlite", "pandas", "xarray", "formulaic", "nutpie", "pymc", "pytensor")


def stored_key(key: Key, editions: Mapping[str, str]) -> str:
    """Where the store has what these editions of the user's functions give for one of a plan's keys."""
    return tagged(key, [editions[place] for place in key.places])


def describe(
    plan: "Plan",
    counts: Sequence[int],
    labels: Mapping[str, Any] | None = None,
    editions: Mapping[str, str] | None = None,
) -> Record:
    """`labels[estimand]` is kept with that estimand's results, as JSON. `editions` has each function's tag."""
    tags = dict(editions or {})
    answers = {method: plan.estimands_of(method) for method in plan.methods}
    keys, truths = [], []
    for cell in plan.cells:
        keys.append({m: {e: stored_key(plan.key(cell, m, e), tags) for e in answers[m]} for m in answers})
        truths.append({name: stored_key(plan.truth_key(cell, name), tags) for name in plan.estimands})
    return Record(
        name=plan.name,
        axes=_plain(plan.axes),
        methods=list(plan.methods),
        estimands={name: _estimand(plan, name, (labels or {}).get(name, {})) for name in plan.estimands},
        keys=keys,
        truths=truths,
        counts=list(counts),
        timeout=plan.spec.timeout,
        provenance=_provenance(plan),
        editions=tags,
    )


def _plain(coords: Mapping[str, Any]) -> dict[str, list[Any]]:
    return {dim: np.asarray(levels).tolist() for dim, levels in coords.items()}


def _estimand(plan: "Plan", name: str, labels: Any) -> dict[str, Any]:
    estimand = plan.estimands[name]
    attrs = {"estimand": name, "level": plan.spec.level, "own_dims": json.dumps(list(estimand.dims))}
    if estimand.null is not None:
        attrs |= {"null": float(estimand.null), "alternative": estimand.alternative}
    coords = _plain({dim: estimand.coords[dim] for dim in estimand.dims})
    return {"coords": coords, "attrs": attrs | {"labels": json.dumps(labels)}}


@cache
def _versions() -> str:
    versions = {"study": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return ", ".join(f"{package} {version}" for package, version in versions.items())


def _provenance(plan: "Plan") -> dict[str, Any]:
    return {
        "format_version": FORMAT,
        "algorithm": ALGORITHM,
        "title": without_paths(plan.spec.title),
        "seed": plan.spec.seed,
        "spec": without_paths(plan.text),
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "platform": f"{platform.system()} {platform.machine()}",
        "versions": _versions(),
    }


def is_repeatable(provenance: Mapping[str, Any]) -> bool:
    """Whether this version gives a run's replicates the numbers that they have. One that names no algorithm had 1."""
    return provenance.get("algorithm", 1) == ALGORITHM
