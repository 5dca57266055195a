"""Find every fault of a spec before any work."""
