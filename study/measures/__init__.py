"""From replicates to performance measures and their Monte Carlo errors."""
