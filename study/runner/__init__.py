"""Cut what a folder lacks into tasks, have them done, and store what comes back."""
