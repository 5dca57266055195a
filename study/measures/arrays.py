"""Every measure of replicates held as plain arrays. It needs no xarray."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from study.measures.definitions import MEASURES, NOT_RUN, Block, Question
from study.measures.influence import mean, skewness, wilson

_BLOCK_VALUES = 1 << 15  # a block's arrays then stay in the processor's cache


def measure_arrays(columns: Mapping[str, np.ndarray], question: Question) -> dict[str, np.ndarray]:
    """Each variable of a summary, of shape (methods, quantities).

    `columns` holds `status` and any others of COLUMNS, each with three axes and broadcastable to (methods,
    quantities, replicates). A truth that is the same in every replicate has a last axis of length 1.
    """
    return blockwise(_summarise, columns, question)


def blockwise(
    summarise: Callable[[Block], dict[str, np.ndarray]],
    columns: Mapping[str, np.ndarray],
    question: Question,
) -> dict[str, np.ndarray]:
    """Apply `summarise` to a few quantities at a time, and join its arrays along that axis."""
    with np.errstate(all="ignore"):
        parts = [summarise(Block(part, question)) for part in _split(columns)]
    return {name: np.concatenate([part[name] for part in parts], axis=1) for name in parts[0]}


def _split(columns: Mapping[str, np.ndarray]) -> Iterator[dict[str, np.ndarray]]:
    methods, quantities, replicates = np.broadcast_shapes(*(column.shape for column in columns.values()))
    if not replicates:
        columns = {name: column for name, column in columns.items() if column.shape[-1]}
        columns["status"] = np.full((methods, quantities, 1), NOT_RUN)
    step = max(1, _BLOCK_VALUES // max(1, methods * replicates))
    for start in range(0, quantities, step):
        yield {
            name: column[:, start : start + step] if column.shape[1] > 1 else column for name, column in columns.items()
        }


def _summarise(block: Block) -> dict[str, np.ndarray]:
    n_ok = block.ok.sum(-1)
    truth = block.truth[..., 0] if block.truth.shape[-1] == 1 else mean(block.truth).value
    found = {"truth": np.broadcast_to(truth, n_ok.shape)}
    for name, definition in MEASURES.items():
        if definition.needs and getattr(block.question, definition.needs) is None:
            continue
        statistic = block[name]
        found[name], found[f"{name}_mcse"] = statistic.value, statistic.error
        if name in ("coverage", "power"):
            found[f"{name}_lower"], found[f"{name}_upper"] = wilson(statistic.value, statistic.count)
    return found | {"error_skewness": skewness(block["bias"]), "n_ok": n_ok, "n_failed": block.tried.sum(-1) - n_ok}
