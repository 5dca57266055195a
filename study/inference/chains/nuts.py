"""The ladder's last rung: nutpie's NUTS on the same compiled density."""

from functools import partial
from typing import Any

import numpy as np

from study.inference.chains.nutpie import CHAINS, NutsSettings, Trace, converge, python_model, run_in_turn, verdict
from study.inference.fits import Attempt
from study.inference.gate import DIVERGENT_SHARE, limit_error
from study.inference.initial import InitialProposal, without_walls
from study.inference.options import EngineOptions
from study.inference.target import Target
from study.jit.vectors import Floats
from study.posterior.chains import convergence
from study.streams import stream_key

_LADDER = (
    NutsSettings(500, 0.9, 1, 4),
    NutsSettings(500, 0.97, 4, 8),
)


def judge_chains(engine: str, draws: Floats, divergences: int, settings: EngineOptions) -> Attempt:
    """Put draws (d, N) from CHAINS chains, one after the other, through the gate."""
    count = draws.shape[1]
    rhat, ess = convergence(draws.reshape(len(draws), CHAINS, -1))
    error = limit_error(draws, np.full(count, 1 / count), settings.draws, settings.level)
    record = {"chains": CHAINS, "divergences": divergences, "rhat": rhat, "ess": ess, "error": error}
    return verdict(engine, draws, record, DIVERGENT_SHARE * count)


def _model_about(target: Target, r: int, centre: Floats, root: Floats) -> Any:
    """Its chains move in units of a normal approximation, and report points of the target's own space."""
    which = np.array([r])

    def point(z: Floats) -> Floats:
        return centre + root @ z

    def density(z: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):  # nutpie's thread does not inherit the caller's setting
            values, gradients, _ = target.derivatives(which, point(z)[None])
            return float(values[0]), gradients[0] @ root

    return python_model(density, point, np.zeros(centre.size))


def sample_nuts(
    walled: Target, r: int, opening: InitialProposal, settings: EngineOptions, key: int, number: int
) -> Attempt:
    """Chains start in turn at each mode that the opening found."""
    target, modes = without_walls(walled, r, opening)
    models = [_model_about(target, r, mode.centre, mode.root) for mode in modes]

    def run(care: NutsSettings, length: int, seed: int) -> Trace:
        points, divergences = run_in_turn(models, care, length, seed)
        u = points.reshape(len(points), -1)
        draws = target.draws(r, u)
        return Trace(draws.reshape(-1, CHAINS, length), divergences)

    judge = partial(judge_chains, "nuts", settings=settings)
    return converge("nuts", run, judge, _LADDER, settings.draws, stream_key(key, number))
