"""The ladder's last rung: nutpie's NUTS on the same compiled density."""

from functools import partial
from typing import Any

import numpy as np

from study.inference.chains.nutpie import CHAINS, NutsSettings, Trace, converge, python_model, run_in_turn
from study.inference.chains.verdict import verdict
from study.inference.fits import Attempt
from study.inference.gate import limit_error
from study.inference.options import EngineOptions
from study.inference.rung import Posterior, Rung
from study.inference.target import Target
from study.jit.vectors import Floats
from study.posterior.draws import convergence
from study.streams import stream_key

# Short, since each gradient is a call into Python.
_SETTINGS = (NutsSettings(500, 0.9, 1, 4), NutsSettings(500, 0.97, 4, 8))


def judge_chains(engine: str, draws: Floats, divergences: int, options: EngineOptions) -> Attempt:
    """Put draws (d, N) from CHAINS chains, one after the other, through the gate."""
    count = draws.shape[1]
    rhat, ess = convergence(draws.reshape(len(draws), CHAINS, -1))
    error = limit_error(draws, np.full(count, 1 / count), options.draws, options.level)
    record = {"chains": CHAINS, "divergences": divergences, "rhat": rhat, "ess": ess, "error": error}
    return verdict(engine, draws, record, options.draws, CHAINS)


def _model_about(target: Target, r: int, centre: Floats, root: Floats) -> Any:
    """A model for nutpie in z, for u = centre + root z. It reports u."""
    which = np.array([r])

    def point(z: Floats) -> Floats:
        return centre + root @ z

    def density(z: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):  # nutpie's thread does not inherit the caller's setting
            values, gradients, _ = target.derivatives(which, point(z)[None])
            return float(values[0]), gradients[0] @ root

    return python_model(density, point, np.zeros(centre.size))


def sample_nuts(posterior: Posterior) -> Attempt:
    """Chains start in turn at each mode that was found."""
    _, r, _, options, key, number = posterior
    target, modes = posterior.for_chains()
    models = [_model_about(target, r, mode.centre, mode.root) for mode in modes]

    def run(settings: NutsSettings, length: int, seed: int) -> Trace:
        points, divergences = run_in_turn(models, settings, length, seed)
        u = points.reshape(len(points), -1)
        draws = target.draws(r, u)
        return Trace(draws.reshape(-1, CHAINS, length), divergences)

    judge = partial(judge_chains, "nuts", options=options)
    return converge("nuts", run, judge, _SETTINGS, options.draws, stream_key(key, number))


NUTS = Rung(sample_nuts, lambda posterior: posterior.target.likelihood.is_exact)
