"""A Weibull proportional-hazards model of censored times, by maximum likelihood."""

import numpy as np


def weibull(data):
    """Newton's method for (a, b, shape), where the cumulative hazard is exp(a + b X + shape log t)."""
    event = data["event"].to_numpy()
    z = np.column_stack([np.ones(len(data)), data["X"], np.log(data["time"].to_numpy())])
    events = event.sum()
    theta = np.array([np.log(events / data["time"].sum()), 0, 1])
    for _ in range(50):
        hazard = np.exp(z @ theta)
        score = z.T @ (event - hazard) + [0, 0, events / theta[2]]
        covariance = np.linalg.inv(z.T * hazard @ z + np.diag([0, 0, events / theta[2] ** 2]))
        theta += covariance @ score
        if score @ covariance @ score < 1e-12:
            return {"log_hazard_ratio": {"estimate": theta[1], "sd": np.sqrt(covariance[1, 1])}}
    raise RuntimeError("Newton's method did not converge")
