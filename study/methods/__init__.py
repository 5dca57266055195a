"""Methods: from a block of samples to estimates."""
