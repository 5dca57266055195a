"""Cells, blocks and workers."""
