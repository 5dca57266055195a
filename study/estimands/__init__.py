"""What is asked: its truth from a process, its value from a fit."""
