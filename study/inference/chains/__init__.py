"""Markov chains, for posteriors that importance sampling cannot reach."""
