"""The one place that knows ArviZ's containers: InferenceData before version 1, and xarray's DataTree since."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

Group = Mapping[str, NDArray[Any]]


def inference_data(
    sampled: Mapping[str, Group], fixed: Mapping[str, Group], chains: int, unit: str, labels: Any
) -> Any:
    """`sampled` groups hold arrays (draws,) or (units, draws), one chain after another; `fixed` ones hold (units,).

    `unit` and `labels` give the dimension of the log-likelihood. Every other group's is "row".
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing", FutureWarning)
        import arviz

    groups = {}
    for name, arrays in sampled.items():
        own = unit if name == "log_likelihood" else "row"
        variables = {
            key: (("chain", "draw", own)[: array.ndim + 1], array.T.reshape(chains, -1, *array.shape[:-1]))
            for key, array in arrays.items()
        }
        group = xr.Dataset(variables)
        coords = {dim: labels[dim] if dim in labels else np.arange(size) for dim, size in group.sizes.items()}
        groups[name] = group.assign_coords(coords)
    for name, arrays in fixed.items():
        groups[name] = xr.Dataset({key: ("row", array) for key, array in arrays.items()}, {"row": labels["row"]})
    return arviz.InferenceData(**groups) if arviz.__version__.startswith("0.") else xr.DataTree.from_dict(groups)
