"""Models that users write out, as distributions of outcomes or as a log-likelihood."""
