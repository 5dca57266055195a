"""How a sample was drawn and weighted, and the sampling variance that follows."""
