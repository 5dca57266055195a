"""An estimand's estimate and error, from a fit."""
