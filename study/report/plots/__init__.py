"""Figures of a study's results. `study.report.plots.kinds` lists them."""
