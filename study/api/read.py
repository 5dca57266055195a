"""`study.read`: the reader behind `study fit`, `study summarize` and populations."""

from study.data.read import read_table as read

__all__ = ["read"]
