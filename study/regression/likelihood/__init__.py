"""A family's log-likelihood summed over a sample's rows, and the shortcuts to it."""
