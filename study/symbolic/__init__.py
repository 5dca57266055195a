"""Log densities as graphs of operations, which are differentiated and compiled."""
