"""Two tests that several groups have one mean."""

import numpy as np
from scipy.special import fdtrc


def moments(data):
    """Each group's size, mean and variance."""
    group, y = data["G"].to_numpy(), data["Y"].to_numpy()
    size = np.bincount(group)
    mean = np.bincount(group, y) / size
    return size, mean, np.bincount(group, (y - mean[group]) ** 2) / (size - 1)


def anova(data):
    size, mean, variance = moments(data)
    k, n = len(size), size.sum()
    between = size @ (mean - size @ mean / n) ** 2 / (k - 1)
    within = (size - 1) @ variance / (n - k)
    return {"equal_means": {"p": fdtrc(k - 1, n - k, between / within)}}


def welch(data):
    size, mean, variance = moments(data)
    k, weight = len(size), size / variance
    between = weight @ (mean - weight @ mean / weight.sum()) ** 2 / (k - 1)
    spread = np.sum((1 - weight / weight.sum()) ** 2 / (size - 1)) / (k**2 - 1)
    return {"equal_means": {"p": fdtrc(k - 1, 1 / (3 * spread), between / (1 + 2 * (k - 2) * spread))}}
