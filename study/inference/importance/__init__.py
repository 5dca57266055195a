"""Importance sampling: its proposals, its weights, and the search for mass that it may miss."""
