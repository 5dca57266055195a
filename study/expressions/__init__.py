"""Parse and evaluate the small language of specs."""
