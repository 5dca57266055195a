"""Weighted draws: quantiles, intervals, Monte Carlo errors, decision indices."""
