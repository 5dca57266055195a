"""Bind a spec to its process, methods and estimands, and find every fault before any work."""
