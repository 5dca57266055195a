"""Regressions compiled from their log density: a formula for each parameter, censoring, uncertain selection."""
