"""An estimand's true value, from the process."""
