"""Each distribution's sampler, density, derivatives and support."""
