"""The ladder's last rung: nutpie's NUTS on the same compiled density."""

from typing import Any

import numpy as np

from study.engines.fits import Answer
from study.engines.gate import limit_error
from study.engines.newton import find_modes
from study.engines.opening import Opening
from study.engines.points import point_count
from study.engines.settings import Settings
from study.engines.target import Target
from study.models.rows import Floats
from study.posterior.chains import effective_size, rhat
from study.streams import stream_key

CHAINS = 4
LARGEST_RHAT = 1.01
_DIVERGENT_SHARE = 0.001
_ATTEMPTS = ((1, 0.9), (4, 0.97))  # the chains' length as a multiple of `draws`, and the target acceptance


def judge_chains(engine: str, draws: Floats, divergences: int, settings: Settings) -> Answer:
    """Put draws (d, N) from CHAINS chains, one after the other, through the gate."""
    chains, weights = draws.reshape(draws.shape[0], CHAINS, -1), np.full(draws.shape[1], 1 / draws.shape[1])
    record = {
        "chains": CHAINS,
        "divergences": divergences,
        "rhat": float(np.max([rhat(own) for own in chains])),
        "ess": float(np.min([effective_size(own) for own in chains])),
        "error": limit_error(draws, weights, settings.draws, settings.level),
    }
    if not record["rhat"] <= LARGEST_RHAT:
        return Answer(engine, record=record, reason="the chains did not converge; try more informative priors")
    if not divergences <= _DIVERGENT_SHARE * weights.size:
        return Answer(engine, record=record, reason="the chains diverged; try more informative priors")
    if not record["error"] <= 1:
        return Answer(
            engine, record=record, reason="the chains mixed too slowly to fix the limits; try more informative priors"
        )
    return Answer(engine, draws, weights, record)


def await_trace(sampler: Any) -> Any:
    """The trace of a sampler in the background. nutpie's blocking call would swallow Ctrl-C and return half of it."""
    try:
        return sampler.wait()
    except BaseException:
        sampler.cancel()
        raise


def _run_chain(
    target: Target, r: int, centre: Floats, root: Floats, length: int, accept: float, seed: int
) -> tuple[Floats, int]:
    """One chain's points (d, length) and its divergences. It moves in units of the normal approximation."""
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    which, d = np.array([r]), centre.size

    def density(z: Floats) -> tuple[float, Floats]:
        with np.errstate(all="ignore"):
            values, gradients, _ = target.derivatives(which, (centre + root @ z)[None])
            return float(values[0]), gradients[0] @ root

    model = from_pyfunc(
        d,
        lambda: density,
        lambda *_: lambda z: {"z": np.array(z)},
        [np.dtype("float64")],
        [(d,)],
        ["z"],
        make_initial_point_fn=lambda own: np.random.default_rng(own).uniform(-1, 1, d),
    )
    options = {"chains": 1, "cores": 1, "progress_bar": False, "save_warmup": False, "target_accept": accept}
    sampler = nutpie.sample(model, draws=length, tune=500, seed=seed, blocking=False, **options)
    trace = await_trace(sampler)
    return centre[:, None] + root @ trace.posterior["z"].values[0].T, int(trace.sample_stats["diverging"].sum())


def sample_nuts(walled: Target, r: int, opening: Opening, settings: Settings, key: int, number: int) -> Answer:
    """Chains start in turn at each mode that the opening found, so that R-hat sees it if they cannot cross."""
    target, which, origins = Target(walled.sample), np.array([r]), []
    for mode in opening.modes or (opening.proposal,):
        start = np.repeat(walled.parameters(which, mode.centre[None]), walled.sample.replicates, axis=0)
        found = find_modes(target, which, 0.01, [start, *target.starts()])
        origins.append((found.centre[r], found.roots[r]))
    for growth, accept in _ATTEMPTS:
        length = growth * point_count(settings.draws)
        try:
            chains = [
                _run_chain(target, r, *origins[c % len(origins)], length, accept, stream_key(key, number, growth, c))
                for c in range(CHAINS)
            ]
        except RuntimeError:
            return Answer(
                "nuts", reason="the chains found no point to start from; check the priors' bounds against the data"
            )
        u = np.concatenate([points for points, _ in chains], axis=1)
        draws = target.original(r, target.weigh_prior(r, np.ascontiguousarray(u), np.zeros(u.shape[1])))
        answer = judge_chains("nuts", draws, sum(count for _, count in chains), settings)
        if answer.draws is not None:
            break
    return answer
