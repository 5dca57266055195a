"""One model fitted to real data: its options, summaries, predictions, plots and file."""
