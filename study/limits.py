"""The limits on what a spec or a call may ask for. Each lies above what a real study needs."""

SPEC_BYTES = 1_000_000  # of a spec, and of each file of code that it names
SPEC_DEPTH = 32  # of tables and lists within each other
SPEC_VALUES = 500_000
RANGE_POINTS = 10_000
CELLS = 100_000
REPLICATIONS = 100_000_000
RUN_DRAWS = 1_000_000
SAMPLE_ROWS = 10_000_000
POPULATION_ROWS = 50_000_000
STORED_VALUES = 5_000_000_000  # cells × methods × quantities × replications
FILE_CELLS = 200_000_000  # of a delimited file or a sheet
FILE_LINE = 10_000_000  # characters
SUMMARIZED_SLOTS = 50_000_000  # the crossed levels of `by` × the most replicates, where few of them have a row
FORMULA_LENGTH = 20_000  # characters
FORMULA_DEPTH = 30  # of brackets
FORMULA_TERMS = 20_000  # before repeated ones are merged
MODEL_PARAMETERS = 500
FIT_VALUES = 200_000_000  # parameters × points of one fit
JOBS = 4096
PARTS = 100_000
