"""From a model and data to a posterior or an estimate, with diagnostics."""
