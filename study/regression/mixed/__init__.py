"""Models with any number of group terms: η = Xβ + ZΛu, for standard normal u (Bates and others 2015)."""
