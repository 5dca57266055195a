"""A run's results: the store, the netCDF files, and `Results`."""
