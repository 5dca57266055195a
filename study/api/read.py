"""`study.read`: the reader behind `study fit`, `study summarize` and populations."""

from study.arguments import checked
from study.data.read import read_table

read = checked(read_table)
