"""Formulas, families and priors. Each likelihood is written here once."""
