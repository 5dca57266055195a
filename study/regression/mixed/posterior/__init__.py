"""The posterior of a model with any group terms: by importance sampling, or else by chains."""
