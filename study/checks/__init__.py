"""Checks of an engine's answers: against PyMC, and against the ranks that any right posterior has."""
